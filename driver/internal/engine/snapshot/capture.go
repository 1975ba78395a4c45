package snapshot

// This file gets what the extractors want beside the stack. A read plan serves most stops. Where it falls short, this
// engine can do what the kernel engine cannot: stop the thread again, and read on while it stands still.

import (
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/walk"
)

const (
	// maxRetries is how often a thread is read again for what a copy did not yield.
	maxRetries = 3
	// distrustStops is for how many stops a thread's captures are read live, after its read plan has missed memory.
	distrustStops = 100
)

// extracting is what the extractors add to a thread.
type extracting struct {
	// extras is being filled by the stop that is under way.
	extras *extras
	// threadPointer is as the last stop found it, while the process had those mappings. /proc does not show it.
	threadPointer uint64
	mappings      []*module.Mapping
	// distrust counts down the stops during which the captures are read live, beyond the read plan.
	distrust int
	// best is the best outcome of the present reading so far, and retries counts its extra stops.
	best    *read.Outcome
	retries int
	// volatile says that the last reading can change while the thread sleeps.
	volatile bool
}

// extras is what a stop copies beside the stack.
type extras struct {
	room *readplan.Result
	copy walk.Copy
}

// copyExtrasDuring has a stop carry out the thread's read plan.
func (e *Engine) copyExtrasDuring(stop *ptrace.Stop, th *thread) {
	x := &extras{}
	th.extras = x
	plan := e.step.Plan(&th.copies)
	if last := len(e.spare) - 1; len(plan) > 0 && last >= 0 {
		x.room = e.spare[last]
		e.spare = e.spare[:last]
	} else if len(plan) > 0 {
		x.room = readplan.NewResult()
	}
	var completer *capture.Completer
	if th.distrust > 0 {
		th.distrust--
		completer = e.Capturer.NewCompleter(th.Process.Code)
	}
	stop.Inspect = func(stop *ptrace.Stop) {
		x.copy = stop.Copy()
		x.copy.ThreadPointer = arch.Host.ThreadPointer(stop.TID, &stop.Context)
		if x.room != nil {
			x.room.Run(plan, &x.copy.Registers, x.copy.ThreadPointer, th.Process.Code)
			x.copy.Planned = x.room.Memory
		}
		if completer != nil {
			x.copy.Planned = completer.Read(x.copy)
		}
	}
}

// takeCopy returns the copy of a stop that is over. Call recycle when it is no longer needed.
func (e *Engine) takeCopy(th *thread, stop *ptrace.Stop) (c walk.Copy, recycle func()) {
	x := th.extras
	th.extras = nil
	c = stop.Copy()
	if x != nil && x.copy.Memory != nil {
		c = x.copy
		th.threadPointer = c.ThreadPointer
		th.mappings = th.Process.Code.Mappings()
	}
	return c, func() {
		e.step.Walker.Recycle(stop.Buffer)
		if x != nil && x.room != nil {
			e.spare = append(e.spare, x.room)
		}
	}
}

// knownThreadPointer returns 0 if the process may have run exec since the thread's last stop.
func (th *thread) knownThreadPointer() uint64 {
	for _, old := range th.mappings {
		if old.Module == nil {
			continue
		}
		if now := module.Find(th.Process.Code.Mappings(), old.Start); now == nil || now.Module != old.Module {
			return 0
		}
	}
	return th.threadPointer
}

// capturesOf returns an empty sample for a run without captures.
func capturesOf(outcome *read.Outcome) *capture.Sample {
	if sample, ok := outcome.Captured.(*capture.Sample); ok {
		return sample
	}
	return &capture.Sample{}
}

// offer keeps the outcome of a retry only if the same captures apply to it as to the first. Otherwise the
// share of a function would depend on how hard its values are to get.
func (th *thread) offer(outcome read.Outcome) {
	if th.best == nil || capturesOf(&outcome).SameCaptures(capturesOf(th.best)) {
		th.best = &outcome
	}
}

// finishBest ends a reading with the best outcome.
func (th *thread) finishBest() {
	th.volatile = th.best.Volatile
	th.reading.Finish(th.best.Result)
}

// retry says whether the thread may be stopped once more for the present reading, and counts that.
func (th *thread) retry() bool {
	if th.retries == maxRetries || th.stop != nil || th.reading.IsFinished() {
		return false
	}
	th.retries++
	th.since = time.Now()
	return true
}

// finishSleeper ends a reading with what was just read of a sleeping thread. It leaves the reading unfinished if a
// value needs a stop that does no harm.
func (e *Engine) finishSleeper(th *thread, outcome read.Outcome, sleep *proc.Sleep) {
	for tries := 0; capturesOf(&outcome).LacksMemory && tries < maxRetries; tries++ {
		c := e.step.Walker.Copy()
		completer := e.Capturer.NewCompleter(th.Process.Code)
		e.whileServing(func() {
			completer.ReserveGDB(capturesOf(&outcome))
			c.Planned = completer.Read(c)
			completer.Close()
		})
		if !th.StillIn(sleep) {
			break
		}
		outcome.Captured = e.step.Read(&th.copies, c).Captured
	}
	th.offer(outcome)
	// If it has woken, its next sleep may be one that a stop would end.
	if !capturesOf(&outcome).LacksRegisters || th.wouldNoticeStop(sleep) || !th.StillIn(sleep) || !th.retry() {
		th.finishBest()
	}
}

// finishStopped ends a reading with the outcome of a stop, unless another stop would yield more.
func (e *Engine) finishStopped(th *thread, outcome read.Outcome) {
	th.offer(outcome)
	for capturesOf(th.best).NeedsLiveGDB() && th.retry() {
		e.holdForGDB(th)
	}
	lacksMemory := capturesOf(th.best).LacksMemory
	if lacksMemory {
		th.distrust = distrustStops
	}
	if !lacksMemory && !th.best.ShortPlan || !th.retry() {
		th.finishBest()
		return
	}
	th.partial = nil
	e.retake(th)
}

// holdForGDB stops a thread for as long as gdb takes to read the values that it could not translate.
func (e *Engine) holdForGDB(th *thread) {
	completer := e.Capturer.NewCompleter(th.Process.Code)
	e.whileServing(func() { completer.ReserveGDB(capturesOf(th.best)) })
	if asleep := th.sleepNow(); asleep != nil && th.wouldNoticeStop(asleep) {
		e.whileServing(completer.Close)
		e.readSleeper(th, asleep)
		return
	}
	stop := e.hold(th)
	if stop == nil {
		e.whileServing(completer.Close)
		return
	}
	c, recycle := e.takeCopy(th, stop)
	defer recycle()
	e.whileServing(func() { c.Planned = completer.Read(c) })
	e.tracer.Release(stop)
	e.whileServing(completer.Close)
	e.count(th, stop)
	if outcome, again := e.readStop(th, c); !again {
		th.offer(outcome)
	}
}

// hold returns the stop of a thread that stays stopped until it is released, or nil.
func (e *Engine) hold(th *thread) *ptrace.Stop {
	stop, err := e.request(th, true)
	if err != nil {
		return nil
	}
	for deadline := time.Now().Add(gdb.CapturePatience); !stop.Finished() && time.Now().Before(deadline); {
		e.tracer.Wait(deadline)
	}
	if stop.Finished() && stop.Hold && !stop.Gone {
		return stop
	}
	stop.Hold = false
	e.expect(th, stop) // Serve takes it as an ordinary stop.
	return nil
}
