package waits

import (
	"strings"

	"pmprof/driver/internal/cgroup"
	"pmprof/stacks"
)

// examineFreezer replaces the wait of a thread whose control group is frozen, as by docker pause. In /proc, such a
// thread seems to be in a page fault if it was running, and in its old call if it was not.
func (s *Sleep) examineFreezer(activity stacks.Activity) {
	channel := s.waitChannel()
	// Version 2 of control groups parks a thread in do_freezer_trap, and version 1 in __refrigerator.
	parked := strings.Contains(channel, "freezer") || strings.Contains(channel, "refrigerator")
	// Since Linux 6.1, version 1 freezes most sleepers where they are, and only their state changes.
	inPlace := activity != stacks.Sleeping && s.pending.Kind != stacks.WaitFile && s.pending.Kind != stacks.WaitFault
	untold := len(channel) <= 1 && s.at.Call < 0
	if !parked && (!inPlace && !untold || s.hasEnded() || s.process.frozenBy() == "") {
		return
	}
	s.pending = stacks.Wait{Kind: stacks.WaitFrozen, Call: s.pending.Call, Object: s.process.frozenBy()}
	s.findOwner = nil
	s.finish = func() bool {
		if parked || s.hasEnded() {
			return true
		}
		if s.process.frozenBy() == "" { // The thread was thawed, and sleeps on.
			s.thawed = true
			s.finish = func() bool { return true }
			s.examineCall()
		}
		return false
	}
}

// frozenBy returns the control group that keeps the process frozen, or "". It looks once in a batch.
func (p *Process) frozenBy() string {
	if p.freezerReadIn != p.tracker.batch {
		p.freezerReadIn = p.tracker.batch
		p.freezer = cgroup.FrozenBy(p.pid)
	}
	return p.freezer
}

// Activity corrects what an engine saw of the thread: a frozen one is stopped, whatever its letter in /proc.
func (s *Sleep) Activity(seen stacks.Activity) stacks.Activity {
	switch {
	case s == nil:
		return seen
	case s.published.Kind == stacks.WaitFrozen:
		return stacks.Stopped
	case s.thawed:
		return stacks.Sleeping
	}
	return seen
}
