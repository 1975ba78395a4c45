package ptrace

// This file is all that runs while a thread is stopped. Its functions are nosplit and make raw
// system calls, so they allocate nothing, and neither Go's scheduler nor its collector can come
// between a stop and its detach. Only a stop's own Inspect is ordinary code.

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
)

// spinTime is how long a thread that is on a CPU may take to stop, in nanoseconds.
const spinTime = 60_000

// warmUpSize is how much of a stack is read just to warm the caches.
const warmUpSize = 8 << 10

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
	// After a sleep our caches are cold, so reading the stack once beforehand shortens the pause. It also gives
	// the thread time to fall asleep, so it is left out in a sandbox, where stopping a sleeper is dangerous.
	if s.Spin && s.Buffer.Top != 0 && !s.Sandboxed {
		size := min(len(s.Buffer.Stack), warmUpSize)
		s.Buffer.Source.Read(s.Buffer.Top-uint64(size), s.Buffer.Stack[:size])
		_, _ = t.serve(unix.WNOHANG)
		if s.finished { // It has stopped for a signal.
			return
		}
	}
	began := now()
	request(unix.PTRACE_INTERRUPT, s.TID, 0) // If it is dying, it is reaped later.
	for s.Spin && !s.finished && now()-began < spinTime {
		s.began = began
		_, _ = t.serve(unix.WNOHANG)
	}
	s.Prompt = s.finished
	if !s.finished {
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
	// Our interrupt and a group stop have a ptrace event in their status, and a group stop resumes by itself
	// after the detach. Any other stop is for a signal, which the thread must still get.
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
	return request(unix.PTRACE_DETACH, tid, signal), 0 // An exec has changed its id.
}

//go:nosplit
//go:norace
func (t *Tracer) copyFrom(s *Stop) bool {
	if s.began == 0 {
		s.began = now()
	}
	if !arch.Host.ReadContext(s.TID, &s.Context) {
		return false // It was killed, and is reaped later.
	}
	s.avoidRestartSyscall()
	s.Buffer.Fill(s.Context[arch.Host.StackWord])
	if s.Inspect != nil {
		s.Inspect(s)
	}
	// The stop of a held thread must be reaped, or waitid would report it again and again. That would
	// also take the signal that it stopped for, so a thread that has one is not held.
	s.Hold = s.Hold && s.signal == 0
	if s.Hold {
		_, _, _ = syscall.RawSyscall6(unix.SYS_WAITID, unix.P_PID, uintptr(s.TID), uintptr(unsafe.Pointer(&t.info)), stopsOnly&^unix.WNOWAIT|unix.WNOHANG, 0, 0)
	}
	s.finished = s.Hold || detach(s)
	return s.finished
}

// avoidRestartSyscall keeps a sandboxed thread from calling restart_syscall, which the kernel has it do after a
// stop in a timed sleep, and which its filter may punish with death. The thread repeats its own call
// instead. This is the one place where pmprof changes a register.
//
//go:nosplit
//go:norace
func (s *Stop) avoidRestartSyscall() {
	if arch.Host.Repeat == nil || !arch.Host.WillRestart(&s.Context) {
		return
	}
	if !s.Sandboxed {
		// A filter can be installed at any time. Reading status is slow, but the thread was about to sleep anyway.
		s.Sandboxed = maybeSandboxed(s.TID)
	}
	if s.Sandboxed {
		arch.Host.Repeat(s.TID)
	}
}

// maybeSandboxed has a large frame, which must not become that of its nosplit caller.
//
//go:noinline
func maybeSandboxed(tid int) bool {
	status, err := proc.ReadStatus(tid)
	return err != nil || status.Sandboxed
}

//go:nosplit
//go:norace
func detach(s *Stop) bool {
	ok := request(unix.PTRACE_DETACH, s.TID, s.signal)
	s.Pause = time.Duration(now() - s.began)
	return ok
}

//go:nosplit
func request(kind uintptr, tid int, data uintptr) bool {
	_, _, errno := syscall.RawSyscall6(unix.SYS_PTRACE, kind, uintptr(tid), 0, data, 0, 0)
	return errno == 0
}

//go:nosplit
//go:norace
func now() int64 {
	var t unix.Timespec
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&t)), 0, 0, 0, 0)
	return t.Sec*1e9 + t.Nsec
}
