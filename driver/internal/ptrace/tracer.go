// Package ptrace stops threads just long enough to copy their registers and stacks.
package ptrace

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
)

// longestWait bounds a single wait. It is a raw system call, which Go's collector has to wait out.
const longestWait = time.Millisecond

// Tracer stops threads. Many stops may be under way, and each thread is let go
// as soon as it has stopped, so none is held while another is waited for. Use it only within the
// osthread.Run that made it.
type Tracer struct {
	// pending holds the stops that are under way, and the finished ones that Take has not returned yet.
	pending []*Stop
	alarm   alarm
	info    childInfo
	reaped  time.Time
}

// Check says whether this host lets a tracer learn of a stop. If it did not, the first thread that
// was asked to stop would stay stopped.
func Check() error {
	var info childInfo
	_, _, errno := unix.RawSyscall6(unix.SYS_WAITID, unix.P_ALL, 0, uintptr(unsafe.Pointer(&info)), stopsOnly|unix.WNOHANG, 0, 0)
	if errno != 0 && !errors.Is(errno, unix.ECHILD) {
		return fmt.Errorf("waitid cannot wait for threads here (%w); that takes Linux 4.7 or newer", errno)
	}
	return nil
}

// NewTracer returns a tracer for the calling OS thread.
func NewTracer() (*Tracer, error) {
	if err := Check(); err != nil {
		return nil, err
	}
	// Without this, each stop would run Go's SIGCHLD handler on this thread, while the other waits.
	changeSignalFlags(uintptr(unix.SIGCHLD), saNoChildStop, 0)
	a, err := newAlarm()
	return &Tracer{alarm: a}, err
}

// Close frees the timer. Threads that have not stopped yet are let go when the OS thread ends.
func (t *Tracer) Close() { t.alarm.close() }

// Start attaches to a thread and asks it to stop. It sends no signal. The request cannot be
// withdrawn, so from now on Poll or Wait must be called often, until Take has returned the stop.
func (t *Tracer) Start(s *Stop) error {
	t.pending = slices.Grow(t.pending, 1)
	if err := t.seize(s.TID); err != nil {
		return err
	}
	t.pending = append(t.pending, s)
	t.interrupt(s)
	return nil
}

// seize attaches to a thread. The kernel makes it wait, whatever signals come, until an exec in that process is over.
// That exec waits in turn until the threads that it has killed are reaped, those that we trace too. So while a seize
// is slow, another goroutine reaps them.
func (t *Tracer) seize(tid int) error {
	if !t.Expecting() {
		return unix.PtraceSeize(tid)
	}
	var (
		mu     sync.Mutex
		seized bool
	)
	reapUnlessSeized := func() bool {
		mu.Lock()
		defer mu.Unlock()
		if !seized {
			t.reap()
		}
		return !seized
	}
	timer := time.AfterFunc(longestWait, func() {
		for reapUnlessSeized() {
			time.Sleep(longestWait)
		}
	})
	defer timer.Stop()
	err := unix.PtraceSeize(tid)
	mu.Lock()
	defer mu.Unlock()
	seized = true
	return err
}

// Remind asks a running thread again to stop. A request that comes during the thread's exec can get lost.
func (t *Tracer) Remind(s *Stop) {
	if !s.finished && proc.State(s.TID) == 'R' {
		request(unix.PTRACE_INTERRUPT, s.TID, 0)
	}
}

// Busy says whether there are stops that have not been taken.
func (t *Tracer) Busy() bool { return len(t.pending) > 0 }

// Poll serves the threads that have stopped: it copies from each, and lets it go.
func (t *Tracer) Poll() {
	served := t.Busy()
	for served {
		served, _ = t.serve(unix.WNOHANG)
	}
}

// Wait serves a thread that stops before the given time. It may return earlier.
func (t *Tracer) Wait(until time.Time) {
	until = time.Now().Add(min(time.Until(until), longestWait))
	t.alarm.set(max(time.Until(until), 1))
	served, errno := t.serve(0)
	t.alarm.set(0)
	if served {
		t.Poll()
	}
	if errno == unix.ECHILD || time.Since(t.reaped) > longestWait {
		if !t.reap() && errno == unix.ECHILD {
			osthread.Sleep(until)
		}
	}
}

// Expecting says whether a thread may stop at any moment, and would be held until it is served.
func (t *Tracer) Expecting() bool {
	return slices.ContainsFunc(t.pending, func(s *Stop) bool { return !s.finished })
}

// While runs work that may take long, and serves the threads that stop meanwhile.
func (t *Tracer) While(work func()) {
	if !t.Expecting() {
		work()
		return
	}
	var done atomic.Bool
	go func() {
		work()
		done.Store(true)
	}()
	for !done.Load() {
		t.Wait(time.Now().Add(200 * time.Microsecond))
		osthread.Sleep(time.Now().Add(time.Microsecond)) // This lets Go's scheduler in.
	}
}

// Take returns a finished stop, or nil.
func (t *Tracer) Take() *Stop {
	i := slices.IndexFunc(t.pending, (*Stop).Finished)
	if i < 0 {
		return nil
	}
	s := t.pending[i]
	t.pending = slices.Delete(t.pending, i, i+1)
	return s
}

// Release lets go of a thread that is held. Take will not return its stop.
func (t *Tracer) Release(s *Stop) {
	i := slices.Index(t.pending, s)
	if detach(s) {
		t.pending = slices.Delete(t.pending, i, i+1)
	} else { // It was killed, and has to be reaped.
		t.pending[i] = &Stop{TID: s.TID}
	}
}

// reap finishes the stops of threads that ended instead, and says whether there were any. Until its
// tracer has waited for it, such a thread holds up its process's exec, and its parent's wait.
func (t *Tracer) reap() (found bool) {
	t.reaped = time.Now()
	for _, s := range t.pending {
		if s.finished {
			continue
		}
		const exited, killed, dumped = 1, 2, 3
		errno := t.waitExit(s.TID, unix.WNOWAIT)
		ended := errno == 0 && t.info.pid != 0 && (t.info.code == exited || t.info.code == killed || t.info.code == dumped)
		if ended && !ownChild(s.TID) {
			t.waitExit(s.TID, 0)
		}
		if ended || errno == unix.ECHILD {
			s.Gone = true
			s.finished = true
			found = true
		}
	}
	return found
}

func (t *Tracer) waitExit(tid int, flags uintptr) unix.Errno {
	t.info.pid = 0
	flags |= unix.WEXITED | unix.WNOHANG | unix.WCLONE
	_, _, errno := unix.RawSyscall6(unix.SYS_WAITID, unix.P_PID, uintptr(tid), uintptr(unsafe.Pointer(&t.info)), flags, 0, 0)
	return errno
}

// ownChild is true for a command that we started. Reaping that would take its exit status.
func ownChild(tid int) bool {
	status, err := proc.ReadStatus(tid)
	return err == nil && status.TGID == tid && status.Parent == os.Getpid()
}
