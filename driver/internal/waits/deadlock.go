package waits

import (
	"slices"

	"pmprof/driver/internal/proc"
)

// maxFailedLooks is how often a complete round looks again at a cycle with a thread that was awake. The
// engine's own stop may have woken it for a moment.
const maxFailedLooks = 200

// markDeadlocks sets Deadlocked for the sleeps in a confirmed cycle of owners. It says whether another look,
// a little later, could confirm one more.
func (t *Tracker) markDeadlocks() (undecided bool) {
	for _, s := range t.followed {
		s.next.Deadlocked = false
	}
	firstWalk := t.walks + 1
	for _, start := range t.followed {
		t.walks++
		s := start
		for s != nil && s.walk < firstWalk {
			s.walk = t.walks
			s = t.waitedFor(s)
		}
		if s == nil || s.walk != t.walks {
			continue
		}
		cycle := []*Sleep{s}
		for next := t.waitedFor(s); next != s; next = t.waitedFor(next) {
			cycle = append(cycle, next)
		}
		if slices.ContainsFunc(cycle, (*Sleep).isNewlyInCycle) && !t.confirm(cycle) {
			s.failedLooks++
			undecided = undecided || s.failedLooks < maxFailedLooks
			continue
		}
		for _, member := range cycle {
			member.next.Deadlocked = true
		}
	}
	return undecided
}

// waitedFor returns the sleep of the only thread that can end a sleep, or nil.
func (t *Tracker) waitedFor(s *Sleep) *Sleep {
	if s.canEnd || s.next.Owner == 0 {
		return nil
	}
	return t.followed[s.next.Owner]
}

func (s *Sleep) isNewlyInCycle() bool { return !s.wait.Deadlocked || s.wait.Owner != s.next.Owner }

// confirm takes the second look. The threads and locks of a round are read at different moments, and so can
// show a cycle that never was. It is real if no thread in it ran while all its owners were read once more.
func (t *Tracker) confirm(cycle []*Sleep) bool {
	again := make([]proc.Sleep, len(cycle))
	for i, s := range cycle {
		if s.at.Ended {
			return false
		}
		runs, _ := s.thread.Runs()
		call, _ := s.thread.Syscall()
		if call == nil || *call != s.at.Syscall {
			return false
		}
		again[i] = proc.Sleep{Syscall: *call, Runs: runs}
	}
	for _, s := range cycle {
		if s.ownerNow().id != s.next.Owner || s.canEnd {
			return false
		}
	}
	for i, s := range cycle {
		// A thread that was woken and waits for a CPU has not run, but is in no call any more.
		if call, _ := s.thread.Syscall(); call == nil || !s.thread.StillIn(&again[i]) {
			return false
		}
	}
	return true
}

// ownerNow reads the owner afresh. The round keeps the one that was read first, which is nearer in time to its stacks.
func (s *Sleep) ownerNow() owner {
	if s.lock != nil {
		return s.futexOwner(s.lock.read())
	}
	return s.findOwner()
}
