package follow

import (
	"encoding/binary"
	"errors"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
)

// tracer is the ptrace state of the follower.
type tracer struct {
	report func(Event)
	// threads holds every traced thread. It is true for the main thread of a process.
	threads map[int]bool
	// waiting holds the threads whose event has not been released, each with the way to resume it. That is
	// nil for a child that has not reached its first stop yet.
	waiting map[int]func()
	// early holds the new threads that have stopped before their parent's event.
	early map[int]*earlyStop
	// heldSince says when each thread of waiting and early was stopped. It lacks a command that has not begun.
	heldSince map[int]time.Time
}

type earlyStop struct {
	resume func()
	checks int
}

func newTracer(report func(Event)) *tracer {
	return &tracer{
		report: report, threads: map[int]bool{}, waiting: map[int]func(){},
		early: map[int]*earlyStop{}, heldSince: map[int]time.Time{},
	}
}

// ptrace ignores errors, which mean that the thread has been killed. Its exit is reported next.
func ptrace(request, tid int, data uintptr) {
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), 0, data, 0, 0)
}

func (t *tracer) attach(target Target) error {
	if err := t.seize(target.PID); err != nil {
		return proc.Explain(target.PID, err)
	}
	if target.Launched {
		t.waiting[target.PID] = func() { _ = unix.Kill(target.PID, unix.SIGCONT) }
		t.report(Event{Kind: Launched, ID: target.PID})
		return nil
	}
	for found := []int{target.PID}; len(found) > 0; found = found[1:] {
		pid := found[0]
		t.report(Event{Kind: Attached, ID: pid})
		for _, child := range proc.AllChildren(pid) {
			// That fails for a child that has been forked since, which has an event of its own.
			if target.Children && child != unix.Getppid() && t.seize(child) == nil {
				found = append(found, child)
			}
		}
	}
	t.report(Event{Kind: Ready})
	return nil
}

// seize traces all threads of a process. It stops none.
func (t *tracer) seize(pid int) error {
	const options = unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEEXEC
	var failure error = unix.ESRCH
	for more := true; more; { // A thread that is not traced yet can start another.
		more = false
		for _, tid := range proc.ThreadIDs(pid) {
			if _, traced := t.threads[tid]; traced {
				continue
			}
			_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(tid), 0, options, 0, 0)
			if errno == 0 {
				t.threads[tid] = tid == pid
				more = true
				failure = nil
			} else if failure != nil {
				failure = errno
			}
		}
	}
	return failure
}

// childInfo is the siginfo_t that waitid fills in.
type childInfo struct {
	_, _, code, _  int32
	tid, _, status int32
	_              [100]byte
}

// Values of si_code.
const (
	trapped    = 4
	fromKernel = 0x80
)

func wait(kind, id, flags int) (info childInfo, ok bool) {
	for {
		err := unix.Waitid(kind, id, (*unix.Siginfo)(unsafe.Pointer(&info)), flags|unix.WALL|unix.WNOHANG, nil)
		if !errors.Is(err, unix.EINTR) {
			return info, err == nil && info.tid != 0
		}
	}
}

// handleStops deals with the threads that have stopped or exited, and says whether it got to them all. A flood
// of signals must not keep the follower from its other work.
func (t *tracer) handleStops() (done bool) {
	const maxStops = 256
	for range maxStops {
		// If the follower dies after it has reaped the stop for a signal, that signal is lost. So it only looks.
		info, ok := wait(unix.P_ALL, 0, unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT)
		if !ok {
			return true
		}
		tid := int(info.tid)
		signal := unix.Signal(info.status & 0xff)
		event := int(info.status >> 8)
		switch {
		case info.code != trapped:
			wait(unix.P_PID, tid, unix.WEXITED) // This hands it on to its real parent.
			t.exited(tid)
		case event != 0:
			wait(unix.P_PID, tid, unix.WSTOPPED)
			t.handleEvent(tid, event, signal)
		case isHoldSignal(tid, signal):
			wait(unix.P_PID, tid, unix.WSTOPPED)
			t.hold(heldEvent(tid))
		default:
			ptrace(unix.PTRACE_CONT, tid, uintptr(signal))
		}
	}
	return false
}

func isHoldSignal(tid int, signal unix.Signal) bool {
	if signal != unix.SIGCHLD && signal != unix.SIGSTOP {
		return false
	}
	var info unix.Siginfo
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETSIGINFO, uintptr(tid), 0, uintptr(unsafe.Pointer(&info)), 0, 0)
	return errno == 0 && info.Code == fromKernel
}

