package snapshot

import (
	"cmp"
	"errors"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/walk"
)

// startStop asks a thread to stop, for its unfinished reading.
func (e *Engine) startStop(th *thread) {
	th.tries++
	stop, err := e.request(th, false)
	if err != nil {
		e.refused(th, err)
		return
	}
	e.expect(th, stop)
}

// expect notes that a stop is under way.
func (e *Engine) expect(th *thread, stop *ptrace.Stop) {
	th.stop = stop
	e.stopping[th] = struct{}{}
}

func (e *Engine) request(th *thread, hold bool) (*ptrace.Stop, error) {
	if th.transfers.AtRisk(th.Thread.Thread) {
		return nil, errAtRisk
	}
	stop := &ptrace.Stop{
		TID: th.TID, Buffer: e.step.Walker.Buffer(th.Process.Code, &th.copies.Extent),
		Spin: th.skipSpins == 0, Hold: hold, Sandboxed: th.sandboxed, Owner: th,
	}
	if len(e.Extractors) > 0 || th.Process.Code.GoroutinePlan != nil {
		e.copyExtrasDuring(stop, th)
	}
	if err := e.tracer.Start(stop); err != nil {
		_, recycle := e.takeCopy(th, stop)
		recycle()
		return nil, err
	}
	// A thread that waits for a CPU does not stop sooner for our spinning, least of all on that CPU.
	const retryAfter = 2
	th.skipSpins = max(th.skipSpins-1, 0)
	if stop.Spin && !stop.Prompt {
		th.skipSpins = retryAfter
	}
	if stop.Prompt {
		e.prompt++
	} else {
		e.slow++
	}
	return stop, nil
}

// refused finishes the reading of a thread that could not be attached to.
func (e *Engine) refused(th *thread, err error) {
	if proc.Gone(err) || !proc.Alive(th.TID) {
		th.reading.Finish(rounds.Result{})
		return
	}
	if errors.Is(err, errAtRisk) {
		e.leaveRunning(th)
		return
	}
	err = cmp.Or(proc.CheckUntraced(th.TID), proc.Explain(th.TID, err))
	e.Meter.Note("some stacks of process %d are truncated, because its threads could not be stopped: %v", th.Process.PID, err)
	e.giveUp(th)
}

// giveUp finishes the reading with what is known without a further stop.
func (e *Engine) giveUp(th *thread) {
	if th.best != nil {
		th.finishBest()
	}
	th.reading.Finish(rounds.Result{Addresses: cmp.Or(th.partial, walk.Unknown)})
}

// stopped takes the result of a stop. The thread is running again.
func (e *Engine) stopped(stop *ptrace.Stop) {
	th, ours := stop.Owner.(*thread)
	if !ours {
		return
	}
	c, recycle := e.takeCopy(th, stop)
	defer recycle()
	th.stop = nil
	th.sandboxed = stop.Sandboxed
	delete(e.stopping, th)
	if !stop.Gone {
		e.count(th, stop)
	}
	switch {
	case th.reading.IsFinished():
	case stop.Gone || e.threads[th.Thread] == nil:
		th.reading.Finish(rounds.Result{})
	case proc.Locked(th.TID):
		th.reading.Finish(e.poller.Roster.LockedResult(th.Process.PID, th.TID, false))
	case arch.Host.Is32Bit(&stop.Context):
		e.Meter.Note("process %d runs 32-bit code, whose stacks only the gdb engine reads", th.Process.PID)
		th.reading.Finish(rounds.Result{Addresses: walk.Is32Bit})
	default:
		e.readStopped(th, c)
	}
}

func (e *Engine) readStopped(th *thread, c walk.Copy) {
	outcome, again := e.readStop(th, c)
	if again && th.tries < read.MaxCopies {
		e.retake(th)
		return
	}
	// A capture's function lies beyond what can be unwound without a stop, so such a sleep takes one each time.
	// So does an interpreter's, which has the same native stack for many different functions.
	if th.partial != nil && !capturesOf(&outcome).InFunction() && outcome.Interpreter == "" {
		th.sleeps.Learn(c.Registers.PC(), c.Registers.SP(), e.step.Walker.Slots(), outcome.Addresses)
	}
	e.finishStopped(th, outcome)
}

// retake gets a better copy of a thread. One that has gone to sleep since is not stopped again.
func (e *Engine) retake(th *thread) {
	if th.partial == nil {
		if sleep := th.sleepNow(); sleep != nil {
			e.readSleeper(th, sleep)
		}
	}
	if !th.reading.IsFinished() {
		e.startStop(th)
	}
}

// sleepNow returns nil for a thread that is running.
func (th *thread) sleepNow() *proc.Sleep {
	runs, _ := th.Runs()
	if call, _ := th.Syscall(); call != nil {
		return &proc.Sleep{Syscall: *call, Runs: runs}
	}
	return nil
}

// readStop reads the copy of a stop, and says whether a new copy would be better.
func (e *Engine) readStop(th *thread, c walk.Copy) (outcome read.Outcome, again bool) {
	outcome = e.step.Read(&th.copies, c)
	// The modules on a sleeper's stack cannot have been replaced, so it is not stopped again for their headers.
	return outcome, outcome.ShortStack || e.step.Walker.Unsure && th.partial == nil
}
