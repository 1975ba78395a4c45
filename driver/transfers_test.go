package driver_test

import (
	"runtime"
	"strings"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
)

const notStopped = `^mover: \[not stopped: large transfers\]$`

func shortened(p *testproc.Process) int { return testproc.ParseCounts(p.Ask(""))["shortened"] }

func TestSnapshotEngineCutsNoTransferShort(t *testing.T) {
	for _, how := range []string{"write", "writev", "device", "send"} {
		t.Run(how, func(t *testing.T) {
			p := start(t, "mover.c", how)
			o := brisk(p, driver.Snapshot, 0)
			o.Rate = 1000
			o.GDB = "none"
			r := begin(t, o)
			r.await(50, notStopped)
			got := r.stop()
			// Nothing but a sleep in send tells of that call beforehand, and on a crowded machine none may be seen.
			allowed := map[string]int{"send": got.info.Pause.Interrupted}[how]
			if n := shortened(p); n > min(allowed, 1) || !hasNote(got.info, "makes large transfers") {
				t.Errorf("%d calls came back short:\n%v", n, got)
			}
		})
	}
}

// No count of the kernel tells of getrandom.
func TestTransferThatWasCutIsReportedAndNotCutAgain(t *testing.T) {
	p := start(t, "mover.c", "getrandom")
	r := begin(t, brisk(p, driver.Snapshot, 0))
	r.await(20, notStopped)
	got := r.stop()
	if n := shortened(p); n != 1 || got.info.Pause.Interrupted != 1 || !hasNote(got.info, "of 1048576 bytes") {
		t.Errorf("%d calls came back short, and %d were counted:\n%v", n, got.info.Pause.Interrupted, got)
	}
}

func TestCompressorThatWritesToAPipeGetsItsProfile(t *testing.T) {
	got := sample(t, brisk(start(t, "mover.c", "compressor"), driver.Snapshot, 100))
	// On a crowded machine each write waits long for the reader, and the thread has no stack meanwhile.
	stacks := got.count("^mover: .*;compress")
	if t.Logf("%d stacks in compress, %d samples without a stack", stacks, got.count(notStopped)); stacks == 0 {
		t.Errorf("samples:\n%v", got)
	}
}

func TestGDBEngineTakesLargeTransfersOnlyByName(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("only a 32-bit process makes the gdb engine the choice")
	}
	p := testproc.Start(t, build(t, "mover.c", "-m32"), "write")
	if _, err := driver.Open(brisk(p, driver.Auto, 1)); err == nil || !strings.Contains(err.Error(), "give --engine gdb") || shortened(p) != 0 {
		t.Errorf("Open gave %v", err)
	}
	if got := sample(t, brisk(p, driver.GDB, 1)); !hasNote(got.info, "data is lost") {
		t.Errorf("samples:\n%v", got)
	}
}
