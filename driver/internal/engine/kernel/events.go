package kernel

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/bpf"
	"pmprof/stacks"
)

// listener takes the events of the probes.
type listener struct{ *Engine }

// Report turns a copy into a span.
func (e listener) Report(r bpf.Report) {
	t := e.threadOf(&r.Identity, r.After)
	if t == nil {
		return
	}
	e.activate(t)
	t.rename(&r.Identity)
	switch s := t.open; {
	case s == nil, r.Until <= s.after, r.IsAheadOfResume():
	case s.left != r.Left: // The report of that sleep's end was lost, and with it the time of that.
		t.close(e.lastRound)
	default:
		s.wake(r.Woken)
		if s.sleep != nil {
			s.sleep.Noted = noted(&r, t.timedOut)
		}
		if !s.provisional {
			t.close(r.Until)
			return
		}
		t.close(e.lastRound)
	}
	if r.ExactFrom > r.After+1 {
		t.add(&span{after: r.After, until: min(r.ExactFrom-1, r.Until), reading: lost(), activity: r.Activity, names: t.names})
		r.After = r.ExactFrom - 1
	}
	if r.After < r.Until {
		t.add(e.spanOfCopy(t, &r))
	}
}

// Change follows the start, the renaming or the end of a thread.
func (e listener) Change(c bpf.Change) {
	t := e.threads[c.Task]
	switch {
	case c.Kind == bpf.Moved:
		e.followMove(&c)
	case c.Kind == bpf.Throttled:
		e.groups.noteThrottled(bpf.Quota(c.Group), c.Instant)
	case c.Kind == bpf.Started:
		if t != nil && c.Instant != 0 && t.tid != c.TID { // The end of the task's last thread was lost.
			e.end(t, max(t.reported, e.lastRound))
		}
		e.threadOf(&c.Identity, cmp.Or(c.Instant, c.Time))
	case t == nil:
	case c.Kind == bpf.Exited:
		e.end(t, c.Instant)
	case t.open != nil:
		t.open.provisional = true
		e.activate(t)
	}
}

// wakeup is the end of a thread's sleep, which the next round will tell of.
type wakeup struct {
	thread *thread
	time   uint64
	stacks.Wakeup
}

// Wakeup notes the end of a sleep.
func (e listener) Wakeup(w bpf.Wakeup) {
	t := e.threads[w.Task]
	if t == nil {
		return
	}
	t.timedOut = w.Interrupted || w.Call != unix.SYS_FUTEX
	if t.open != nil && t.open.woken == 0 && t.open.left < w.Time {
		t.open.wake(w.Time)
		e.activate(t)
	}
	e.wakeups = append(e.wakeups, wakeup{t, w.Time, e.describeWakeup(&w)})
}

// ProcessEvent follows a fork, an exec or new code.
func (e listener) ProcessEvent(event bpf.ProcessEvent) { e.followProcess(&event) }

// sendingCalls are the system calls in which the kernel may deliver a packet on the loopback network.
var sendingCalls = []int64{unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG, unix.SYS_SENDFILE}

// describeWakeup names no kernel thread, since those do the work of timers and devices.
func (e *Engine) describeWakeup(w *bpf.Wakeup) (described stacks.Wakeup) {
	who := &w.Current
	if who.IsKernelThread() || who.TID == 0 || w.Interrupted && !slices.Contains(sendingCalls, w.Call) {
		return described
	}
	const maxWakers = 1 << 12
	identity := stacks.Thread{PID: who.PID, TID: who.TID, Name: who.Name, Process: who.ProcessName}
	current := e.wakers.Load(identity, func(t stacks.Thread) *stacks.Thread { return &t }, maxWakers)
	if w.Interrupted {
		return stacks.Wakeup{Bystander: current}
	}
	described = stacks.Wakeup{Waker: current, WakerAge: w.Age}
	if w.Handed != 0 {
		described.WakerAwake = time.Duration(w.Time - w.Handed)
	}
	switch w.Call {
	case unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_PIDFD_SEND_SIGNAL:
		described.Signal = int(w.Arguments[0])
	case unix.SYS_TGKILL, unix.SYS_RT_TGSIGQUEUEINFO:
		described.Signal = int(w.Arguments[1])
	}
	return described
}
