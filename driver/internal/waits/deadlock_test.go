package waits

import (
	"flag"
	"runtime"
	"testing"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

var handoverRounds = flag.Int("handover-rounds", 3000, "rounds of TestLocksThatChangeHandsAreNoDeadlock")

// poller takes rounds of handover.c without reading any stack, so that they can follow each other closely.
type poller struct {
	tracker Tracker
	process *Process
	threads []*polledThread
}

type polledThread struct {
	*proc.Thread
	runs  proc.Runs
	sleep *Sleep
}

func newPoller(t testing.TB, sleepers string) *poller {
	pid := testproc.Start(t, testproc.Build(t, "testdata/handover.c"), sleepers).PID
	files, err := proc.Open(pid)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(files.Close)
	space := module.NewCache().NewSpace(pid)
	t.Cleanup(space.Close)
	space.Reload()
	p := new(poller)
	p.process = p.tracker.Process(pid, space.Mappings)
	t.Cleanup(p.process.Close)
	for _, tid := range files.Threads() {
		thread := files.Thread(tid)
		t.Cleanup(thread.Close)
		p.threads = append(p.threads, &polledThread{Thread: thread})
	}
	p.round(true)
	p.tracker.Refresh(true, func(int, int) {})
	return p
}

func (p *poller) round(withWaits bool) {
	if withWaits {
		p.tracker.BeginRound()
	}
	for _, t := range p.threads {
		runs, _ := t.Runs()
		if runs.Same(t.runs) {
			continue
		}
		t.runs = runs
		t.sleep.End()
		t.sleep = nil
		if call, _ := t.Syscall(); call != nil && withWaits {
			t.sleep = p.process.Examine(t.Thread, &proc.Sleep{Syscall: *call, Runs: runs}, stacks.Sleeping)
			t.sleep.Follow(nil)
		}
	}
	if withWaits {
		p.tracker.Refresh(false, func(int, int) {})
	}
}

func TestLocksThatChangeHandsAreNoDeadlock(t *testing.T) {
	testproc.SkipIfShort(t, "5 seconds")
	p := newPoller(t, "0")
	owned := 0
	suspects := map[*Sleep]bool{}
	for round := range *handoverRounds {
		time.Sleep(20 * time.Microsecond)
		p.round(true)
		for _, thread := range p.threads {
			wait := thread.sleep.Wait()
			if wait == nil {
				continue
			}
			if wait.Deadlocked || wait.Owner == thread.TID {
				t.Fatalf("round %d: thread %d has %+v", round, thread.TID, wait)
			}
			if wait.Owner != 0 {
				owned++
			}
			if thread.sleep.failedChecks > 0 {
				suspects[thread.sleep] = true
			}
		}
	}
	t.Logf("in %d rounds %d waits had an owner, and %d cycles failed their second look", *handoverRounds, owned, len(suspects))
	if owned == 0 {
		t.Error("no wait had an owner")
	}
}

// BenchmarkRound gives the CPU time of a round with waits over that of one without, for 1,000 sleepers and
// 8 threads that contend. Neither reads stacks, so a real round grows by less.
func BenchmarkRound(b *testing.B) {
	p := newPoller(b, "1000")
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	spent := map[bool]time.Duration{}
	for b.Loop() {
		for _, withWaits := range []bool{false, true} {
			time.Sleep(5 * time.Millisecond)
			before := osthread.CPUTime()
			p.round(withWaits)
			spent[withWaits] += osthread.CPUTime() - before
		}
	}
	b.ReportMetric(float64(spent[true])/float64(spent[false]), "with/without")
}
