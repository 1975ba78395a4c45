package trace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// killAtAHit makes gdb kill a child after the last check that it lives, and before the step.
const killAtAHit = `python
import os
def kill_at_a_hit():
    child = gdb.selected_inferior()
    if child.num > 1 and gdb.selected_frame().name() == "work":
        os.kill(child.pid, 9)
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
end
define hook-continue
python kill_at_a_hit()
end
`

func TestOthersAreTracedOnWhenAProcessIsKilledInAHit(t *testing.T) {
	t.Parallel()
	if exec.Command(testproc.GDB(), "-nx", "-batch", "-ex", "python pass").Run() != nil {
		t.Fatal("this test needs a gdb with Python")
	}
	wrapper := filepath.Join(t.TempDir(), "gdb")
	script := fmt.Appendf(nil, "#!/bin/sh\nexec '%s' -ix \"$0.gdb\" \"$@\"\n", testproc.GDB())
	// A child writes the wrapper: one that we had open while another test forks could not be run.
	write := exec.Command("sh", "-c", `printf %s "$1" >"$0" && chmod +x "$0"`, wrapper, string(script))
	if err := errors.Join(write.Run(), os.WriteFile(wrapper+".gdb", []byte(killAtAHit), 0o644)); err != nil {
		t.Fatal(err)
	}
	o := Options{At: []string{"work"}, Captures: []stacks.Capture{{Name: "n", Function: "work", Expression: "n"}}}
	got := traceTarget(t, o, Target{Engine: GDB, GDB: wrapper, Command: exec.Command(testproc.Build(t, "testdata/victim.c"))})
	if got.err != nil || got.status != 0 || got.output != "signal 9\n" {
		t.Errorf("status %d, %v, output %q", got.status, got.err, got.output)
	}
	wantCounts(t, got.count(func(s stacks.Sample) string { return s.Vars["n"] }), map[string]int{"1": 1, "2": 1, "3": 1})
}

// Its threads are nearly always found held, and gdb reports no stop.
func TestFalseConditionInHotCodeIsNotTakenForAStuckGDB(t *testing.T) {
	testproc.SkipIfShort(t, "3 seconds")
	t.Parallel()
	p := testproc.Start(t, testproc.Build(t, "testdata/busy.c", "-DREST=0"))
	ctx, cancel := context.WithCancel(patiently(t))
	defer cancel()
	wait := attach(ctx, t, p.PID, Options{At: []string{"work"}, If: "n < 0"}, func(stacks.Round) error { return nil })
	p.Ask("fork") // gdb's warnings about a new process start the checks
	time.Sleep((stuckAfter + 5) * checkPeriod)
	if status, _ := proc.ReadStatus(p.PID); status.Tracer == 0 {
		t.Error("the run ended early")
	}
	cancel()
	if err := wait(); err != nil {
		t.Error(err)
	}
	if answer := p.Ask("rare"); answer != "ok" {
		t.Error(answer)
	}
}
