package waiting

import (
	"maps"
	"math"
	"slices"
	"time"

	"pmprof/stacks"
)

// hold is a stretch of time for which one thread was in the way of all who waited for one object.
// The next wakeup of any of them tells who that was.
type hold struct {
	over bool
	// waker is nil if the hold ended without a wakeup that names anybody.
	waker *stacks.Thread
	// after is a moment at which the waker cannot have been in the way yet.
	after time.Duration
	// wakerWoken is when another thread last woke the waker, or 0 if that is not known.
	wakerWoken time.Duration
	// steady says that a round has shown the lock at rest with its holder.
	steady bool
}

// behind is what a sample waits behind. Its zero value is for a sample that can have no waker.
type behind struct {
	hold *hold
	// placeHold is set for a parking lock. It ends with the first wakeup of any thread that waits in the same place.
	placeHold *hold
	handover  bool
}

// object is something that threads wait for.
type object struct {
	// key is zero for an object that cannot be shared, such as a wait in poll.
	key     objectKey
	waiters int
	// hold is nil from a wakeup until the next round.
	hold *hold
}

type objectKey struct {
	pid  int
	name string
	// place is set for the object that stands for all waiters who have called a parking lock in one place.
	place *stacks.Stack
}

// waiter is a thread in one wait, which can be several sleeps in the same place.
type waiter struct {
	sample stacks.Sample
	// place is nil unless the wait is for a parking lock.
	object, place *object
	// forPeer says that only a thread of the wait's peer can be its waker.
	forPeer bool
	// sightings counts the rounds that have shown the present sleep. It is 0 after a timeout.
	sightings int
	lastRound int
}

// wakerTracker follows the waits that can have a waker from round to round. Its zero value is ready.
type wakerTracker struct {
	classifier Classifier
	waiters    map[int]*waiter
	objects    map[objectKey]*object
	// lastFree has the last time at which each thread of a database server was idle with no transaction open.
	lastFree      stacks.Cache[int, time.Duration]
	rounds        int
	parkingPlaces stacks.Cache[*stacks.Stack, *stacks.Stack]
	running       []*stacks.Sample
}

// add takes the next round, and appends to holds what each of its samples waits behind.
func (t *wakerTracker) add(round stacks.Round, holds []behind) []behind {
	if t.waiters == nil {
		t.waiters, t.objects = map[int]*waiter{}, map[objectKey]*object{}
	}
	t.rounds++
	wakeups := round.Wakeups
	for ; len(wakeups) > 0 && wakeups[0].Time <= round.Time; wakeups = wakeups[1:] {
		t.wake(wakeups[0], round.Samples)
	}
	t.endWaitsNotIn(round)

	t.running = t.running[:0]
	for i := range round.Samples {
		if s := &round.Samples[i]; s.State() == stacks.Running {
			t.running = append(t.running, s)
		}
	}
	sessionWaits := false
	for i := range round.Samples {
		s := &round.Samples[i]
		current := t.follow(s)
		holds = append(holds, current)
		sessionWaits = sessionWaits || current.hold != nil && s.Vars[transaction] != ""
	}
	if sessionWaits {
		t.noteFreeThreads(round)
	}
	for _, afterLastRound := range wakeups {
		t.wake(afterLastRound, round.Samples)
	}
	return holds
}

// wake takes the end of a sleep. next is the round that follows it.
func (t *wakerTracker) wake(wakeup stacks.Wakeup, next []stacks.Sample) {
	w := t.waiters[wakeup.TID]
	if w == nil {
		return
	}
	waker := w.wakerIn(wakeup)
	if waker != nil && wakeup.Signal == sigusr1 && slices.ContainsFunc(next, w.goesOnIn) {
		waker = nil
	}
	switch {
	case waker != nil:
		end := hold{waker: waker, after: t.inTheWayAfter(w, waker, wakeup)}
		if wakeup.WakerAwake > 0 {
			end.wakerWoken = wakeup.Time - wakeup.WakerAwake
		}
		w.object.endHold(end)
		w.place.endHold(end)
		t.remove(w)
	case w.sightings > 1:
		w.sightings = 0
	default:
		// A thread whose sleeps are this short has most of them between two rounds, and so its real wakeup too.
		t.remove(w)
	}
}

