package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"pmprof/internal/testproc"
)

// While pmprof is stopped, the threads' copies of themselves overflow the kernel's ring.
func TestAStoppedPmprofHarmsNothingAndInventsNothing(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	target, pid := startTarget(t, "moments.c", "crowd", "200")
	b := startSampling(t, "-p", pid, "--engine", "kernel", "--gdb", "none", "--threads", "-F", "999")
	_ = b.Process.Signal(syscall.SIGSTOP)
	const seconds = 2
	from := float64(time.Now().UnixMicro()) / 1e6
	if shares := testproc.ParseCounts(target.Ask(fmt.Sprintf("%f %f", from, from+seconds))); shares["a"] < 250 || shares["b"] < 250 {
		t.Errorf("meanwhile the process has spent these thousandths in its phases: %v", shares)
	}
	_ = b.Process.Signal(syscall.SIGCONT)
	time.Sleep(500 * time.Millisecond)
	_ = b.Process.Signal(syscall.SIGINT)
	result := b.result()
	expectRun(t, result, 0, `;\[lost\] \d+\n`, `samples are shown as \[lost\]`)
	own := map[string]string{"main": ";main;", "measured": ";crowd", "crowd": ";mill_around"}
	for line := range strings.Lines(result.stdout) {
		thread, _, _ := strings.Cut(line, ";")
		if name, _, _ := strings.Cut(thread, " "); !strings.Contains(line, own[name]) && !strings.Contains(line, ";[lost] ") || own[name] == "" {
			t.Errorf("this stack is not the thread's own: %s", line)
		}
	}
}
