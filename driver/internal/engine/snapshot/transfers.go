package snapshot

import (
	"cmp"
	"errors"

	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/walk"
)

// errAtRisk refuses a stop that could cut a transfer short.
var errAtRisk = errors.New("a stop could cut a transfer short")

// leaveRunning finishes the reading of a thread whose stop was refused with errAtRisk.
func (e *Engine) leaveRunning(th *thread) {
	e.Meter.Note("thread %d (%s) makes large transfers that a stop would cut short, so it has no stack in some samples; --engine kernel needs no stop", th.TID, th.Name)
	th.partial = cmp.Or(th.partial, walk.NotStopped)
	e.giveUp(th)
}

// count records a stop that is over, and what it did to the thread's system call.
func (e *Engine) count(th *thread, stop *ptrace.Stop) {
	var cut error
	if !stop.ForSignal() {
		cut = th.transfers.Stopped(th.TID, &stop.Context)
	}
	if cut != nil {
		e.Meter.Note("a stop cut a system call short: %v; the thread is not stopped again unless it sends the rest", cut)
	}
	e.Meter.Stopped(&th.Pauses, stop.Pause, stop.Interrupted() || cut != nil)
}
