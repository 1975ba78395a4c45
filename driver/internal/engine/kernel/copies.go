package kernel

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// A copy takes about fixedCost from its thread, and costPerKiB more for the stack.
const (
	fixedCost  = 17 * time.Microsecond
	costPerKiB = 150 * time.Nanosecond
)

// spanOfCopy reads a copy that a thread has made of itself.
func (e *Engine) spanOfCopy(t *thread, r *bpf.Report) *span {
	p := t.process
	if len(r.CommandLine) > 0 && !bytes.Equal(r.CommandLine, p.commandLine) {
		p.commandLine = slices.Clone(r.CommandLine)
		p.title = proc.TitleOf(r.CommandLine)
	}
	t.title = p.title
	s := newSpan(t, r)
	if s.sleep != nil {
		s.sleep.Noted = noted(r, t.timedOut)
	}
	result := rounds.Result{Addresses: e.withoutWalk(p, r)}
	switch {
	case result.Addresses != nil:
	case r.Dropped || !p.knowsCodeAt(r.Time):
		result.Addresses = walk.Lost
		e.learning = e.learning || !t.passedOver
	default:
		outcome := e.step.Read(&t.copies, r.ForWalk())
		// The programs copy no more of a stack than MaxStack, however much is asked for.
		e.learning = e.learning || outcome.ShortPlan || outcome.ShortStack && t.copies.Extent.Window() <= 2*bpf.MaxStack
		result = e.finish(t, r, outcome, false)
		e.weigh(t, r.Copy)
	}
	result.Kernel = slices.Clone(r.Kernel)
	result.KernelOffCPU = r.Activity != stacks.OnCPU
	s.reading = rounds.Finished(result)
	return s
}

func newSpan(t *thread, r *bpf.Report) *span {
	s := &span{after: r.After, until: r.Until, activity: r.Activity, left: r.Left, woken: r.Woken, quota: r.Quota, names: t.names}
	// A kernel thread makes no system calls, and 32-bit code has other numbers for them.
	if r.Activity.State() == stacks.Waiting && !r.IsKernelThread() && !arch.Host.Is32Bit(&r.Context) {
		s.sleep = &proc.Sleep{Syscall: r.Syscall(), Ended: r.Woken != 0}
	}
	return s
}

// noted returns what the programs have copied of the system call that a thread has slept in.
func noted(r *bpf.Report, timedOut bool) *proc.Noted {
	if r.Dropped {
		return nil
	}
	n := &proc.Noted{File: r.File, Path: string(r.Path), TimedOut: timedOut}
	start := r.Syscall().Args[0] - proc.NotedBefore
	for _, region := range r.Argument {
		if offset := region.Address - start; offset < uint64(len(n.Memory)) {
			copy(n.Memory[offset:], region.Data)
		}
	}
	return n
}

// weigh books the cost of a copy that has just been walked, and notices if much of it was not the thread's stack.
func (e *Engine) weigh(t *thread, c *bpf.Copy) {
	const mostSurplus = 128 << 10
	size := 0
	for _, region := range c.Stack {
		size += len(region.Data)
	}
	if walker := &e.step.Walker; walker.End == unwind.Complete && walker.Moves == 0 {
		registers := c.Context.Registers()
		if needed := int(walker.Top - registers.SP()); size > needed+mostSurplus && !t.wanders {
			t.wanders = true
			size = needed
		}
	}
	t.cost += fixedCost + time.Duration(size>>10)*costPerKiB
}

// readOffCPU reads the threads that have been off the CPUs from an instant on, and have no span for it. It says whether
// some thread is to be heard of through the ring instead.
func (e *Engine) readOffCPU(instant uint64) (moved bool) {
	for _, t := range e.active {
		if t.removed || t.covers(instant) && (t.open == nil || !t.open.provisional) {
			continue
		}
		r, alive := e.probes.Inspect(t.task)
		if !alive || r.Left == 0 || r.After >= instant || !e.readThread(t, &r) {
			moved = true
		}
	}
	return moved
}

