package bpf

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// Listener is told of events, in the order in which they happened. What it is given is valid only during the call.
type Listener interface {
	Report(Report)
	Change(Change)
	Wakeup(Wakeup)
	ProcessEvent(ProcessEvent)
}

// Report says that a thread was as it is copied here at all instants after After, and up to Until.
type Report struct {
	*Copy
	After, Until uint64
	// Activity is OnCPU, or else the state in which the thread has left its CPU.
	Activity stacks.Activity
	// ExactFrom is the first instant that the copy is of. Of any earlier ones only the activity is known.
	ExactFrom uint64
	// For a thread off the CPUs, Left is when it left one. Woken is when it became runnable, or 0 if it has not yet.
	Left, Woken uint64
	// File is the one behind the descriptor of the system call that the thread has slept in.
	File proc.File
	// Quota is that of the thread's control group. It is watched from now on.
	Quota Quota
}

// IsAheadOfResume says that a clock has caught the thread just as it got a CPU, and the report of its time off the CPUs
// is still to come.
func (r *Report) IsAheadOfResume() bool { return r.ExactFrom == r.After+1 }

func reportOf(record *samplerReport, c *Copy, quotas *quotas) Report {
	r := Report{
		Copy: c, After: record.After, Until: record.Until, Activity: stacks.OnCPU, ExactFrom: record.ExactFrom,
		Left: record.Left, Woken: record.Woken, File: proc.File{Device: record.File.Device, Mode: record.File.Mode, Inode: record.File.Inode},
	}
	r.Quota = Quota(record.Quota)
	quotas.watch(r.Quota)
	if r.Left != 0 {
		r.Activity = activityOf(record.State)
	}
	if record.Copy.Header.Kind == uint32(samplerRecordKindRECORD_MISSED) {
		r.ExactFrom = r.Until + 1
	}
	return r
}

// activityOf translates the kernel's task state.
func activityOf(state uint32) stacks.Activity {
	const (
		interruptible, uninterruptible, stopped, traced = 0x1, 0x2, 0x4, 0x8
		idle, spinLock, frozen                          = 0x400, 0x1000, 0x8000
	)
	switch {
	case state == 0:
		return stacks.Runnable
	case state&(stopped|traced|frozen) != 0:
		return stacks.Stopped
	case state&(uninterruptible|spinLock) != 0 && state&(interruptible|idle) == 0:
		return stacks.Uninterruptible
	}
	return stacks.Sleeping
}

// ChangeKind says what has happened to a thread.
type ChangeKind uint32

// The kinds of change.
const (
	Started = ChangeKind(samplerRecordKindRECORD_STARTED)
	// Renamed comes only for a thread that is off the CPUs, and still has its old name.
	Renamed = ChangeKind(samplerRecordKindRECORD_RENAMED)
	Exited  = ChangeKind(samplerRecordKindRECORD_EXITED)
	// Moved says that a process has gone into the control group whose id is Group, in the Hierarchy.
	Moved = ChangeKind(samplerRecordKindRECORD_MOVED)
	// Throttled is of no thread. It says that the Quota in Group was used up at the Instant.
	Throttled = ChangeKind(samplerRecordKindRECORD_THROTTLED)
)

// Change is the start, the renaming or the end of a thread.
type Change struct {
	Kind ChangeKind
	// Identity has only its Task for Renamed and Exited.
	Identity
	Time uint64
	// Instant is the last one before the thread's start, or the last one of its life. It is 0 if that is not known.
	Instant   uint64
	Group     uint64
	Hierarchy int
}

// Wakeup is the end of a sleep that has covered an instant.
type Wakeup struct {
	Task Task
	Time uint64
	// Current is the thread that was on the CPU. It has done the waking unless Interrupted is set.
	Current     Identity
	Interrupted bool
	// Age is how long Current has existed. Call is its system call, or -1, and Arguments are the second and third of that.
	Age       time.Duration
	Call      int64
	Arguments [2]uint32
	// Handed is when a thread of Current's own process last woke it through a futex, or 0.
	Handed uint64
}

