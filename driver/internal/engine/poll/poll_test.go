package poll

import (
	"errors"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
	"pmprof/driver/internal/walk"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// scripted is an engine that only lists what it is asked, about a cat that sleeps until it gets a line.
type scripted struct {
	t      *testing.T
	cat    *testproc.Process
	poller *Poller
	// asleep says for each Read of the round whether it was for a sleep.
	asleep []bool
	// wakes is how many Reads are to find that the thread has woken.
	wakes    int
	volatile bool
	shown    *rounds.Reading
}

func (*scripted) ProcessAdded(*threads.Process) error { return nil }
func (*scripted) ProcessRemoved(*threads.Process)     {}
func (*scripted) ThreadRemoved(*threads.Thread)       {}
func (*scripted) Serve()                              {}

func (s *scripted) Read(_ *threads.Thread, sleep *proc.Sleep) (*rounds.Reading, bool) {
	s.asleep = append(s.asleep, sleep != nil)
	if sleep != nil && s.wakes > 0 {
		s.wakes--
		return nil, false
	}
	return rounds.Finished(rounds.Result{Addresses: walk.Unknown}), s.volatile
}

func newScripted(t *testing.T, selection stacks.Selection) *scripted {
	s := &scripted{t: t, cat: testproc.StartCommand(t, exec.Command("cat"))}
	s.wake()
	roster := threads.NewRoster(threads.Targets{Selection: selection}, module.NewCache(), &meter.Meter{})
	s.poller = New(roster, s, &meter.Meter{})
	if err := roster.Open([]int{s.cat.PID}, s); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(roster.Close)
	return s
}

func (s *scripted) wake() {
	s.cat.Ask("wake")
	testproc.Eventually(s.t, "cat sleeps in read", func() bool {
		call := proc.SyscallOf(s.cat.PID)
		return call != nil && call.Call == syscall.SYS_READ
	})
}

func (s *scripted) expectRound(changes int, asleep ...bool) {
	s.t.Helper()
	s.asleep = nil
	got, err := s.poller.Round(time.Now())
	// What a sleep waits for, such as the peer of a pipe, can become known in any round.
	got = slices.DeleteFunc(got, func(change rounds.Change) bool {
		same := change.Reading == s.shown
		s.shown = change.Reading
		return same
	})
	if err != nil || len(got) != changes || !slices.Equal(s.asleep, asleep) {
		s.t.Errorf("%d changes, reads %v and error %v; want %d and %v", len(got), s.asleep, err, changes, asleep)
	}
}

func TestSleeperIsReadOnceForEachSleep(t *testing.T) {
	s := newScripted(t, stacks.Selection{})
	s.expectRound(1, true)
	s.expectRound(0)
	s.expectRound(0)
	s.wake()
	s.expectRound(1, true)
	s.expectRound(0)
}

func TestVolatileReadingIsTakenInEachRound(t *testing.T) {
	s := newScripted(t, stacks.Selection{})
	s.volatile = true
	s.expectRound(1, true)
	s.expectRound(1, true)
}

func TestThreadThatKeepsWakingIsReadAsARunningOneAtLast(t *testing.T) {
	s := newScripted(t, stacks.Selection{})
	s.wakes = 100
	s.expectRound(1, append(slices.Repeat([]bool{true}, 12), false)...)
}

func TestThreadsThatAreNotSelectedAreNeverRead(t *testing.T) {
	newScripted(t, stacks.Selection{State: stacks.Running}).expectRound(0)
	newScripted(t, stacks.Selection{TIDs: []int{1}}).expectRound(0)
}

func TestExitEndsTheRounds(t *testing.T) {
	s := newScripted(t, stacks.Selection{})
	s.expectRound(1, true)
	s.cat.Ends()
	_ = syscall.Kill(s.cat.PID, syscall.SIGKILL)
	testproc.Eventually(t, "cat has exited", func() bool { return !proc.Alive(s.cat.PID) })
	if _, err := s.poller.Round(time.Now()); !errors.Is(err, threads.ErrExited) {
		t.Errorf("the round gave %v", err)
	}
}
