package waiting

import (
	"slices"
	"strings"

	"pmprof/stacks"
)

// A mutex lets newcomers overtake its waiters. The first thread to wake a waiter after an instant is therefore
// not always the one that held the mutex at that instant. This file finds the instants for which that is in doubt.

// parkingLocks are the mutexes that put each waiter to sleep on an object of its own. Unlike the queue for a
// row they keep no order, so a waiter's own waker may have come long after it.
var parkingLocks = strings.Fields(`
	ObjectMonitor::enter ObjectMonitor::EnterI ObjectMonitor::ReenterI
	*::lock_slow *::lock_shared_slow *::lock_exclusive_slow *::lock_upgradable_slow *Mutex::LockSlow*
	LWLockAcquire LWLockAcquireOrWait PyMutex_Lock* runtime.lock2`)

// parkingPlace returns a stack up to its call of one of the parkingLocks, or nil if it has none.
func parkingPlace(stack *stacks.Stack) (place *stacks.Stack) {
	for ; stack != nil; stack = stack.Parent() {
		name := plainName(stack.Leaf().Name)
		if slices.ContainsFunc(parkingLocks, func(pattern string) bool { return matches(pattern, name) }) {
			place = stack
		}
	}
	return place
}

// parkingLockOf returns a sample's stack up to its call of a parking lock, or nil.
func (t *wakerTracker) parkingLockOf(s *stacks.Sample) *stacks.Stack {
	return t.parkingPlaces.Load(s.Stack, parkingPlace, maxRemembered)
}

// inHandover says whether a round shows a waiter's mutex on its way from one thread to another. That is so while
// a thread that was woken has not yet taken it. Others can then take it and let it go again without waking anybody.
func (t *wakerTracker) inHandover(w *waiter, running []*stacks.Sample) bool {
	waits, hold := &w.sample, w.object.hold
	// A mutex that all share stays with its holder until the next wakeup. A parking lock can also go to a thread that spins.
	isMutex := waits.Wait.Call == "futex" && waits.Wait.Kind != stacks.WaitCondition
	if w.place == nil && (!isMutex || hold.steady) {
		return false
	}
	found := slices.ContainsFunc(running, func(s *stacks.Sample) bool {
		if s.Thread.PID != waits.Thread.PID {
			return false
		}
		if w.place != nil {
			other := t.parkingLockOf(s)
			return other != nil && other.Leaf().Name == t.parkingLockOf(waits).Leaf().Name
		}
		return sameCall(s.Stack, waits.Stack)
	})
	hold.steady = !found
	return found
}

// sameCall says whether two stacks end in the same system call of the same function. A running
// thread has no Wait, so this is all that tells which lock it may have been woken for.
func sameCall(a, b *stacks.Stack) bool {
	for range 2 { // The innermost function is often a mere wrapper.
		if a == nil || b == nil {
			return a == b
		}
		if !sameCode(a.Leaf(), b.Leaf()) {
			return false
		}
		a, b = a.Parent(), b.Parent()
	}
	return true
}
