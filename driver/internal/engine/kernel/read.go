package kernel

import (
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
)

// readRunning walks a clock's copy, and has the next one hold more if this one fell short. A rehearsal has
// no use for such a copy, and gets nil.
func (e *Engine) readRunning(p *process, t *thread, sample *bpf.Sample) *rounds.Reading {
	result := rounds.Result{Addresses: e.withoutWalk(p, &sample.Task), Kernel: sample.KernelFrames()}
	if result.Addresses != nil {
		return rounds.Finished(result)
	}
	c := walk.Copy{Registers: sample.Context.Registers(), Memory: sample.Memory, Exact: true}
	if len(c.Memory) == 0 {
		c.Memory = unwind.Memory{{Address: c.Registers.SP()}}
	}
	e.step.Walker.Run(p.Code, c)
	result.Addresses = e.addresses(p, &sample.Task)
	if e.step.Walker.Teach(&t.Extent) && sample.Size() < bpf.MaxStack {
		e.learning = true
		e.plan(t)
		if e.rehearsing {
			return nil
		}
	} else if t.hasOutgrownPlan() {
		e.plan(t)
	}
	return rounds.Finished(result)
}

// readStill reads a thread that is off the CPUs. It returns nil if the thread has got one meanwhile.
func (e *Engine) readStill(p *process, t *thread, task *bpf.Task, sleep *proc.Sleep) *rounds.Reading {
	result := rounds.Result{Addresses: e.withoutWalk(p, task), Kernel: t.kernelFrames}
	if result.Addresses != nil {
		return rounds.Finished(result)
	}
	if !e.walkStill(p, t, task, sleep) {
		return nil
	}
	result.Addresses = e.addresses(p, task)
	// Most threads among thousands never run, and need no plan until they do.
	needsPlan := t.planned || t.Extent.Window() > walk.FirstWindow || len(t.Extent.Others) > 0
	if needsPlan && t.hasOutgrownPlan() {
		e.learning = true // A copy that the clocks have made meanwhile may be short.
		e.plan(t)
	}
	return rounds.Finished(result)
}

// walkStill leaves its result in e.step.Walker, and says whether the thread held still.
func (e *Engine) walkStill(p *process, t *thread, task *bpf.Task, sleep *proc.Sleep) bool {
	still := read.OffCPU{
		Registers: task.Context.Registers(), Exact: true,
		Unmoved: func() bool { return t.StillIn(sleep) },
	}
	learnt := read.Thread{Process: p.Code, Extent: t.Extent}
	_, unmoved := e.step.ReadOffCPU(&learnt, still)
	t.Extent = learnt.Extent
	if !unmoved {
		return false
	}
	if !p.doubted && task.Time <= e.inbox.readUntil {
		return true
	}
	// The thread was seen after the last news that was read, and may have loaded a library since.
	return e.step.Walker.ModulesInPlace() && t.StillIn(sleep)
}

// withoutWalk returns the stack of a thread that has none for the walk, or nil.
func (e *Engine) withoutWalk(p *process, task *bpf.Task) *walk.Addresses {
	switch {
	case task.IsIOWorker():
		return walk.IOWorker
	case arch.Host.Is32Bit(&task.Context):
		e.Meter.Note("process %d runs 32-bit code, whose stacks are truncated; use --engine gdb", p.PID)
		return walk.Unknown
	}
	return nil
}

// addresses returns the result of the walk. Unlike a stop, the kernel also shows a thread at the times when
// it has no stack: after it has given up its memory in order to exit, or to run another program.
func (e *Engine) addresses(p *process, task *bpf.Task) *walk.Addresses {
	switch call := task.Syscall().Call; {
	case e.step.Walker.End == unwind.Complete:
	case task.IsExiting():
		return walk.Exiting
	case call == unix.SYS_EXECVE || call == unix.SYS_EXECVEAT:
		return walk.Exec
	case e.step.Walker.End == unwind.LacksCode: // No news tells of code that mremap has moved.
		p.readMappingsWithin(time.Second)
	}
	return e.step.Walker.Addresses()
}

// hasOutgrownPlan says that the last walk found a top of the stack that the clocks do not know.
func (t *thread) hasOutgrownPlan() bool {
	return t.Extent.Top != 0 && (t.Extent.Top != t.plannedTop || !t.planned)
}

func (e *Engine) plan(t *thread) {
	e.probes.SetPlan(t.hostTID, &t.Extent)
	t.planned = true
	t.plannedTop = t.Extent.Top
}
