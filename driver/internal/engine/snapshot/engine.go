// Package snapshot is the engine that stops a running thread only to copy its registers and stack, and
// reads a sleeping one where it lies. Between samples nothing is attached.
package snapshot

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/engine/poll"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
	"pmprof/driver/internal/transfers"
	"pmprof/driver/internal/walk"
)

// stopPatience is how long rounds wait for a thread that does not stop. Then they go on without its
// stack, and it is let go whenever it does stop.
const stopPatience = time.Second

// Engine belongs to the sampling goroutine.
type Engine struct {
	engine.Shared
	poller *poll.Poller
	step   read.Step
	// tracer exists from Start to Stop.
	tracer *ptrace.Tracer

	threads   map[*threads.Thread]*thread
	transfers map[*threads.Process]*transfers.Process
	// stopping holds the threads that have a stop under way.
	stopping map[*thread]struct{}
	// spare holds the buffers for read plans that no stop uses at present.
	spare []*readplan.Result
	// crowding is the number of rounds in a row in which most threads were slow to stop. slow and
	// prompt count the stops of this round.
	crowding, slow, prompt int
}

// thread adds what stops need to a thread of the roster.
type thread struct {
	*threads.Thread
	// copies says what its next copy should hold.
	copies    read.Thread
	sleeps    walk.KnownSleeps[*walk.Addresses]
	sandboxed bool
	transfers *transfers.Process
	// arguments are those of the last sleep that needed a stop.
	arguments [6]uint64
	// skipSpins counts down the stops that are not busy-waited for, because the thread was slow to stop.
	skipSpins int

	// stop is under way for reading, which was asked for at since, and has taken tries stops so far.
	stop    *ptrace.Stop
	reading *rounds.Reading
	since   time.Time
	tries   int
	// partial is the part of the stack that was read without a stop, if the thread was asleep.
	partial *walk.Addresses
	extracting
}

// New returns an engine for the roster's processes, or says what this host lacks for it.
func New(shared engine.Shared, roster *threads.Roster) (*Engine, error) {
	e := &Engine{Shared: shared, threads: map[*threads.Thread]*thread{}, stopping: map[*thread]struct{}{}}
	e.step = read.Step{Extractors: shared.Extractors, WhileServing: e.whileServing, Wait: e.whileServing}
	for _, extractor := range shared.Extractors {
		if slow, ok := extractor.(read.SlowExtractor); ok {
			slow.SetWhileServing(e.whileServing)
		}
	}
	e.transfers = map[*threads.Process]*transfers.Process{}
	e.poller = poll.New(roster, e, shared.Meter)
	return e, cmp.Or(ptrace.Check(), proc.CheckSyscallFile(), proc.CheckMemoryAccess())
}

// ProcessAdded opens a process's modules.
func (e *Engine) ProcessAdded(p *threads.Process) (err error) {
	if arch.Host.Repeat == nil {
		err = e.CheckSandbox(p.PID)
	}
	if err == nil {
		e.whileServing(func() { p.Code.Reload() })
		e.transfers[p] = transfers.Watch(p.Process, p.Code.Read)
	}
	return err
}

// ProcessRemoved drops what is known of a process.
func (e *Engine) ProcessRemoved(p *threads.Process) {
	e.step.Forget(p.Code)
	delete(e.transfers, p)
}

// ThreadRemoved forgets a thread that has ended.
func (e *Engine) ThreadRemoved(t *threads.Thread) {
	delete(e.threads, t)
	e.transfers[t.Process].Forget(t.TID)
}

// whileServing runs work that may wait for a file or for gdb, so that no thread which stops meanwhile is held.
func (e *Engine) whileServing(work func()) {
	if e.tracer == nil {
		work()
	} else {
		e.tracer.While(work)
	}
}

// Start makes the calling OS thread the tracer. Sampling waits for gdb only if there are captures.
func (e *Engine) Start(ctx context.Context) (err error) {
	if err := e.step.Prepare(ctx, e.poller.Roster.Code()); err != nil {
		return err
	}
	transfers.Survey(slices.Collect(maps.Values(e.transfers))...)
	e.tracer, err = ptrace.NewTracer()
	return err
}

// Round implements engine.Polling.
func (e *Engine) Round(now time.Time) ([]rounds.Change, error) {
	e.avoidCrowding()
	e.giveUpOnLateStops()
	return e.poller.Round(now)
}

// avoidCrowding moves us to another CPU when threads keep being slow to stop. They may be waiting for the
// very CPU that we take from them.
func (e *Engine) avoidCrowding() {
	const patience = 3
	e.crowding++
	if e.slow <= e.prompt {
		e.crowding = 0
	} else if e.crowding%(4*patience) == patience {
		osthread.MoveOn()
	}
	e.slow = 0
	e.prompt = 0
}

// giveUpOnLateStops says whether any reading is still unfinished afterwards.
func (e *Engine) giveUpOnLateStops() (awaiting bool) {
	for th := range e.stopping {
		if time.Since(th.since) > stopPatience && !th.reading.IsFinished() {
			e.tracer.Remind(th.stop)
			e.giveUp(th)
		}
		awaiting = awaiting || !th.reading.IsFinished()
	}
	return awaiting
}

// Read implements poll.Reader.
func (e *Engine) Read(t *threads.Thread, sleep *proc.Sleep) (reading *rounds.Reading, volatile bool) {
	th := e.threads[t]
	if th == nil {
		th = &thread{Thread: t, copies: read.Thread{Process: t.Process.Code, PID: t.Process.PID, TID: t.TID}}
		th.transfers = e.transfers[t.Process]
		e.threads[t] = th
	}
	if th.stop == nil || th.reading.IsFinished() {
		th.reading = rounds.Pending()
		th.since = time.Now()
		th.tries = 0
		th.partial = nil
		th.best = nil
		th.retries = 0
	}
	if sleep != nil {
		th.transfers.Asleep(t.Thread, &sleep.Syscall)
	}
	if sleep != nil && !e.readSleeper(th, sleep) {
		return nil, false
	}
	if th.stop == nil && !th.reading.IsFinished() {
		e.startStop(th)
		e.Serve()
	}
	// Whether a reading that is still under way will hold captured values is not known yet.
	return th.reading, th.volatile || e.Capturer != nil && !th.reading.IsFinished()
}

// Serve takes the results of the stops that are over.
func (e *Engine) Serve() {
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
		osthread.Sleep(until)
		return
	}
	e.tracer.Wait(until)
	e.Serve()
}

// Stop finishes every reading. A thread that has not stopped yet is let go when the OS thread ends.
func (e *Engine) Stop() {
	if e.tracer == nil {
		return
	}
	for e.giveUpOnLateStops() {
		e.Idle(time.Now().Add(stopPatience))
	}
	for th := range e.stopping {
		th.stop = nil
	}
	clear(e.stopping)
	e.tracer.Close()
	e.tracer = nil
}

// Close implements engine.Engine.
func (e *Engine) Close() { e.poller.Roster.Close() }