// PostgreSQL hands over a lock with SIGURG. Before version 14 it used SIGUSR1, which also carries news
// that leaves the waiter where it is. Any other signal cancels a wait, or has nothing to do with it.
const (
	sigusr1 = 10
	sigurg  = 23
)

// timeoutThreads are the names of the threads in which MySQL and MariaDB end the waits that take too long.
var timeoutThreads = []string{"ib_srv_lock_to", "timer_notifier", "statement_timer"}

// wakerIn returns the thread that a wakeup shows to have been in the waiter's way, or nil.
func (w *waiter) wakerIn(wakeup stacks.Wakeup) *stacks.Thread {
	waker, wait := wakeup.Waker, w.sample.Wait
	if waker == nil && w.forPeer {
		waker = wakeup.Bystander
	}
	isLatch := wait.Call != "futex" && (wakeup.Signal == sigurg || wakeup.Signal == sigusr1)
	switch {
	case waker == nil, waker.TID == wakeup.TID, slices.Contains(timeoutThreads, waker.Name):
		return nil
	case wakeup.Signal != 0 && !isLatch:
		return nil
	case w.forPeer && waker.PID != wait.Peer:
		return nil
	}
	return waker
}

// inTheWayAfter returns the last moment at which the waker is known not to have been in the way.
func (t *wakerTracker) inTheWayAfter(w *waiter, waker *stacks.Thread, wakeup stacks.Wakeup) time.Duration {
	after := time.Duration(math.MinInt64)
	if wakeup.WakerAge > 0 {
		after = wakeup.Time - wakeup.WakerAge
	}
	// In MySQL, the session that runs KILL QUERY wakes the waiter just as a holder does. So does whichever thread
	// of a pool gets the holder's COMMIT. PostgreSQL cancels with other signals, and has locks outside transactions.
	if free, known := t.lastFree[waker.TID]; known && wakeup.Signal == 0 && w.sample.Vars[transaction] != "" {
		after = max(after, free)
	}
	return after
}

func (t *wakerTracker) noteFreeThreads(round stacks.Round) {
	for i := range round.Samples {
		s := &round.Samples[i]
		if state := s.Vars[transaction]; state != openTransaction && state != unknownTransaction && t.classifier.Class(s) == Idle {
			t.lastFree.Put(s.Thread.TID, round.Time, maxRemembered)
		}
	}
}

// endWaitsNotIn ends the waits that the round no longer shows. Their wakeups named nobody, or are not known.
func (t *wakerTracker) endWaitsNotIn(round stacks.Round) {
	if len(t.waiters) == 0 {
		return
	}
	for i := range round.Samples {
		if w := t.waiters[round.Samples[i].Thread.TID]; w != nil && t.stillWaits(w, &round.Samples[i]) {
			w.lastRound = t.rounds
		}
	}
	for _, w := range t.waiters {
		if w.lastRound == t.rounds {
			continue
		}
		if w.sightings > 0 { // Its wakeup is missing, and may have been the one that ended the hold.
			w.object.endHold(hold{})
			w.place.endHold(hold{})
		}
		t.remove(w)
	}
}

func (t *wakerTracker) stillWaits(w *waiter, s *stacks.Sample) bool {
	if s.State() != stacks.Running {
		return w.goesOnIn(*s)
	}
	// After a timeout it runs for a moment, as PostgreSQL does to look for deadlocks.
	return w.sightings == 0 && (samePlace(w.sample.Stack, s.Stack) || t.classifier.Class(s) == Locked)
}

// goesOnIn says whether a sample shows the waiter in the same wait as before.
func (w *waiter) goesOnIn(s stacks.Sample) bool {
	before := &w.sample
	return s.Thread.TID == before.Thread.TID && s.Wait != nil && s.Wait.Object == before.Wait.Object &&
		samePlace(s.Stack, before.Stack) && (w.sightings > 0 || maps.Equal(s.Vars, before.Vars))
}

