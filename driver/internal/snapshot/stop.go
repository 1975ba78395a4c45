package snapshot

import (
	"pmprof/driver/internal/names"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/round"
	"pmprof/driver/internal/unwind"
)

// maxTries bounds the copies that one sample may take while the plan learns what the stack needs.
const maxTries = 8

// start asks a thread to stop, for its unfinished shot.
func (e *Engine) start(th *thread) {
	th.tries++
	if stop, err := e.request(th, false); err != nil {
		e.refused(th, err)
	} else {
		th.stop, e.stopping[th] = stop, struct{}{}
	}
}

func (e *Engine) request(th *thread, hold bool) (*ptrace.Stop, error) {
	stop := &ptrace.Stop{TID: th.TID, Plan: e.buffers.take(th), Spin: th.laggard == 0, Hold: hold, Owner: th}
	if err := e.tracer.Start(stop); err != nil {
		e.buffers.giveBack(stop.Plan)
		return nil, err
	}
	// A thread that waits for a CPU does not stop sooner for our spinning, least of all on that CPU.
	const retryAfter = 2
	if th.laggard = max(th.laggard-1, 0); stop.Spin && !stop.Prompt {
		th.laggard = retryAfter
	}
	if stop.Prompt {
		e.prompt++
	} else {
		e.slow++
	}
	return stop, nil
}

// refused finishes the shot of a thread that could not be attached to.
func (e *Engine) refused(th *thread, err error) {
	status, statusErr := proc.ReadStatus(th.TID)
	if proc.Gone(err) || statusErr != nil || status.Dead() {
		th.shot.Finish(nil, nil)
		return
	}
	if status.Tracer != 0 {
		err = proc.TracedBy(status.Tracer)
	}
	e.meter.Note("some stacks of process %d are truncated, because its threads could not be stopped: %v", th.PID, err)
	e.giveUp(th)
}

// giveUp finishes a shot with what is known without a stop.
func (e *Engine) giveUp(th *thread) {
	switch {
	case th.shot.Finished():
	case th.asleep != nil:
		th.shot.Finish(th.asleep, nil)
	default:
		th.shot.Finish(e.traces.Push(nil, names.Truncated), nil)
	}
}

// stopped takes the result of a stop. The thread is running again.
func (e *Engine) stopped(stop *ptrace.Stop) {
	th, ours := stop.Owner.(*thread)
	if !ours {
		return
	}
	defer e.buffers.giveBack(stop.Plan)
	th.stop = nil
	delete(e.stopping, th)
	if !stop.Gone {
		e.meter.Stopped(&th.Account, stop.Pause, stop.Interrupted())
	}
	switch {
	case th.shot.Finished():
	case stop.Gone:
		th.shot.Finish(nil, nil)
	case stop.Is32Bit():
		e.meter.Note("process %d runs 32-bit code, whose stacks are truncated; use --engine gdb", th.PID)
		e.giveUp(th)
	default:
		e.readStopped(th, stop)
	}
}

func (e *Engine) readStopped(th *thread, stop *ptrace.Stop) {
	c := copyOf(stop.Registers(), stop.Copied, stop.Plan)
	if e.walkCopy(th, c, len(stop.Stack)) && th.tries < maxTries {
		e.start(th)
		return
	}
	trace := e.trace(th, c)
	if th.asleep != nil {
		th.waits.Learn(c.Registers.PC(), c.Registers.SP(), e.slots(c), trace)
	}
	e.finish(th, trace, nil)
}

// sleep is where a thread was asleep, and how much it had run by then.
type sleep struct {
	wait *proc.Wait
	runs proc.Runs
}

// readSleeper reads a thread without stopping it. The trace is nil if it woke meanwhile, and is not
// sufficient if the walk needs a register that /proc does not show.
func (e *Engine) readSleeper(th *thread, wait *proc.Wait, runs proc.Runs) (trace round.Trace, sufficient bool) {
	for tries, again := 1, true; again; tries++ {
		plan := e.buffers.take(th)
		defer e.buffers.giveBack(plan)
		c := copyOf(ptrace.WaitRegisters(wait), plan.Copy(th.TID, wait.SP), plan)
		if !th.Slept(runs, wait) {
			return nil, false
		}
		again = e.walkCopy(th, c, len(plan.Stack)) && tries < maxTries
		if e.walk.End == unwind.LacksRegister {
			if known := th.waits.Recognise(wait, c.Memory); known != nil {
				return known, true
			}
			return e.intern(th), false
		}
		if !again {
			trace = e.trace(th, c)
		}
	}
	return trace, true
}

func copyOf(registers unwind.Registers, stack unwind.Region, plan ptrace.Plan) *names.Copy {
	return &names.Copy{Registers: registers, Memory: append(unwind.Memory{stack}, plan.Extra...)}
}
