package waits

import (
	"slices"

	"pmprof/driver/internal/proc"
)

// maxFailedChecks is how often a dump tries to confirm a cycle in which a thread was awake. The engine's own stop
// may have woken that thread for a moment.
const maxFailedChecks = 200

// markDeadlocks sets Deadlocked for the sleeps in a confirmed cycle of owners. It says whether another look,
// a little later, could confirm one more.
func (t *Tracker) markDeadlocks() (undecided bool) {
	for _, s := range t.followed {
		s.pending.Deadlocked = false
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
			s.failedChecks++
			undecided = undecided || s.failedChecks < maxFailedChecks
			continue
		}
		for _, member := range cycle {
			member.pending.Deadlocked = true
		}
	}
	return undecided
}

// waitedFor returns the sleep of the only thread that can end a sleep, or nil.
func (t *Tracker) waitedFor(s *Sleep) *Sleep {
	if s.mayEndAlone || s.pending.Owner == 0 {
		return nil
	}
	return t.followed[s.pending.Owner]
}

func (s *Sleep) isNewlyInCycle() bool {
	return !s.published.Deadlocked || s.published.Owner != s.pending.Owner
}

// confirm checks a cycle again. The threads and locks of a round are read at different moments, and so can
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
		if s.ownerNow().id != s.pending.Owner || s.mayEndAlone {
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
