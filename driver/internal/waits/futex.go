package waits

import (
	"encoding/binary"
	"strings"

	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// The operations of futex(2), and the bits of a futex that holds a thread's id.
const (
	futexWait, futexWaitBitset   = 0, 9
	futexLockPI, futexLockPI2    = 6, 13
	futexWaitRequeuePI           = 11
	futexPrivate, futexRealtime  = 128, 256
	futexHasWaiters, futexIDMask = 1 << 31, 1<<30 - 1
)

// These are the bounds of what can be a pointer, and of what can be a thread's id or a count of threads.
const lowestPointer, highestThreadID = 1 << 16, 1 << 22

// window is the memory around a futex word. Offsets count from that word.
type window [proc.NotedBefore + proc.NotedAfter]byte

func (w *window) word(offset int) uint32 {
	return binary.NativeEndian.Uint32(w[proc.NotedBefore+offset:])
}

func (w *window) pointer(offset int) uint64 {
	return binary.NativeEndian.Uint64(w[proc.NotedBefore+offset:])
}

// futex is a futex that a thread sleeps on, and what libc has built around it.
type futex struct {
	address uint64
	kind    stacks.WaitKind
	// offset is where the futex word lies within its lock or condition.
	offset uint64
	// nameless says that the word belongs to one waiter or one thread, so that its address would tell a user nothing.
	nameless bool
	// shared says that the owner may be in another process, and timed that the wait has a timeout.
	shared, timed bool
	// owner reads the owner's id, or 0 if the memory shows none. It is nil for what never has one.
	owner func(*window) uint32
}

// recognise tells libc's locks and conditions apart, by the arguments of the call and the memory around the word.
func recognise(call *proc.Syscall, w *window, by caller) futex {
	f := futex{kind: stacks.WaitOther}
	operation := uint32(call.Args[1]) &^ (futexPrivate | futexRealtime)
	shared := call.Args[1]&futexPrivate == 0
	switch old, isOld := recogniseOldGlibc(call, w, by); {
	case operation == futexLockPI, operation == futexLockPI2: // The kernel defines the word, whoever made the call.
		f = futex{kind: stacks.WaitLock, owner: idInWord}
		if isMuslMutex(w) && w.word(-4)&muslInherits != 0 {
			f.offset = 4
		}
	case operation == futexWaitRequeuePI:
		f.kind = stacks.WaitCondition
	case !by.isLibc:
	case isOld:
		f = old
	case shared && isGlibcThread(call, w):
		f = futex{kind: stacks.WaitJoin, nameless: true, owner: idInWord}
	case operation == futexWait:
		f = recognisePlainWait(call, w, by.library)
	case operation == futexWaitBitset: // musl has none of these.
		f = recogniseGlibcWait(call, w)
	}
	f.address = call.Args[0]
	f.shared = shared && f.kind == stacks.WaitLock
	f.timed = call.Args[3] != 0
	return f
}

// recognisePlainWait handles FUTEX_WAIT, which glibc uses for its mutexes, and musl for everything.
func recognisePlainWait(call *proc.Syscall, w *window, library string) futex {
	address, expected := call.Args[0], uint32(call.Args[2])
	isGlibc := strings.HasPrefix(library, "libc.so.") || strings.HasPrefix(library, "libc-") || strings.HasPrefix(library, "libpthread")
	misalignment := int(address % 8)
	const ownFrames = 256
	switch {
	case expected&futexHasWaiters != 0 && isRobustMutex(w):
		return futex{kind: stacks.WaitLock, owner: idInWord}
	case expected&futexHasWaiters != 0 && !isGlibc:
		return recogniseMuslLock(expected, w, uint32(call.Args[1])&futexPrivate)
	case expected == 0 && (isGlibc || offsetInCondition(w, misalignment) != 0): // Conditions wait like this up to glibc 2.31.
		return futex{kind: stacks.WaitCondition, offset: offsetInCondition(w, misalignment)}
	case expected != 2:
		return futex{kind: stacks.WaitOther}
	case mutexOwner(w) != 0:
		return futex{kind: stacks.WaitLock, owner: mutexOwner}
	case w.word(-4) == 3 && w.word(4) == 2: // a barrier of two threads, in its second round
		return futex{kind: stacks.WaitCondition, offset: 4}
	case isGlibc: // It is between two owners, or one of glibc's own locks, such as malloc's.
		return futex{kind: stacks.WaitLock, owner: mutexOwner}
	case isMuslThread(address, w):
		return futex{kind: stacks.WaitJoin, nameless: true, owner: func(w *window) uint32 { return w.word(-8) }}
	case address-call.SP < ownFrames: // In musl, each waiter for a condition sleeps on a word of its own.
		return futex{kind: stacks.WaitCondition, nameless: true}
	case isMutex(w) && w.word(mutexOwnerAt) == 0:
		return futex{kind: stacks.WaitLock, owner: mutexOwner}
	}
	return futex{kind: stacks.WaitOther}
}

// recogniseGlibcWait handles FUTEX_WAIT_BITSET.
func recogniseGlibcWait(call *proc.Syscall, w *window) futex {
	address, expected, timed := call.Args[0], uint32(call.Args[2]), call.Args[3] != 0
	// All of glibc's objects start at a multiple of 8. In an rwlock, the writers' futex follows the readers' one.
	misalignment := int(address % 8)
	rwLockStart := -8 - misalignment
	inCondition := offsetInCondition(w, misalignment)
	// The memory of a sleep that has ended shows its lock released. It is a lock all the same if it is no condition,
	// since the waiter of a semaphore expects 0.
	switch {
	case expected&futexHasWaiters != 0 && misalignment == 0 && isRobustMutex(w):
		return futex{kind: stacks.WaitLock, owner: idInWord}
	case expected == 2 && misalignment == 0 && isMutex(w) && (w.word(mutexUsersAt) > 0 || timed && inCondition == 0):
		return futex{kind: stacks.WaitLock, owner: mutexOwner}
	case (expected == 2 || expected == 3) && hasRWLockShape(w, rwLockStart) && (isRWLock(w, rwLockStart) || inCondition == 0):
		return futex{kind: stacks.WaitLock, offset: uint64(-rwLockStart), owner: rwLockWriter(rwLockStart)}
	}
	return futex{kind: stacks.WaitCondition, offset: inCondition}
}

// isGlibcThread recognises a join, which sleeps on the id in a struct pthread. That follows the two links of the list
// of threads.
func isGlibcThread(call *proc.Syscall, w *window) bool {
	address, id := call.Args[0], uint32(call.Args[2])
	afterLinks := address%8 == 0 && w.pointer(-16) >= lowestPointer && w.pointer(-8) >= lowestPointer
	// In a container a thread can have the id 2, which is also what a mutex's waiter expects.
	return afterLinks && id != 0 && id <= highestThreadID && !isMutex(w) && offsetInCondition(w, 0) == 0
}

// offsetInCondition returns how far into a pthread_cond_t the word lies, or 0 if it is in none, as with a semaphore.
// A condition starts with __wseq, twice the number of waits so far, and __g1_start, the oldest wait that is not over.
// It ends with __wrefs, eight times the number of waiters, and two futexes. glibc 2.41 dropped __g_refs from the
// middle, and distributions have brought that change to older versions.
func offsetInCondition(w *window, misalignment int) uint64 {
	const oldLayout, newLayout = 40, 32
	waiters := w.word(-4-misalignment) / 8
	if waiters == 0 || waiters > highestThreadID {
		return 0
	}
	justAhead := func(waits, first uint64) bool { return waits > 0 && waits >= first && waits-first <= highestThreadID }
	references := w.word(-24) / 2
	switch {
	case references > 0 && references <= waiters && justAhead(w.pointer(-oldLayout-misalignment)/2, w.pointer(-oldLayout+8-misalignment)/2):
		return uint64(oldLayout + misalignment)
	case justAhead(w.pointer(-newLayout-misalignment)/2, w.pointer(-newLayout+8-misalignment)):
		return uint64(newLayout + misalignment)
	}
	return 0
}

func idInWord(w *window) uint32 { return w.word(0) & futexIDMask }

// glibc's pthread_mutex_t starts with its futex. bits/struct_mutex.h has the rest.
const (
	mutexCountAt, mutexOwnerAt, mutexUsersAt, mutexKindAt, mutexListAt = 4, 8, 12, 16, 24

	// mutexOrdinaryKinds are the bits for the type, for sharing and for lock elision.
	mutexOrdinaryKinds = 3 | 128 | 256 | 512
	mutexRecursive     = 1
	mutexRobust        = 16
)

func isMutex(w *window) bool {
	kind := w.word(mutexKindAt)
	counted := kind&3 == mutexRecursive || w.word(mutexCountAt) == 0
	return kind&^mutexOrdinaryKinds == 0 && counted && w.pointer(mutexListAt) == 0 && w.pointer(mutexListAt+8) == 0
}

func isRobustMutex(w *window) bool { return w.word(mutexKindAt)&^mutexOrdinaryKinds == mutexRobust }

func mutexOwner(w *window) uint32 {
	held := w.word(0) == 1 || w.word(0) == 2
	if users := w.word(mutexUsersAt); !held || !isMutex(w) || users == 0 || users > highestThreadID {
		return 0
	}
	return w.word(mutexOwnerAt)
}

// isRWLock says whether a pthread_rwlock_t of glibc that a writer holds or wants starts at an offset. By
// bits/struct_rwlock.h, it has the readers and two flags, the writers, two futexes, two unused words, and the writer's id.
func isRWLock(w *window, start int) bool {
	const wantedByWriter, fewerThanAConditionHas = 2, 8
	word := func(n int) uint32 { return w.word(start + 4*n) }
	plausible := word(0)&wantedByWriter != 0 && hasRWLockShape(w, start)
	return plausible && (word(1) < fewerThanAConditionHas || word(6) != 0 && word(2)&word(3)&1 != 0)
}

// hasRWLockShape checks what is true of an rwlock in any state: its futexes are small, and its unused words are 0.
func hasRWLockShape(w *window, start int) bool {
	return w.word(start+8) <= 3 && w.word(start+12) <= 3 && w.pointer(start+16) == 0
}

func rwLockWriter(start int) func(*window) uint32 {
	return func(w *window) uint32 {
		const heldByWriter, writerAt = 3, 24
		if !isRWLock(w, start) || w.word(start)&heldByWriter != heldByWriter {
			return 0
		}
		return w.word(start + writerAt)
	}
}

// musl's pthread_mutex_t has its type before the futex, and the number of waiters after it.
const (
	muslInherits, muslShared = 8, 128
	muslKinds                = 15
	// muslNormalLocked is the word of a mutex of the default type, which stores no owner: EBUSY, and waiters.
	muslNormalLocked = futexHasWaiters | 16
	muslListAt       = 20
)

func recogniseMuslLock(expected uint32, w *window, private uint32) futex {
	kind := w.word(-4)
	switch {
	case expected == muslNormalLocked && kind&^muslShared == 0:
		return futex{kind: stacks.WaitLock, offset: 4}
	case (expected == futexHasWaiters || expected == ^uint32(0)) && w.word(8) == private:
		return futex{kind: stacks.WaitCondition} // A semaphore stores whether it is private, and an rwlock the opposite.
	case expected != ^uint32(0) && kind&muslKinds != 0 && kind&^(muslKinds|muslShared) == 0:
		return futex{kind: stacks.WaitLock, offset: 4, owner: muslMutexOwner}
	}
	return futex{kind: stacks.WaitLock}
}

// isMuslMutex says whether it is one that stores its owner, and is held. Such a one is in its owner's list of mutexes.
func isMuslMutex(w *window) bool {
	return w.word(-4)&^(muslKinds|muslShared) == 0 && w.pointer(muslListAt) >= lowestPointer && w.pointer(muslListAt+8) >= lowestPointer
}

func muslMutexOwner(w *window) uint32 {
	if !isMuslMutex(w) {
		return 0
	}
	return idInWord(w)
}

// isMuslThread looks for the pointer to itself with which a struct pthread starts. How far that is from the
// word that a join sleeps on depends on the machine and the version.
func isMuslThread(address uint64, w *window) bool {
	for _, distance := range []int{40, 56, 64} {
		if w.pointer(-distance) == address-uint64(distance) {
			return true
		}
	}
	return false
}
