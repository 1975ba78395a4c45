// Package waits finds out what a sleeping thread waits for, and who holds that. It goes by the thread's system
// call, the process's memory and /proc. It stops nothing, and needs no debug symbols.
//
// A sleep is examined once, when it is new. From then on it costs nothing, unless it can have an owner, which
// is read again in every round. Whatever may be slow to find out is left to a survey, in the background.
package waits

import (
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// maxRemembered bounds each of the package's caches.
const maxRemembered = 1 << 16

// Tracker follows the sleeps of all processes of a run. Its zero value is ready; one goroutine uses it.
type Tracker struct {
	// Serve, unless nil, is called often within Refresh. An engine releases the threads that have stopped meanwhile.
	Serve func()

	// followed holds the sleeps whose wait can still change, by thread.
	followed map[int]*Sleep
	surveyor surveyor
	// lockOwners holds the ids that were read from locks at the end of this round, so that each lock is read once.
	// earlierOwners holds those from its start.
	lockOwners, earlierOwners map[lockKey]int
	interned                  map[stacks.Wait]*stacks.Wait
	now                       time.Time
	// walks numbers the walks along owners, in search of a cycle.
	walks int
}

// Process is a process whose threads sleep.
type Process struct {
	tracker *Tracker
	pid     int
	// mappings returns its code, for the names of locks.
	mappings func() []*module.Mapping
	// memory is opened at its first use.
	memory *proc.Memory
	// owners caches the threads that ids in the process's memory stand for.
	owners map[ownerQuestion]owner
}

// Process starts to follow a process.
func (t *Tracker) Process(pid int, mappings func() []*module.Mapping) *Process {
	return &Process{tracker: t, pid: pid, mappings: mappings}
}

// Close frees the process, unless it is nil. End its sleeps first.
func (p *Process) Close() {
	if p != nil && p.memory != nil {
		p.memory.Close()
	}
}

// Sleep is one sleep of a thread.
type Sleep struct {
	process *Process
	thread  *proc.Thread
	at      *proc.Sleep
	began   time.Time
	// wait is what was last published, and next is what will be.
	wait *stacks.Wait
	next stacks.Wait
	// follow brings next up to date, and says whether it can change again. It is nil if it cannot.
	follow func() (again bool)
	// futex is nil for another call, and until the first Refresh.
	futex *futex
	// canEnd says that the sleep can end though its owner does nothing, as by a timeout.
	canEnd bool
	// over says that the thread is known to have woken.
	over bool
	// walk is the last walk that passed this sleep, and failedLooks counts the second looks that found it awake.
	walk, failedLooks int
}

// Examine looks at a sleep that is new. Call it before anything stops the thread. It returns nil if there is
// nothing to tell, and else a sleep to Follow for as long as it is the thread's sample.
func (p *Process) Examine(thread *proc.Thread, at *proc.Sleep, activity stacks.Activity) *Sleep {
	if at.Call < 0 && activity == stacks.Stopped || is32Bit(&at.Syscall) {
		return nil
	}
	s := &Sleep{process: p, thread: thread, at: at, began: time.Now()}
	s.examineCall()
	s.wait = p.tracker.intern(s.next)
	return s
}

// is32Bit recognises a process whose system calls have other numbers.
func is32Bit(call *proc.Syscall) bool { return (call.SP|call.PC)>>32 == 0 }

// Wait returns what the thread waits for, as of the last Refresh. It is nil for a nil sleep.
func (s *Sleep) Wait() *stacks.Wait {
	if s == nil {
		return nil
	}
	return s.wait
}

// Follow has Refresh keep the sleep up to date until End. Both do nothing for a nil sleep.
func (s *Sleep) Follow() {
	if s == nil || s.follow == nil {
		return
	}
	t := s.process.tracker
	if t.followed == nil {
		t.followed = map[int]*Sleep{}
	}
	t.followed[s.thread.TID] = s
}

// End says that the sleep is over. If it is followed again, to stand in for a sleep like it, it has no owner.
func (s *Sleep) End() {
	if s == nil {
		return
	}
	t := s.process.tracker
	delete(t.followed, s.thread.TID)
	s.over = true
	s.setOwner(owner{})
	s.next.Deadlocked = false
	s.wait = t.intern(s.next)
}

// BeginRound reads the owners of the contended locks before the threads are sampled.
func (t *Tracker) BeginRound() {
	clear(t.lockOwners)
	for _, s := range t.followed {
		if s.futex != nil && s.futex.kind == stacks.WaitLock {
			s.readOwner()
		}
	}
	t.lockOwners, t.earlierOwners = t.earlierOwners, t.lockOwners
}

// Refresh ends a round: it reads the owners again, looks for deadlocks, and tells of each thread whose Wait has
// changed. A round that must be complete, such as the only one of a dump, waits a while for the surveys.
func (t *Tracker) Refresh(complete bool, changed func(pid, tid int)) {
	const patience, pause = 2 * time.Second, 100 * time.Microsecond
	clear(t.lockOwners)
	t.now = time.Now()
	for t.update(complete) && complete && time.Since(t.now) < patience {
		osthread.Sleep(time.Now().Add(pause))
	}
	if t.undoHandovers() {
		t.update(false)
	}
	for tid, s := range t.followed {
		if s.hasGotItsLock() {
			s.setOwner(owner{})
		}
		if s.next != *s.wait {
			s.wait = t.intern(s.next)
			changed(s.process.pid, tid)
		}
		if s.follow == nil {
			delete(t.followed, tid)
		}
	}
}

// hasGotItsLock says that the thread has become the owner since it was seen asleep.
func (s *Sleep) hasGotItsLock() bool { return s.next.Owner == s.thread.TID && !s.next.Deadlocked }

// undoHandovers goes back to the owner from the start of the round, for each lock whose present owner was still
// waiting for it when it was sampled. It says whether there is such a lock.
func (t *Tracker) undoHandovers() (found bool) {
	for _, s := range t.followed {
		key := lockKey{s.process, s.at.Args[0]}
		if earlier := t.earlierOwners[key]; s.hasGotItsLock() && earlier != 0 {
			remember(&t.lockOwners, key, earlier)
			found = true
		}
	}
	return found
}

// update says whether another try, a little later, could tell more.
func (t *Tracker) update(urgent bool) (incomplete bool) {
	t.surveyor.collect(t.now)
	for _, s := range t.followed {
		if t.Serve != nil {
			t.Serve()
		}
		if s.follow != nil && !s.follow() {
			s.follow = nil
		}
	}
	undecided := t.markDeadlocks()
	return t.surveyor.start(urgent) || undecided
}

func (s *Sleep) setOwner(o owner) {
	if s.over {
		o = owner{}
	}
	s.next.Owner = o.id
	s.next.OwnerName = o.name
}

// intern makes equal waits one pointer, which keeps the caches of later stages small.
func (t *Tracker) intern(wait stacks.Wait) *stacks.Wait {
	// A server that starts a thread or a connection for each request has new waits without end.
	const maxInterned = 1 << 10
	known := t.interned[wait]
	if known == nil {
		if len(t.interned) >= maxInterned {
			t.interned = nil
		}
		known = new(wait)
		remember(&t.interned, wait, known)
	}
	return known
}

// read copies the process's memory through one of its threads. What cannot be had without waiting reads as zeros.
func (p *Process) read(tid int, address uint64, into []byte) {
	if p.memory == nil {
		p.memory = proc.NewMemory(tid)
	}
	p.memory.TID = tid
	length := p.memory.Read(address, into)
	if length == 0 { // It is not open yet, or the process has run exec.
		p.memory.Reopen()
		length = p.memory.Read(address, into)
	}
	clear(into[length:])
}

// remember adds to a cache, which starts afresh when it is full.
func remember[K comparable, V any](cache *map[K]V, key K, value V) {
	if *cache == nil || len(*cache) >= maxRemembered {
		*cache = map[K]V{}
	}
	(*cache)[key] = value
}
