package waits

import (
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// Sleep is one sleep of a thread.
type Sleep struct {
	process *Process
	thread  *proc.Thread
	at      *proc.Sleep
	// stack is nil until the sleep is followed.
	stack Stack
	// examined is a time by which the sleep had begun: when it was first looked at, or when its batch began.
	examined time.Time
	// published is what Wait returns, and pending is what it will return after the next Refresh.
	published *stacks.Wait
	pending   stacks.Wait

	// finish fills in what had to wait for a scan, and says whether it is done. It is nil from then on.
	finish func() (done bool)
	// lock is set for a futex that can have an owner, and findOwner for any other wait that can.
	lock      *lock
	findOwner func() owner
	// foundAt tells when findOwner last ran.
	foundAt epoch

	// mayEndAlone says that the sleep can end though its owner does nothing, as by a timeout.
	mayEndAlone bool
	// woke says that the thread was found to have been woken. over says that End was called: the rounds have moved on.
	woke, over bool
	// thawed says that the thread was frozen when it was examined, and is not any more.
	thawed bool
	// channel is the result of waitChannel, once that has been called.
	channel string
	// walk is the last search for a cycle that passed this sleep. failedChecks counts how often its cycle was not confirmed.
	walk, failedChecks int
}

// epoch is a batch, and the number of scans that have finished. Within one epoch, reading an owner again tells nothing new.
type epoch struct{ batch, scans int }

// Examine looks at a sleep that is new. Call it before anything stops the thread. It returns nil if there is
// nothing to tell, and else a sleep to Follow for as long as it is the thread's sample.
func (p *Process) Examine(thread *proc.Thread, at *proc.Sleep, activity stacks.Activity) *Sleep {
	if is32Bit(&at.Syscall) {
		return nil
	}
	s := &Sleep{process: p, thread: thread, at: at, examined: p.tracker.now}
	if !p.tracker.batched {
		s.examined = time.Now()
	}
	s.examineCall()
	s.examineFreezer(activity)
	if s.pending.Kind == stacks.WaitFault && activity == stacks.Stopped { // It was stopped in its own code.
		return nil
	}
	s.published = p.tracker.intern(s.pending)
	return s
}

// is32Bit recognises a process whose system calls have other numbers.
func is32Bit(call *proc.Syscall) bool { return (call.SP|call.PC)>>32 == 0 }

// Wait returns what the thread waits for, as of the last Refresh. It is nil for a nil sleep.
func (s *Sleep) Wait() *stacks.Wait {
	if s == nil {
		return nil
	}
	return s.published
}

// Follow has Refresh keep the sleep up to date until End. Both do nothing for a nil sleep.
func (s *Sleep) Follow(stack Stack) {
	if s != nil && !s.isSettled() {
		s.stack = stack
		s.process.tracker.followed[s.thread.TID] = s
	}
}

// End says that the sleep is over. If it is followed again, to stand in for a sleep like it, it has no owner.
func (s *Sleep) End() {
	if s == nil {
		return
	}
	t := s.process.tracker
	delete(t.followed, s.thread.TID)
	if s.lock != nil && !s.over {
		s.lock.removeWaiter(s)
	}
	s.over = true
	s.setOwner(owner{})
	s.pending.Deadlocked = false
	if s.pending != *s.published {
		s.published = t.intern(s.pending)
	}
}

// isSettled says that the wait cannot change any more.
func (s *Sleep) isSettled() bool {
	return s.finish == nil && (s.over || s.lock == nil && s.findOwner == nil)
}

// hasEnded says that the thread is known to have been woken by now. The rounds may not have come that far yet.
func (s *Sleep) hasEnded() bool { return s.at.Ended || s.woke }

// stillAsleep says that the thread has not run since it was found asleep, so that what was read meanwhile is of this sleep.
func (s *Sleep) stillAsleep() bool {
	s.woke = s.hasEnded() || !s.thread.StillIn(s.at)
	return !s.woke
}

func (s *Sleep) tryToFinish() {
	if s.finish != nil && s.finish() {
		s.finish = nil
	}
}

func (s *Sleep) updateOwner() {
	t := s.process.tracker
	now := epoch{t.batch, t.scanner.finished}
	switch {
	case s.over:
	case s.lock != nil:
		s.setOwner(s.futexOwner(s.lock.ownerInRound(s)))
	case s.findOwner != nil && s.foundAt != now:
		s.foundAt = now
		s.updateProcessOwner()
	}
}

// updateProcessOwner reads the owner of a file lock or the child. In a batch, a sleep that has ended keeps the owner
// that it had. An owner that has just changed may have done so after the batch's instants, so it waits for the next.
func (s *Sleep) updateProcessOwner() {
	if !s.process.tracker.batched {
		s.setOwner(s.findOwner())
		return
	}
	if s.hasEnded() {
		return
	}
	found := s.findOwner()
	switch {
	case !s.stillAsleep():
	case s.pending.Owner != 0 && s.pending.Owner != found.id:
		s.setOwner(owner{})
	default:
		s.setOwner(found)
	}
}

func (s *Sleep) setOwner(o owner) {
	s.pending.Owner = o.id
	s.pending.OwnerName = o.name
	if s.pending.Kind == stacks.WaitChild && o.id != 0 {
		s.pending.Object = o.name
	}
}

// hasGotItsLock says that the thread has become the owner since it was seen asleep.
func (s *Sleep) hasGotItsLock() bool { return s.pending.Owner == s.thread.TID && !s.pending.Deadlocked }
