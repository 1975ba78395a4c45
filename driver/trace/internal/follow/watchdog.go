package follow

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// watchdog is a kernel timer that kills the follower unless it is reset in time, which lets every thread go on.
// It works even if the follower is stopped or blocked. For one, PTRACE_SEIZE waits for an exec that is under way,
// while that exec waits for the follower to reap the threads which it has seized already.
type watchdog struct {
	timer int32
	limit time.Duration
}

// signalEvent is a struct sigevent. Its zero sigev_notify is SIGEV_SIGNAL.
type signalEvent struct {
	_      uintptr
	signal int32
	_      [56]byte
}

func startWatchdog(limit time.Duration) (watchdog, error) {
	w := watchdog{limit: limit}
	event := signalEvent{signal: int32(unix.SIGKILL)}
	_, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&w.timer)))
	if errno != 0 {
		return w, errno
	}
	w.reset()
	return w, nil
}

func (w watchdog) reset() {
	expiry := unix.ItimerSpec{Value: unix.NsecToTimespec(w.limit.Nanoseconds())}
	_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(w.timer), 0, uintptr(unsafe.Pointer(&expiry)), 0, 0, 0)
}
