package driver_test

import (
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
)

// startHungmap links the program statically. A uprobe in a library that it shared would wait for its lock, and
// meanwhile block every fork on the host.
func startHungmap(t *testing.T) *testproc.Process {
	return testproc.Start(t, testproc.Build(t, testproc.Source("hungmap.c"), "-static"), t.TempDir())
}

func TestRunGoesOnThroughAStuckAddressSpaceLock(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		t.Parallel()
		p := startHungmap(t)
		r := begin(t, brisk(p, engine, 0))
		r.await(3, "^spinner: .*;spinner")
		p.Ask("stall")
		r.await(20, `^mapper: \[address space locked\];.*fuse_file_mmap`)
		r.await(20, "^spinner: ")
		p.Ask("release")
		r.await(3, "^mapper: .*;mapper;rest;")
		r.await(3, "^spinner: .*;spinner")
		if got := r.stop(); !hasNote(got.info, "its address space is locked") {
			t.Errorf("notes %q", got.info.Notes)
		}
	})
}

func TestRunThatStartsDuringAStuckLockGetsStacksAfterIt(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		t.Parallel()
		p := startHungmap(t)
		p.Ask("stall")
		awaitStates(t, p.PID, "^S.DR$")
		r := begin(t, brisk(p, engine, 0))
		r.await(3, `^spinner: \[address space locked\]`)
		r.await(3, `^hungmap: \[address space locked\]`)
		p.Ask("release")
		r.await(3, "^mapper: .*;mapper;rest;")
		r.await(3, "^spinner: .*;spinner")
	})
}