// samePlace compares stacks by their code, since a frame can get its name while the thread sleeps.
func samePlace(a, b *stacks.Stack) bool {
	if a.Depth() != b.Depth() {
		return false
	}
	for ; a != b; a, b = a.Parent(), b.Parent() {
		if !sameCode(a.Leaf(), b.Leaf()) {
			return false
		}
	}
	return true
}

func sameCode(a, b *stacks.Frame) bool {
	return a.Module == b.Module && a.Address == b.Address && (a.Address != 0 || *a == *b)
}

// follow returns what a sample waits behind.
func (t *wakerTracker) follow(s *stacks.Sample) behind {
	if s.Wait == nil || s.State() == stacks.Running || s.Thread.TID == 0 { // The kernel never sees a goroutine woken.
		return behind{}
	}
	class := t.classifier.Class(s)
	w := t.waiters[s.Thread.TID]
	if !canHaveWaker(s.Wait, class) {
		if w != nil {
			t.remove(w)
		}
		return behind{}
	}
	if w == nil {
		w = t.newWaiter(s)
		t.waiters[s.Thread.TID] = w
	}
	w.sample, w.forPeer = *s, class == Blocked && s.Wait.Peer != 0
	w.sightings++
	current := behind{hold: w.object.currentHold(), placeHold: w.place.currentHold()}
	current.handover = class == Locked && t.inHandover(w, t.running)
	return current
}

// canHaveWaker says whether the thread that ends such a wait was in its way. That is not so for a wait that
// may be for work: whoever hands work to a pool has held nobody up.
func canHaveWaker(wait *stacks.Wait, class Class) bool {
	switch {
	case wait.Deadlocked, wait.Kind == stacks.WaitJoin, ownedByProcess(wait) && wait.Owner != 0:
		return false
	case class == Blocked:
		return wait.Call == "futex" || wait.Kind == stacks.WaitPipe || wait.Peer != 0
	}
	return class == Locked
}

func (t *wakerTracker) newWaiter(s *stacks.Sample) *waiter {
	w := &waiter{object: &object{waiters: 1}}
	if s.Wait.Call == "futex" && s.Wait.Object != "" {
		w.object = t.join(objectKey{pid: s.Thread.PID, name: s.Wait.Object})
	}
	if lock := t.parkingLockOf(s); lock != nil {
		w.place = t.join(objectKey{name: s.Thread.Process, place: lock}) // The waiters may be processes of one server.
	}
	return w
}

// join returns the object with a key, and counts one more waiter for it.
func (t *wakerTracker) join(key objectKey) *object {
	if t.objects[key] == nil {
		t.objects[key] = &object{key: key}
	}
	t.objects[key].waiters++
	return t.objects[key]
}

func (t *wakerTracker) remove(w *waiter) {
	delete(t.waiters, w.sample.Thread.TID)
	for _, o := range []*object{w.object, w.place} {
		if o == nil {
			continue
		}
		o.waiters--
		if o.waiters == 0 {
			o.endHold(hold{})
			delete(t.objects, o.key)
		}
	}
}

// currentHold and endHold do nothing for a nil object.
func (o *object) currentHold() *hold {
	if o == nil {
		return nil
	}
	if o.hold == nil {
		o.hold = new(hold)
	}
	return o.hold
}

func (o *object) endHold(end hold) {
	if o != nil && o.hold != nil {
		end.over = true
		*o.hold = end
		o.hold = nil
	}
}

// Stall is the waits that were under way in one round, and that can have a waker or an owner. It tells when they end.
type Stall struct {
	tracker wakerTracker
	waiters []*waiter
	holds   []behind
}

// StallOf starts to follow the waits of a round, as it was sampled.
func StallOf(round stacks.Round) *Stall {
	s := new(Stall)
	s.Add(round)
	s.waiters = slices.Collect(maps.Values(s.tracker.waiters))
	return s
}

// Add takes the next round.
func (s *Stall) Add(round stacks.Round) {
	s.holds = s.tracker.add(round, s.holds[:0])
	s.waiters = slices.DeleteFunc(s.waiters, func(w *waiter) bool { return s.tracker.waiters[w.sample.Thread.TID] != w })
}

// Waiting returns how many of the waits still go on.
func (s *Stall) Waiting() int { return len(s.waiters) }