// readThread gives a thread that is off the CPUs a span without end. It returns false if the thread has run meanwhile.
func (e *Engine) readThread(t *thread, r *bpf.Report) bool {
	if t.open != nil && t.open.left != r.Left {
		return false
	}
	p := t.process
	t.rename(&r.Identity)
	t.title = e.titleNow(p)
	r.After = max(r.After, e.lastRound)
	r.Until = forever
	s := newSpan(t, r)
	task, left := t.task, r.Left
	unmoved := func() bool { return e.probes.StillOff(task, left) }
	kernelFrames := proc.KernelStack(t.tid)

	result := rounds.Result{Addresses: e.withoutWalk(p, r)}
	if result.Addresses == nil {
		c := r.ForWalk()
		at := read.OffCPU{Registers: c.Registers, ThreadPointer: c.ThreadPointer, Probed: c.Probed, Unmoved: unmoved, Exact: !p.doubted}
		p.Code.TID = t.tid
		outcome, whole := e.step.ReadOffCPU(&t.copies, at)
		if !whole {
			return false
		}
		result = e.finish(t, r, outcome, true)
		s.provisional = outcome.Volatile || result.Named != nil
	} else if !unmoved() {
		return false
	}
	if result.Named == nil {
		result.KernelNamed = kernelFrames
	}
	s.reading = rounds.Finished(result)
	if t.open != nil {
		s.sleep = t.open.sleep
		t.close(r.After)
	} else if s.sleep != nil {
		s.sleep.Lasts = unmoved
	}
	t.add(s)
	return true
}

// titleNow reads the title from /proc. A process with several threads is read only once in a batch.
func (e *Engine) titleNow(p *process) string {
	if p.living == 1 || p.titleRead != e.last {
		p.titleRead = e.last
		p.commandLine = nil
		p.title = p.Title()
	}
	return p.title
}

// withoutWalk returns the stack of a thread that has none for the walk, or nil.
func (e *Engine) withoutWalk(p *process, r *bpf.Report) *walk.Addresses {
	switch {
	case r.IsKernelThread():
		return walk.KernelThread
	case r.IsIOWorker():
		return walk.IOWorker
	case arch.Host.Is32Bit(&r.Context):
		e.Meter.Note("process %d runs 32-bit code, whose stacks only the gdb engine reads", p.PID)
		return walk.Is32Bit
	}
	return nil
}

// finish explains a walk that has not reached the root. Unlike a stop, the kernel also shows a thread at the times
// when it has no stack: after it has given up its memory in order to exit, or to run another program.
func (e *Engine) finish(t *thread, r *bpf.Report, outcome read.Outcome, asleep bool) rounds.Result {
	end := e.step.Walker.End
	if end == unwind.Complete {
		return outcome.Result
	}
	switch call := r.Syscall().Call; {
	case r.IsExiting():
		return rounds.Result{Addresses: walk.Exiting}
	case call == unix.SYS_EXECVE || call == unix.SYS_EXECVEAT:
		return rounds.Result{Addresses: walk.Exec}
	case proc.Locked(t.process.PID):
		return e.roster.LockedResult(t.process.PID, t.tid, asleep)
	case len(t.process.Code.Mappings()) == 0 && errors.Is(proc.CheckPermission(t.tid), fs.ErrPermission):
		e.Meter.Note("process %d has no stacks: %v", t.process.PID, proc.CheckPermission(t.tid))
		return rounds.Result{Addresses: walk.Denied}
	case end == unwind.LacksCode: // No event tells of code that mremap has moved.
		t.process.readMappingsWithin(time.Second)
	}
	return outcome.Result
}

// configure tells the programs what the active threads' copies have taught.
func (e *Engine) configure() {
	for _, t := range e.active {
		if t.died == forever && !t.removed {
			settings := bpf.Settings{
				Extent: &t.copies.Extent, Wanders: t.wanders, Plan: e.step.Plan(&t.copies), Unselected: t.passedOver, Name: t.thread,
			}
			e.probes.Configure(t.task, settings, &t.configured)
		}
	}
	e.deactivate()
}
