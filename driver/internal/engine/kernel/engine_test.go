package kernel

import (
	"errors"
	"math"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/threads"
	"pmprof/stacks"
)

func TestEachInstantHasTheCopyAndTheStateOfItsOwn(t *testing.T) {
	s := play(t)
	s.resume(1.5, 2.5)
	s.tick(1, 'a', 3)
	s.sleep('b', 3.999)
	s.resume(4.001, 4.002)
	s.tick(1, 'c', 5)
	s.sleep('d', 5.5)
	s.expect(s.collectAt(7), "1:z-sleep", "1:z-runnable", "1:a-cpu", "1:b-sleep", "1:c-cpu", "1:d-sleep", "1:d-sleep")
}

func TestALongSleeperIsReadOnceAndThenPassedOver(t *testing.T) {
	s := play(t)
	s.tasks[1].ThreadPointer = 'x'
	s.expect(s.collectAt(2), "1:z-sleep", "1:z-sleep")
	if len(s.engine.active) != 0 {
		t.Error("it is still looked at")
	}
	s.wake(bpf.Wakeup{Task: 1, Time: s.at(3.5)})
	s.expect(s.collectAt(5), "1:z-sleep", "1:z-runnable", "1:z-runnable")
}

func TestRoundsWaitForACopyThatIsOnItsWay(t *testing.T) {
	s := play(t)
	s.resume(0.5, 0.5)
	s.tick(1, 'a', 1)
	s.expect(s.collectAt(2), "1:a-cpu")
	s.tick(1, 'b', 2)
	s.expect(s.collectAt(2.1), "1:b-cpu")
}

func TestATickThatComesJustBeforeTheReportOfASleepWins(t *testing.T) {
	s := play(t)
	asleep := s.tasks[1]
	s.report(bpf.Report{Copy: s.copyOf(1, 'a'), Activity: stacks.OnCPU, After: s.at(2) - 1, ExactFrom: s.at(2), Until: s.at(2)})
	s.tasks[1] = asleep
	s.resume(1.9, 2)
	s.expect(s.collectAt(2), "1:z-sleep", "1:a-cpu")
}

func TestNothingStandsInForALostCopy(t *testing.T) {
	s := play(t)
	s.resume(0.5, 0.5)
	s.tick(1, 'a', 1)
	s.tick(1, 'b', 2)
	s.tasks[1].Dropped = true
	// The clock has left out the third tick, and the record of the fifth has not fitted into the ring.
	s.report(bpf.Report{Copy: s.copyOf(1, 'c'), Activity: stacks.OnCPU, After: s.at(2), ExactFrom: s.at(4), Until: s.at(4)})
	s.tick(1, 'd', 6)
	s.expect(s.collectAt(6), "1:a-cpu", "1:[lost]-cpu", "1:[lost]-cpu", "1:c-cpu", "1:[lost]-", "1:d-cpu")
	var info stacks.Info
	if s.engine.Meter.Fill(&info); info.Truncated != 3 || len(info.Notes) != 1 {
		t.Errorf("%d are incomplete, with the notes %q", info.Truncated, info.Notes)
	}
}

func TestASleepWhoseEndWasLostIsNotShownOn(t *testing.T) {
	for name, later := range map[string]func(*script){
		"the thread sleeps elsewhere": func(s *script) { s.sleep('a', 2.5) },
		"it reports a later sleep":    func(s *script) { s.sleep('a', 2.5); s.resume(3.5, 3.5) },
	} {
		t.Run(name, func(t *testing.T) {
			s := play(t)
			s.lost++
			later(s)
			s.expect(s.collectAt(3), "1:[lost]-", "1:[lost]-", "1:a-sleep")
		})
	}
	t.Run("it reports a tick", func(t *testing.T) {
		s := play(t)
		s.lost++
		s.tick(1, 'a', 3)
		s.expect(s.collectAt(3), "1:[lost]-", "1:[lost]-", "1:a-cpu")
	})
}

func TestAThreadIsInTheRoundsOfItsLifeEvenIfItsIDIsReusedAtOnce(t *testing.T) {
	s := play(t)
	s.change(bpf.Started, 2, 1.5)
	s.tick(2, 'a', 2)
	s.change(bpf.Started, 12, 2.5)
	s.change(bpf.Exited, 2, 2.6)
	s.tick(12, 'b', 3)
	s.change(bpf.Exited, 12, 3.1)
	s.change(bpf.Started, 3, 3.2)
	s.change(bpf.Exited, 3, 3.3)
	s.expect(s.collectAt(4), "1:z-sleep", "1:z-sleep 2:a-cpu", "1:z-sleep 12:b-cpu", "1:z-sleep")
	if len(s.engine.threads) != 1 || len(s.engine.active) != 0 {
		t.Errorf("%d threads are known, and %d active", len(s.engine.threads), len(s.engine.active))
	}
}

