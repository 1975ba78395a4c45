package waits

import (
	"strings"

	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// recogniseOldGlibc knows the conditions and rwlocks of glibc before 2.25, as on RHEL 7. bits/pthreadtypes.h has
// their layouts.
func recogniseOldGlibc(call *proc.Syscall, w *window, by caller) (f futex, found bool) {
	misalignment := int(call.Args[0] % 8)
	switch start := -8 - misalignment; {
	case misalignment == 4 && isOldCondition(w):
		return futex{kind: stacks.WaitCondition, offset: 4}, true
	case strings.Contains(by.function, "pthread_rwlock_") && !hasRWLockShape(w, start):
		// Its memory alone could as well be a barrier's or a semaphore's. The readers' futex is at 8, the writers' at 12.
		return futex{kind: stacks.WaitLock, offset: uint64(-start), owner: oldRWLockWriter(start)}, true
	}
	return futex{}, false
}

// isOldCondition checks what follows the futex of a pthread_cond_t: how many waits have begun, how many of those were
// signalled, how many have ended, the waiters' mutex, and twice their number.
func isOldCondition(w *window) bool {
	begun, signalled, ended := w.pointer(4), w.pointer(12), w.pointer(20)
	mutex, waiters := w.pointer(28), w.word(36)/2
	inOrder := begun > 0 && begun >= signalled && signalled >= ended && begun-ended <= highestThreadID
	return inOrder && mutex >= lowestPointer && waiters > 0 && waiters <= highestThreadID
}

func oldRWLockWriter(start int) func(*window) uint32 {
	return func(w *window) uint32 {
		const readersAt, writerAt = 4, 24
		if w.word(start+readersAt) != 0 {
			return 0
		}
		return w.word(start + writerAt)
	}
}
