package ptrace

// This file is all that runs while a thread is stopped. Its functions are nosplit and make raw
// system calls, so they allocate nothing, and neither Go's scheduler nor its collector can come
// between a stop and its detach.

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// spinTime is how long a thread that is on a CPU may take to stop, in nanoseconds.
const spinTime = 60_000

// rehearsalSize is how much of a stack is read just to warm the caches.
const rehearsalSize = 8 << 10

// childInfo is the siginfo_t that waitid fills.
type childInfo struct {
	signal, errno, code, _ int32
	pid, uid, status       int32
	_                      [100]byte
}

// stopsOnly makes waitid report stops of this thread's tracees, and no child of ours. WNOWAIT leaves
// the stop unreaped: if we are killed, the kernel then still delivers the signal that caused it.
const stopsOnly = unix.WSTOPPED | unix.WNOWAIT | unix.WCLONE | unix.WNOTHREAD

// interrupt asks a seized thread to stop, and serves it if it does so at once.
//
//go:nosplit
//go:norace
func (t *Tracer) interrupt(s *Stop) {
	if s.Spin && s.Top != 0 {
		// After a sleep the caches are cold. A rehearsal costs us time, and saves the thread some.
		size := min(len(s.Stack), rehearsalSize)
		readMemory(s.TID, s.Top-uint64(size), s.Stack[:size])
		if _, _ = t.serve(unix.WNOHANG); s.finished { // it has stopped for a signal
			return
		}
	}
	began := now()
	call(unix.PTRACE_INTERRUPT, s.TID, 0) // if it is dying, it is reaped later
	for s.Spin && !s.finished && now()-began < spinTime {
		s.began = began
		_, _ = t.serve(unix.WNOHANG)
	}
	if s.Prompt = s.finished; !s.finished {
		s.began = 0
	}
}

// serve takes one stopped thread, copies from it and lets it go.
//
//go:nosplit
//go:norace
func (t *Tracer) serve(flags uintptr) (served bool, errno syscall.Errno) {
	t.info.pid = 0
	_, _, errno = syscall.RawSyscall6(unix.SYS_WAITID, unix.P_ALL, 0, uintptr(unsafe.Pointer(&t.info)), stopsOnly|flags, 0, 0)
	tid := int(t.info.pid)
	if errno != 0 || tid == 0 {
		return false, errno
	}
	// Our interrupt and a group stop carry an event; after the detach a group stop goes on by
	// itself. Any other stop is a signal on its way to the thread.
	var signal uintptr
	if t.info.status>>8 == 0 {
		signal = uintptr(t.info.status)
	}
	for _, s := range t.pending {
		if s.TID == tid && !s.finished {
			s.signal = signal
			return t.copyFrom(s), 0
		}
	}
	return call(unix.PTRACE_DETACH, tid, signal), 0 // exec has changed its id
}

//go:nosplit
//go:norace
func (t *Tracer) copyFrom(s *Stop) bool {
	if s.began == 0 {
		s.began = now()
	}
	if _, _, errno := syscall.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGS, uintptr(s.TID), 0, uintptr(unsafe.Pointer(&s.registers)), 0, 0); errno != 0 {
		return false // it was killed, and is reaped later
	}
	s.Copied = s.Copy(s.TID, s.registers.rsp)
	if s.Hold {
		// Else waitid would report it again and again. It is taken with its signal, if any, which
		// is why a thread that has one is not held.
		if s.Hold = s.signal == 0; s.Hold {
			_, _, _ = syscall.RawSyscall6(unix.SYS_WAITID, unix.P_PID, uintptr(s.TID), uintptr(unsafe.Pointer(&t.info)), stopsOnly&^unix.WNOWAIT|unix.WNOHANG, 0, 0)
		}
	}
	s.finished = s.Hold || detach(s)
	return s.finished
}

//go:nosplit
//go:norace
func detach(s *Stop) bool {
	ok := call(unix.PTRACE_DETACH, s.TID, s.signal)
	s.Pause = time.Duration(now() - s.began)
	return ok
}

//go:nosplit
func call(request uintptr, tid int, data uintptr) bool {
	_, _, errno := syscall.RawSyscall6(unix.SYS_PTRACE, request, uintptr(tid), 0, data, 0, 0)
	return errno == 0
}

//go:nosplit
//go:norace
func readMemory(tid int, address uint64, into []byte) int {
	local := struct {
		base *byte
		size int
	}{unsafe.SliceData(into), len(into)}
	remote := [2]uint64{address, uint64(len(into))}
	n, _, errno := syscall.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(tid), uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

//go:nosplit
//go:norace
func now() int64 {
	var t unix.Timespec
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&t)), 0, 0, 0, 0)
	return t.Sec*1e9 + t.Nsec
}