func TestASampleHasTheNameOfItsMoment(t *testing.T) {
	s := play(t)
	s.resume(0.5, 0.5)
	for i, name := range []string{"old", "new"} {
		s.tick(1, 'a', float64(i+1))
		s.tasks[1].Name = name
	}
	s.sleep('b', 2.5)
	s.expect(s.collectAt(3), "old:a-cpu", "new:a-cpu", "1:b-sleep")
	s.change(bpf.Renamed, 1, 3.5)
	s.tasks[1].Name = "renamed"
	s.expect(s.collectAt(4), "renamed:b-sleep")
}

func TestCopiesAreLostWhileTheCodeIsInDoubt(t *testing.T) {
	s := play(t)
	s.resume(0.5, 0.5)
	s.tick(1, 'a', 1)
	s.events = append(s.events, func(l bpf.Listener) { l.ProcessEvent(bpf.ProcessEvent{Kind: bpf.Gap}) })
	s.tick(1, 'b', 2)
	s.expect(s.collectAt(2), "1:a-cpu", "1:[lost]-cpu")
	s.tick(1, 'c', 3)
	s.expect(s.collectAt(3), "1:c-cpu")
}

func TestOnlyAThreadInItsOwnCallIsAWaker(t *testing.T) {
	other := bpf.Identity{PID: 7, TID: 8, Name: "other"}
	kernelThread := bpf.Identity{PID: 7, TID: 8, Flags: 0x200000}
	for name, c := range map[string]struct {
		bpf.Wakeup
		waker, bystander bool
		signal           int
	}{
		"a futex":         {Wakeup: bpf.Wakeup{Current: other, Call: unix.SYS_FUTEX}, waker: true},
		"kill":            {Wakeup: bpf.Wakeup{Current: other, Call: unix.SYS_KILL, Arguments: [2]uint32{23, 1}}, waker: true, signal: 23},
		"tgkill":          {Wakeup: bpf.Wakeup{Current: other, Call: unix.SYS_TGKILL, Arguments: [2]uint32{1, 10}}, waker: true, signal: 10},
		"a timer":         {Wakeup: bpf.Wakeup{Current: other, Call: -1, Interrupted: true}},
		"a packet":        {Wakeup: bpf.Wakeup{Current: other, Call: unix.SYS_SENDTO, Interrupted: true}, bystander: true},
		"a kernel thread": {Wakeup: bpf.Wakeup{Current: kernelThread}},
	} {
		t.Run(name, func(t *testing.T) {
			s := play(t)
			c.Task, c.Time = 1, s.at(1.5)
			s.wake(c.Wakeup)
			s.collectAt(2)
			if len(s.wakeups) != 1 {
				t.Fatalf("got the wakeups %+v", s.wakeups)
			}
			got := s.wakeups[0]
			if (got.Waker != nil) != c.waker || (got.Bystander != nil) != c.bystander || got.Signal != c.signal ||
				got.TID != s.who(1).TID || got.Time != time.Duration(c.Time) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestTheRunEndsWithItsProcessAfterItsLastRound(t *testing.T) {
	s := play(t)
	s.resume(2.5, 2.5)
	s.change(bpf.Exited, 1, 2.6)
	s.now = s.at(5)
	batch, err := s.engine.Collect(engine.Wanted{Rounds: math.MaxInt, Until: s.Time(math.MaxInt64)})
	if len(batch.Rounds) != 2 || !errors.Is(err, threads.ErrExited) {
		t.Errorf("got %d rounds, and %v", len(batch.Rounds), err)
	}
}

func TestNoRoundsAreMadeUpForTheTimeThatPmprofWasStopped(t *testing.T) {
	s := play(t)
	s.now += uint64(time.Hour)
	planned := (s.batch.limit - s.batch.start) / s.batch.period
	if got := s.collect(); uint64(len(got)) != planned {
		t.Errorf("got %d rounds, and the programs knew of %d instants", len(got), planned)
	}
	s.batch = s.engine.batch
	if got := s.collectAt(float64(s.batch.count)); len(got) != 25 || s.batch.period < uint64(8*time.Millisecond) {
		t.Errorf("the next batch has %d rounds, %d ns apart", len(got), s.batch.period)
	}
}

func TestTheLastRoundHasTheWakeupsThatFollowedIt(t *testing.T) {
	s := play(t)
	s.wake(bpf.Wakeup{Task: 1, Time: s.at(1.01)})
	s.now = s.at(1.5)
	batch, err := s.engine.Collect(engine.Wanted{Rounds: 1, Until: s.Time(math.MaxInt64)})
	if err != nil || !batch.Finished || len(batch.Rounds) != 1 || len(batch.Rounds[0].Wakeups) != 1 {
		t.Errorf("got %+v, and %v", batch, err)
	}
}
