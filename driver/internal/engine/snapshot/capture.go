package snapshot

import (
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/walk"
)

// maxRetries is how often a thread is stopped again for values that a stop did not yield.
const maxRetries = 3

// capturing is what captures add to a thread.
type capturing struct {
	known capture.Thread
	// moment is being recorded by the stop that is under way.
	moment *capture.Moment
	// best is what the present reading has yielded so far, after so many retries.
	best    *attempt
	retries int
	// volatile says that the last reading holds captured values.
	volatile bool
}

// attempt is a stack with the values that belong to it.
type attempt struct {
	addresses *walk.Addresses
	*capture.Result
}

// recordDuring has a stop copy the memory that the captures need.
func (e *Engine) recordDuring(stop *ptrace.Stop, th *thread) {
	moment := e.capturer.NewMoment(th.Process.Code.Space, &th.known)
	th.moment = moment
	stop.Inspect = func(stop *ptrace.Stop) {
		moment.Record(stop.Copy(), arch.Host.ThreadPointer(stop.TID, &stop.Context))
	}
}

func (th *thread) takeMoment() *capture.Moment {
	moment := th.moment
	th.moment = nil
	return moment
}

// recycle takes back the room of a stop. Only a run with captures has moments.
func (e *Engine) recycle(plan walk.Plan, moment *capture.Moment) {
	e.step.Walker.Recycle(plan)
	if moment != nil {
		e.capturer.Recycle(moment)
	}
}

// offer makes an attempt the best one, unless other captures apply to it than to the first. Otherwise the
// share of a function would depend on how hard its values are to get.
func (th *thread) offer(addresses *walk.Addresses, result *capture.Result) {
	if th.best == nil || result.SameCaptures(th.best.Result) {
		th.best = &attempt{addresses, result}
	}
}

// finishCaptured ends a reading with the best attempt.
func (e *Engine) finishCaptured(th *thread) {
	if th.reading.IsFinished() {
		return
	}
	th.volatile = th.best.Applies()
	e.Meter.Captured(th.best.Values, th.best.Reasons)
	th.reading.Finish(rounds.Result{Addresses: th.best.addresses, Values: th.best.Values})
}

// finishSleeper ends a reading with the stack that the walker has just read of a sleeping thread, and returns
// false if the thread woke meanwhile. It leaves the reading unfinished if a value needs a stop that does no harm.
func (e *Engine) finishSleeper(th *thread, found rounds.Result, sleep *proc.Sleep) bool {
	if e.capturer == nil {
		th.reading.Finish(found)
		return true
	}
	addresses := found.Addresses
	moment := e.capturer.NewMoment(th.Process.Code.Space, &th.known)
	defer e.capturer.Recycle(moment)
	moment.Record(e.step.Walker.Copy(), 0)
	if !th.StillIn(sleep) {
		return false
	}
	result := e.capturer.Read(moment, addresses)
	if result.LacksMemory || result.NeedsGDB() {
		if completed := e.capturer.Complete(moment, addresses); th.StillIn(sleep) {
			result = completed
		}
	}
	th.offer(addresses, result)
	if !result.LacksRegisters || th.retries == maxRetries || th.wouldNoticeStop(sleep) {
		e.finishCaptured(th)
		return true
	}
	th.retries++
	th.since = time.Now()
	if !th.StillIn(sleep) { // Its next sleep may be one that a stop would end.
		e.finishCaptured(th)
	}
	return true
}

// finishStopped ends a reading with the stack of a stop, unless another stop would yield more values.
func (e *Engine) finishStopped(th *thread, found rounds.Result, moment *capture.Moment) {
	if e.capturer == nil {
		th.reading.Finish(found)
		return
	}
	addresses := found.Addresses
	th.offer(addresses, e.capturer.Read(moment, addresses))
	for th.best.NeedsGDB() && th.retries < maxRetries && th.stop == nil && !th.reading.IsFinished() {
		th.retries++
		e.holdForGDB(th)
	}
	if !th.best.LacksMemory || th.retries == maxRetries || th.stop != nil {
		e.finishCaptured(th)
		return
	}
	th.retries++
	th.since = time.Now()
	th.partial = nil
	e.retake(th)
}

// holdForGDB stops a thread for as long as gdb takes to read the values that it could not translate.
func (e *Engine) holdForGDB(th *thread) {
	var stop *ptrace.Stop
	var asleep *proc.Sleep
	held := e.capturer.Hold(th.best.Result, th.Process.Code.Space, func(read func(*capture.Moment)) {
		if asleep = th.sleepNow(); asleep != nil && th.wouldNoticeStop(asleep) {
			return
		}
		if stop = e.hold(th); stop != nil {
			read(th.moment)
			e.tracer.Release(stop)
		}
	})
	if stop == nil {
		if asleep != nil && th.stop == nil {
			e.readSleeper(th, asleep)
		}
		return
	}
	moment := th.takeMoment()
	defer e.recycle(stop.Plan, moment)
	e.Meter.Stopped(&th.Pauses, stop.Pause, stop.Interrupted())
	if outcome, again := e.readStop(th, stop); !again {
		addresses := outcome.Addresses
		result := e.capturer.Read(moment, addresses)
		result.Add(held)
		th.offer(addresses, result)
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
