package waits

import (
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// lockKey is the start of a lock in a process. An rwlock's readers and writers share it, though not their futexes.
type lockKey struct {
	process *Process
	address uint64
}

// lock is a futex that can have an owner, with the threads that wait for it. It is read once for all of them.
type lock struct {
	process *Process
	futex   futex
	// waiters has the futex that each waiter sleeps on.
	waiters map[*Sleep]futex
	// owner is the id in the lock at the present round, and earlier the id at the start of that round.
	owner, earlier int
	// round is the round that owner was found for.
	round int
	// lastRead is the id at the last reading, which was in the batch readIn. proven says that it still holds, since no
	// waiter has left.
	lastRead, readIn int
	proven           bool
}

// examineFutex takes the memory around the futex word now. The rest is done at the end of the round, because only
// by then has the engine read the process's mappings.
func (s *Sleep) examineFutex() {
	w := s.memoryAtArgument()
	s.finish = func() bool {
		mappings := s.process.mappings()
		codeReady := s.hasSymbols(module.FindModule(mappings, s.at.PC))
		dataReady := s.hasSymbols(module.FindModule(mappings, s.at.Args[0]))
		if !codeReady || !dataReady {
			return false
		}
		f := s.process.names.describe(&s.pending, &s.at.Syscall, w, mappings)
		if f.kind == stacks.WaitOther && s.isRustMutex() {
			s.pending.Kind = stacks.WaitLock
		}
		s.mayEndAlone = f.timed
		if f.owner != nil && !s.over {
			s.joinWaiters(f)
		}
		return true
	}
}

// memoryAtArgument returns the memory around the address in the call's first argument. It is all zeros if the sleep
// is long over, and the kernel noted nothing.
func (s *Sleep) memoryAtArgument() *window {
	if s.at.Noted != nil {
		return (*window)(&s.at.Noted.Memory)
	}
	w := new(window)
	if !s.hasEnded() {
		s.process.read(s.thread.TID, s.at.Args[0]-proc.NotedBefore, w[:])
	}
	if !s.stillAsleep() && s.process.tracker.batched {
		clear(w[:])
	}
	return w
}

func (s *Sleep) joinWaiters(f futex) {
	locks := s.process.tracker.locks
	key := lockKey{s.process, f.address - f.offset}
	if locks[key] == nil {
		locks[key] = &lock{process: s.process, waiters: map[*Sleep]futex{}}
	}
	s.lock = locks[key]
	s.lock.futex = f
	s.lock.waiters[s] = f
}

func (l *lock) removeWaiter(s *Sleep) {
	delete(l.waiters, s)
	l.proven = false
}

// window reads the lock's memory through any of its waiters.
func (l *lock) window() *window {
	w := new(window)
	for s := range l.waiters {
		l.process.read(s.thread.TID, l.futex.address-proc.NotedBefore, w[:])
		break
	}
	return w
}

// read returns the id that the lock holds now, or 0.
func (l *lock) read() int { return int(l.futex.owner(l.window())) }

// ownerInRound returns the id that the lock held when one of its waiters was sampled, or 0 if that is not known.
func (l *lock) ownerInRound(waiter *Sleep) int {
	t := l.process.tracker
	switch {
	case !t.batched && waiter.woke:
		return 0
	case l.round == t.round:
	case t.batched:
		l.owner = l.pastOwner()
	default:
		l.owner = l.read()
	}
	l.round = t.round
	return l.owner
}

// pastOwner returns the owner at an instant in the past. Releasing a contended lock wakes the thread that has waited
// longest. So the lock keeps its owner from the instant until the first of that instant's waiters is woken, and any
// reading within that span will do: one of an earlier batch, one that the kernel noted at a timeout, or a new one.
func (l *lock) pastOwner() int {
	t := l.process.tracker
	if l.proven && l.readIn == t.batch {
		return l.lastRead
	}
	atTimeout, timedOut := 0, false
	for s, f := range l.waiters {
		switch noted := s.at.Noted; {
		case !s.hasEnded():
		case noted != nil && noted.TimedOut && l.seesAllWaiters():
			atTimeout, timedOut = contendedOwner(&f, (*window)(&noted.Memory)), true
		case l.proven && l.seesAllWaiters():
			return l.lastRead
		default:
			return 0
		}
	}
	if timedOut {
		return atTimeout
	}
	if l.readIn == t.batch && !l.seesAllWaiters() {
		return 0
	}
	id := contendedOwner(&l.futex, l.window())
	for s := range l.waiters {
		if !s.isUndisturbed() {
			return l.pastOwner()
		}
	}
	// A waiter that is not sampled may have been woken instead. Then it takes two equal readings.
	l.proven = l.seesAllWaiters() || id == l.lastRead || t.complete
	l.lastRead = id
	l.readIn = t.batch
	if !l.proven {
		return 0
	}
	return id
}

func (l *lock) seesAllWaiters() bool { return !l.futex.shared && !l.process.tracker.SomeThreads }

// contendedOwner returns the owner of a lock that is marked as having waiters. A thread that takes a lock just as it
// is passed on leaves a 1 in its word, and will release it without waking anybody.
func contendedOwner(f *futex, w *window) int {
	if f.kind == stacks.WaitLock && w.word(0) == 1 {
		return 0
	}
	return int(f.owner(w))
}

// isUndisturbed is like stillAsleep, but also notices a thread that has been woken and still waits for a CPU.
func (s *Sleep) isUndisturbed() bool {
	if call, _ := s.thread.Syscall(); call == nil {
		s.woke = true
	}
	return s.stillAsleep()
}

// futexOwner returns the live thread that an id from the sleep's futex stands for.
func (s *Sleep) futexOwner(id int) owner {
	q := ownerQuery{process: s.process, innerID: id}
	if s.lock.futex.shared {
		q.sharedLock = s.lock.futex.address
	}
	return s.threadOwner(q)
}
