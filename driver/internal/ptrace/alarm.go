package ptrace

import (
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// alarmSignal is a real-time signal, which Go's handler ignores unless it is asked for.
const alarmSignal = 62

const (
	saNoChildStop = 0x1
	saRestart     = 0x10000000
	setSize       = 8
)

// changeSignalFlags sets and clears flags of the handler that Go has installed for a signal.
func changeSignalFlags(signal uintptr, on, off uint64) {
	var action struct{ handler, flags, restorer, mask uint64 }
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, 0, uintptr(unsafe.Pointer(&action)), setSize, 0, 0)
	action.flags = action.flags&^off | on
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&action)), 0, setSize, 0, 0)
}

// alarm breaks into the calling thread's waitid, which has no timeout of its own.
type alarm struct{ id int32 }

func newAlarm() (alarm, error) {
	// Go installs its handlers with SA_RESTART, under which waitid would go on waiting.
	changeSignalFlags(alarmSignal, 0, saRestart)
	signals := uint64(1) << (alarmSignal - 1)
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_UNBLOCK, uintptr(unsafe.Pointer(&signals)), 0, setSize, 0, 0)

	const sigevThreadID = 4
	event := struct {
		value               uint64
		signal, notify, tid int32
		_                   [44]byte
	}{signal: alarmSignal, notify: sigevThreadID, tid: int32(unix.Gettid())}
	var a alarm
	if _, _, errno := unix.RawSyscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&a.id))); errno != 0 {
		return a, fmt.Errorf("create a timer: %w", errno)
	}
	return a, nil
}

// set makes the timer fire after the delay, and then repeatedly, in case it fired before the wait began.
// A delay of 0 turns it off.
func (a alarm) set(delay time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(delay)), Interval: unix.NsecToTimespec(int64(200 * time.Microsecond))}
	_, _, _ = unix.RawSyscall6(unix.SYS_TIMER_SETTIME, uintptr(a.id), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
}

func (a alarm) close() { _, _, _ = unix.RawSyscall(unix.SYS_TIMER_DELETE, uintptr(a.id), 0, 0) }
