// Package snapshot is the engine that stops a thread only to copy its registers and stack, and a
// sleeping one not at all. Between samples nothing is attached.
package snapshot

import (
	"context"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/names"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/round"
	"pmprof/driver/internal/unwind"
	"pmprof/stacks"
)

// stopPatience is how long rounds wait for a thread that does not stop. Then they go on without its
// stack, and it is let go whenever it does stop.
const stopPatience = time.Second

// Engine belongs to the sampling goroutine, but for Err, Abandon and Helpers.
type Engine struct {
	meter    *round.Meter
	captures []stacks.Capture
	namer    *names.Namer
	traces   *names.Traces
	library  *module.Library
	// tracer exists from Begin to Release.
	tracer *ptrace.Tracer

	processes map[int]*process
	threads   map[*round.Thread]*thread
	// stopping holds the threads that have a stop under way.
	stopping map[*thread]struct{}
	// crowding is the number of rounds in a row in which threads were slow to stop, and slow and
	// prompt count them in this one.
	crowding, slow, prompt int
	walk                   unwind.Walk
	buffers                buffers
	fallback               fallback
}

type process struct {
	space *module.Space
	// orphaned says that the thread through which space reads has ended.
	orphaned bool
	watched  watchlist
	// refreshed is when the mappings were last read for a walk that lacked rules.
	refreshed time.Time
}

type thread struct {
	*round.Thread
	process *process
	plan    plan
	waits   round.Waits
	// laggard counts down the stops for which it is not worth spinning.
	laggard int

	// stop is under way for shot, which was asked for at since, and has taken tries stops.
	stop  *ptrace.Stop
	shot  *round.Shot
	since time.Time
	tries int
	// asleep is the part of the stack that was read without a stop, if the thread was asleep.
	asleep round.Trace
}

// New returns an engine without processes.
func New(options gdb.Options, captures []stacks.Capture, meter *round.Meter) *Engine {
	e := &Engine{
		meter: meter, captures: captures, namer: names.New(options), library: module.NewLibrary(),
		processes: map[int]*process{}, threads: map[*round.Thread]*thread{}, stopping: map[*thread]struct{}{},
	}
	e.traces, e.fallback.namer = e.namer.NewTraces(), e.namer
	e.library.Slow = e.aside
	return e
}

// aside runs slow work so that no thread which stops meanwhile is held.
func (e *Engine) aside(work func()) {
	if e.tracer == nil {
		work()
	} else {
		e.tracer.While(work)
	}
}

// Add opens a process's modules.
func (e *Engine) Add(pid int) error {
	tid, _ := proc.LiveThread(pid)
	p := &process{space: e.library.NewSpace(tid)}
	p.space.Reload()
	e.processes[pid] = p
	return nil
}

// Ready returns at once: sampling does not wait for gdb.
func (e *Engine) Ready(context.Context) error { return nil }

// Remove forgets a process whose threads were forgotten.
func (e *Engine) Remove(pid int) { delete(e.processes, pid) }

// Forget forgets a thread that has ended.
func (e *Engine) Forget(t *round.Thread) {
	delete(e.threads, t)
	if p := e.processes[t.PID]; p.space.TID == t.TID {
		p.orphaned = true
	}
}

// Begin makes the calling OS thread the tracer.
func (e *Engine) Begin() (err error) {
	e.tracer, err = ptrace.NewTracer()
	return err
}

// Tick starts a round.
func (e *Engine) Tick() {
	// A thread that never stops at once may be waiting for the very CPU that we take from it.
	const patience = 3
	if e.crowding++; e.slow <= e.prompt {
		e.crowding = 0
	} else if e.crowding%(4*patience) == patience {
		ptrace.MoveOn()
	}
	e.slow, e.prompt = 0, 0
	for _, p := range e.processes {
		p.space.Tick()
		p.watched.tick()
	}
	for th := range e.stopping {
		if time.Since(th.since) > stopPatience {
			e.giveUp(th)
		}
	}
}

// Sample starts reading a thread that is at wait, or running if that is nil. It returns nil if the
// thread woke while it was being read.
func (e *Engine) Sample(t *round.Thread, wait *proc.Wait, runs proc.Runs) *round.Shot {
	th := e.thread(t)
	if th.stop == nil || th.shot.Finished() {
		th.shot, th.since, th.tries, th.asleep = round.NewShot(), time.Now(), 0, nil
	}
	if wait != nil {
		switch trace, sufficient := e.readSleeper(th, wait, runs); {
		case trace == nil:
			return nil
		case sufficient:
			e.finish(th, trace, &sleep{wait, runs})
			return th.shot
		default:
			th.asleep = trace
		}
	}
	if th.stop == nil {
		e.start(th)
		e.Poll()
	}
	return th.shot
}

func (e *Engine) thread(t *round.Thread) *thread {
	th := e.threads[t]
	if th == nil {
		th = &thread{Thread: t, process: e.processes[t.PID], plan: plan{window: firstWindow}}
		e.threads[t] = th
	}
	if p := th.process; p.orphaned {
		p.space.TID, p.orphaned = t.TID, false
	}
	return th
}

// Poll serves the threads that have stopped.
func (e *Engine) Poll() {
	for e.tracer.Busy() {
		e.tracer.Poll()
		stop := e.tracer.Take()
		if stop == nil {
			return
		}
		e.stopped(stop)
	}
}

// Idle waits, serving threads as they stop. It may return early.
func (e *Engine) Idle(until time.Time) {
	if !e.tracer.Busy() {
		ptrace.Sleep(until)
		return
	}
	e.tracer.Wait(until)
	e.Poll()
}

// Release finishes every shot. The caller must then end the OS thread.
func (e *Engine) Release() {
	for e.Tick(); e.awaiting(); e.Tick() {
		e.Idle(time.Now().Add(stopPatience))
	}
	for th := range e.stopping {
		th.stop = nil
	}
	clear(e.stopping)
	e.tracer.Close()
	e.tracer = nil
}

func (e *Engine) awaiting() bool {
	for th := range e.stopping {
		if !th.shot.Finished() {
			return true
		}
	}
	return false
}

// Err returns the failure that ends the run, if there was one.
func (e *Engine) Err() error { return e.namer.Err() }

// Abandon stops waiting for names.
func (e *Engine) Abandon() { e.namer.Abandon() }

// Helpers returns the pids of the processes that work for the engine.
func (e *Engine) Helpers() []int {
	if pid := e.namer.PID(); pid != 0 {
		return []int{pid}
	}
	return nil
}

// Close ends gdb. No trace may be named afterwards.
func (e *Engine) Close() {
	e.namer.Close()
	e.library.Close()
}
