package osthread

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Sleep waits in the kernel: Go's own timers wake through another thread, of ordinary priority.
// It may return early.
func Sleep(until time.Time) { SleepUnlessReadable(-1, until) }

// SleepUnlessReadable is Sleep, and also ends once a descriptor can be read.
func SleepUnlessReadable(fd int, until time.Time) {
	if left := time.Until(until); left > 0 {
		span := unix.NsecToTimespec(int64(left))
		ppoll(&unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}, &span)
	}
}

// ppoll tells Go's runtime that the call will block. Left to find that out, its monitor thread wakes
// some 16 times a round, which costs more than the round.
//
//go:nosplit
//go:norace
func ppoll(fd *unix.PollFd, span *unix.Timespec) {
	entersyscallblock()
	_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(fd)), 1, uintptr(unsafe.Pointer(span)), 0, 0, 0)
	exitsyscall()
}

// The runtime has promised to keep these two for outside use.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
