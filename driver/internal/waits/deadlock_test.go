package waits

import (
	"flag"
	"testing"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

var handoverRounds = flag.Int("handover-rounds", 5000, "rounds of TestLocksThatChangeHandsAreNoDeadlock")

// The test takes its rounds itself, so that they follow each other without a pause.
func TestLocksThatChangeHandsAreNoDeadlock(t *testing.T) {
	pid := testproc.Start(t, testproc.Build(t, "testdata/handover.c")).PID
	files, err := proc.Open(pid)
	if err != nil {
		t.Fatal(err)
	}
	defer files.Close()
	space := module.NewLibrary().NewSpace(pid)
	defer space.Close()
	space.Reload()
	var tracker Tracker
	process := tracker.Process(pid, space.Mappings)
	defer process.Close()
	sleeps := map[*proc.Thread]*Sleep{}
	for _, tid := range files.Threads() {
		thread := files.Thread(tid)
		defer thread.Close()
		sleeps[thread] = nil
	}

	owned, suspected := 0, 0
	for round := 0; round < *handoverRounds; round++ {
		for thread, sleep := range sleeps {
			sleep.End()
			sleeps[thread] = nil
			runs, _ := thread.Runs()
			if call, _ := thread.Syscall(); call != nil {
				sleeps[thread] = process.Examine(thread, &proc.Sleep{Syscall: *call, Runs: runs}, stacks.Sleeping)
				sleeps[thread].Follow()
			}
		}
		tracker.Refresh(round == 0, func(int, int) {})
		for thread, sleep := range sleeps {
			if sleep == nil {
				continue
			}
			if wait := sleep.Wait(); wait.Deadlocked || wait.Owner == thread.TID {
				t.Fatalf("round %d: thread %d has %+v", round, thread.TID, wait)
			} else if wait.Owner != 0 {
				owned++
			}
			suspected += sleep.failedLooks
		}
	}
	t.Logf("%d waits had an owner, and %d cycles failed their second look", owned, suspected)
	if owned == 0 {
		t.Error("no wait had an owner")
	}
}