func heldEvent(tid int) Event {
	const floatRegisters = 2 // NT_PRFPREG
	var registers [512]byte
	vector := unix.Iovec{Base: &registers[0]}
	vector.SetLen(len(registers))
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGSET, uintptr(tid), floatRegisters, uintptr(unsafe.Pointer(&vector)), 0, 0)
	var context arch.Context
	arch.Host.ReadContext(tid, &context)
	return Event{Kind: Held, ID: tid, SP: context[arch.Host.StackWord], Float: binary.LittleEndian.Uint64(registers[arch.Calls.FloatResultOffset:])}
}

func (t *tracer) handleEvent(tid, event int, signal unix.Signal) {
	if event == unix.PTRACE_EVENT_STOP {
		t.stopped(tid, signal)
		return
	}
	other, err := unix.PtraceGetEventMsg(tid)
	switch {
	case err != nil: // It has been killed.
	case event == unix.PTRACE_EVENT_EXEC:
		delete(t.threads, int(other)) // The thread that ran exec has taken the id of the main thread.
		delete(t.heldSince, int(other))
		t.threads[tid] = true
		t.hold(Event{Kind: Execed, ID: tid})
	default:
		t.born(int(other), tid, event == unix.PTRACE_EVENT_VFORK)
		ptrace(unix.PTRACE_CONT, tid, 0)
	}
}

// stopped handles the first stop of a new thread, and job control.
func (t *tracer) stopped(tid int, signal unix.Signal) {
	request := unix.PTRACE_LISTEN // This leaves it stopped until a SIGCONT.
	if signal == unix.SIGTRAP {
		request = unix.PTRACE_CONT
	}
	resume := func() { ptrace(request, tid, 0) }
	_, known := t.threads[tid]
	switch earlier, waits := t.waiting[tid]; {
	case !known:
		t.early[tid] = &earlyStop{resume: resume}
		t.heldSince[tid] = time.Now()
	case waits && earlier == nil:
		t.waiting[tid] = resume
	default:
		resume()
	}
}

// born takes up a new thread or process. creator is 0 if it is not known.
func (t *tracer) born(tid, creator int, sharesMemory bool) {
	status, err := proc.ReadStatus(tid)
	if err != nil { // It has been killed, and its exit has been handled.
		return
	}
	t.threads[tid] = status.TGID == tid
	t.waiting[tid] = nil
	if early := t.early[tid]; early != nil {
		t.waiting[tid] = early.resume
		delete(t.early, tid)
	} else {
		t.heldSince[tid] = time.Now()
	}
	if !t.threads[tid] {
		t.release(tid)
		return
	}
	parent, _ := proc.ReadStatus(creator)
	t.report(Event{Kind: Forked, ID: tid, Parent: parent.TGID, SharesMemory: sharesMemory})
}

// adoptOrphans takes up the children whose parent was killed before it could report them.
func (t *tracer) adoptOrphans() {
	for tid, early := range t.early {
		if early.checks++; early.checks > patience {
			t.born(tid, 0, false)
		}
	}
}

func (t *tracer) hold(e Event) {
	t.waiting[e.ID] = func() { ptrace(unix.PTRACE_CONT, e.ID, 0) }
	t.heldSince[e.ID] = time.Now()
	t.report(e)
}

func (t *tracer) heldLongerThan(limit time.Duration) (tid int, found bool) {
	for tid, since := range t.heldSince {
		if time.Since(since) > limit {
			return tid, true
		}
	}
	return 0, false
}

func (t *tracer) restartHoldTimes() {
	for tid := range t.heldSince {
		t.heldSince[tid] = time.Now()
	}
}

func (t *tracer) release(tid int) {
	resume := t.waiting[tid]
	delete(t.waiting, tid)
	delete(t.heldSince, tid)
	if resume != nil {
		resume()
	}
}

// exited forgets a thread. The exit of a main thread is reported only after all others.
func (t *tracer) exited(tid int) {
	kind := ThreadExited
	if t.threads[tid] {
		kind = Exited
	}
	delete(t.threads, tid)
	delete(t.waiting, tid)
	delete(t.early, tid)
	delete(t.heldSince, tid)
	t.report(Event{Kind: kind, ID: tid})
}