// reader is the state of Drain.
type reader struct {
	ring   *ringbuf.Reader
	record ringbuf.Record
	copies Copies
	quotas quotas
	// pending holds the process events that were read and not yet told, in order. All up to readUntil have been read.
	pending   []ProcessEvent
	readUntil uint64
}

// Drain tells the listener of all that has happened up to now.
func (p *Probes) Drain(listener Listener) {
	r := &p.reader
	atomic.StoreUint32(&p.shared.Alerted, 0)
	now := p.Now()
	// The times keep a busy host from making this endless.
	for reached := uint64(0); reached <= now && r.ring.AvailableBytes() > 0; {
		if r.ring.ReadInto(&r.record) != nil || r.copies.AddChunk(r.record.RawSample) {
			continue
		}
		reached = view[samplerHeader](r.record.RawSample).Time
		p.tellProcessEvents(listener, reached)
		r.tell(listener, r.record.RawSample)
	}
	p.tellProcessEvents(listener, now)
}

// tellProcessEvents keeps the code of each process in step with its copies, even if it lives for a millisecond.
func (p *Probes) tellProcessEvents(listener Listener, until uint64) {
	r := &p.reader
	if until > r.readUntil {
		r.readUntil = p.Now()
		for _, c := range p.cpus {
			if c != nil {
				r.pending = c.events.appendTo(r.pending)
			}
		}
		slices.SortStableFunc(r.pending, func(a, b ProcessEvent) int { return cmp.Compare(a.Time, b.Time) })
	}
	for len(r.pending) > 0 && r.pending[0].Time <= until {
		listener.ProcessEvent(r.pending[0])
		r.pending = r.pending[1:]
	}
}

func (r *reader) tell(listener Listener, record []byte) {
	header := view[samplerHeader](record)
	switch samplerRecordKind(header.Kind) {
	case samplerRecordKindRECORD_ON_CPU, samplerRecordKindRECORD_RESUMED, samplerRecordKindRECORD_MISSED:
		listener.Report(reportOf(view[samplerReport](record), r.copies.Finish(record), &r.quotas))
	case samplerRecordKindRECORD_WAKEUP:
		w := view[samplerWakeup](record)
		listener.Wakeup(Wakeup{
			Task: Task(w.Task), Time: header.Time, Current: identityOf(&w.Waker), Interrupted: w.Interrupted != 0,
			Age: time.Duration(header.Time - w.WakerStarted), Call: int64(w.Call), Arguments: w.Arguments, Handed: w.WakerHanded,
		})
	default:
		c := view[samplerChange](record)
		listener.Change(Change{
			Kind: ChangeKind(header.Kind), Identity: identityOf(&c.Who), Time: header.Time, Instant: c.Reported,
			Group: c.Group, Hierarchy: int(c.Hierarchy),
		})
	}
}

func (p *Probes) openPoller() (err error) {
	if p.poller, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return Explain("create an epoll descriptor", err)
	}
	p.onClose(func() error { return unix.Close(p.poller) })
	if p.alarm, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return Explain("create an eventfd", err)
	}
	p.onClose(func() error { return unix.Close(p.alarm) })
	return cmp.Or(p.poll(p.alarm), p.poll(p.loaded.Maps[samplerMapRing].FD()))
}

// poll has Wait end whenever the kernel wakes the readers of a descriptor, rather than whenever it has data.
func (p *Probes) poll(fd int) error {
	if err := unix.EpollCtl(p.poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}); err != nil {
		return Explain("poll a buffer", err)
	}
	return nil
}

// Wait waits until a time. It ends early if a buffer is filling up, if an admitted process has ended, or at Interrupt.
func (p *Probes) Wait(until time.Time) {
	osthread.SleepUnlessReadable(p.poller, until)
	var ready [16]unix.EpollEvent
	_, _ = unix.EpollWait(p.poller, ready[:], 0)
}

// Interrupt ends the present or the next Wait. Any goroutine may call it.
func (p *Probes) Interrupt() { _, _ = unix.Write(p.alarm, []byte{1, 0, 0, 0, 0, 0, 0, 0}) }
