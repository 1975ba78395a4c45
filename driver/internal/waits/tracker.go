// Package waits finds out what a sleeping thread waits for, and who holds that. It goes by the thread's system
// call, the process's memory and /proc. It stops nothing, and needs no debug symbols.
//
// A sleep is examined once, when it is new. From then on it costs nothing, unless it can have an owner, which
// is read again in every round, or in every batch of rounds. Slow lookups in /proc are left to a scan in the background.
//
// The kernel engine hands over its rounds in batches, up to a quarter of a second late. By then a descriptor may have
// been reused, and a lock may have changed hands. So a sleep that has ended is judged by what the kernel noted as its
// thread resumed, and what is read now counts only where it is proven to have held at the round's instant.
package waits

import (
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// maxCached bounds each of the package's caches.
const maxCached = 1 << 16

// Tracker follows the sleeps of all processes of a run. Its zero value is ready; one goroutine uses it.
type Tracker struct {
	// Serve, unless nil, is called often within Refresh. An engine releases the threads that have stopped meanwhile.
	Serve func()
	// SomeThreads says that not every thread of a process is sampled, so a lock may have waiters that are not seen.
	SomeThreads bool
	// Instant is the time of the present round, if that comes in a batch.
	Instant time.Time

	// followed holds the sleeps whose wait can still change, by thread.
	followed map[int]*Sleep
	locks    map[lockKey]*lock
	scanner  scanner
	interned stacks.Cache[stacks.Wait, *stacks.Wait]
	// now is when the present batch began.
	now time.Time
	// batched says that rounds come late, in batches. Otherwise each round is a batch of its own.
	batched bool
	// complete says that the present round waits for the scans.
	complete bool
	// These count the batches, the rounds and the searches for a cycle of owners.
	batch, round, walks int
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
	owners stacks.Cache[ownerQuery, owner]
	names  futexNames
	paths  stacks.Cache[notedFile, knownPath]
	// freezer is the control group that kept it frozen in the batch freezerReadIn, or "".
	freezer       string
	freezerReadIn int
}

// Process starts to follow a process.
func (t *Tracker) Process(pid int, mappings func() []*module.Mapping) *Process {
	if t.followed == nil {
		t.followed = map[int]*Sleep{}
		t.locks = map[lockKey]*lock{}
		t.scanner.sampled = map[int]bool{}
		t.batch++ // An engine may examine sleeps before its first round, and the batch 0 stands for "never".
	}
	t.scanner.sampled[pid] = true
	return &Process{tracker: t, pid: pid, mappings: mappings}
}

// Close frees the process, unless it is nil. End its sleeps first.
func (p *Process) Close() {
	if p == nil {
		return
	}
	delete(p.tracker.scanner.sampled, p.pid)
	if p.memory != nil {
		p.memory.Close()
	}
}

// BeginBatch says that the rounds up to the next call have their instants in the past. Call it once Ended is set on
// every sleep that is known to have ended.
func (t *Tracker) BeginBatch() {
	t.batched = true
	t.nextBatch()
}

// BeginRound starts a round. Outside a batch, it reads the owners of contended locks before the threads are sampled.
func (t *Tracker) BeginRound() {
	t.round++
	if t.batched {
		return
	}
	t.nextBatch()
	for _, l := range t.locks {
		if l.futex.kind == stacks.WaitLock {
			l.earlier = l.read()
		}
	}
}

func (t *Tracker) nextBatch() {
	t.batch++
	t.now = time.Now()
	for key, l := range t.locks {
		if len(l.waiters) == 0 {
			delete(t.locks, key)
		}
	}
}

// Refresh ends a round: it brings the owners up to date, looks for deadlocks, and tells of each thread whose Wait has
// changed. A round that must be complete, such as the only one of a dump, waits a while for the scans.
func (t *Tracker) Refresh(complete bool, changed func(pid, tid int)) {
	t.complete = complete
	if complete {
		t.updateCompletely()
	} else {
		t.updateQuickly()
	}
	if !t.batched && t.undoHandovers() {
		t.update()
	}
	for tid, s := range t.followed {
		if s.hasGotItsLock() {
			s.setOwner(owner{})
		}
		if s.pending != *s.published {
			s.published = t.intern(s.pending)
			changed(s.process.pid, tid)
		}
		if s.isSettled() {
			delete(t.followed, tid)
		}
	}
}

func (t *Tracker) updateCompletely() {
	const patience, pause = 2 * time.Second, 100 * time.Microsecond
	for start := time.Now(); time.Since(start) < patience; osthread.Sleep(time.Now().Add(pause)) {
		undecided := t.update()
		t.scanner.startLocksFirst(t.batch)
		if !undecided && !t.scanner.isBusy() {
			return
		}
	}
}

// updateQuickly starts at most one scan in a batch. A batch that is late anyway can wait a moment for the answers.
func (t *Tracker) updateQuickly() {
	const patience = 20 * time.Millisecond
	t.update()
	if t.scanner.isDue(t.batch) && t.scanner.start(t.batch) && t.batched {
		t.scanner.await(patience)
		t.update()
	}
}

// update brings the pending waits up to date. It says whether a later try could confirm one more deadlock.
func (t *Tracker) update() (undecided bool) {
	t.scanner.collect(t.now)
	// Every waiter of a lock must be known before its owner is judged.
	for _, step := range []func(*Sleep){(*Sleep).tryToFinish, (*Sleep).updateOwner} {
		for _, s := range t.followed {
			if t.Serve != nil {
				t.Serve()
			}
			step(s)
		}
	}
	return t.markDeadlocks()
}

// undoHandovers goes back to the owner from the start of the round, for each lock whose present owner was still
// waiting for it when it was sampled. It says whether there is such a lock.
func (t *Tracker) undoHandovers() (found bool) {
	for _, s := range t.followed {
		if s.lock != nil && s.hasGotItsLock() && s.lock.earlier != 0 {
			s.lock.owner = s.lock.earlier
			found = true
		}
	}
	return found
}

// intern makes equal waits one pointer, which keeps the caches of later stages small.
func (t *Tracker) intern(wait stacks.Wait) *stacks.Wait {
	// A server that starts a thread or a connection for each request has new waits without end.
	const maxInterned = 1 << 10
	return t.interned.Load(wait, func(wait stacks.Wait) *stacks.Wait { return &wait }, maxInterned)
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
