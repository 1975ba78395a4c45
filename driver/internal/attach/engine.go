// Package attach is the gdb engine: a gdb stays attached in non-stop mode, and stops one thread at a
// time for its backtrace. It also reads core files and gdbserver.
package attach

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/round"
	"pmprof/stacks"
)

const (
	// MaxProcesses is how many processes the engine takes. Each has a gdb, with its own symbols.
	MaxProcesses = 8
	// promptly is how long a thread may take to stop before the next one is asked too.
	promptly = 3 * time.Millisecond
)

// settings is what the engine's parts share.
type settings struct {
	options  gdb.Options
	captures []stacks.Capture
	meter    *round.Meter
}

// Engine belongs to the sampling goroutine, but for Err, Abandon and Helpers.
type Engine struct {
	settings
	// shots are those that may be unfinished.
	shots map[*round.Thread]*round.Shot
	last  *round.Thread
	// leaving counts the processes that were removed and are still being let go.
	leaving sync.WaitGroup

	mu        sync.Mutex
	processes map[int]*process
	failure   error
	abandoned bool
}

// New returns an engine without processes.
func New(options gdb.Options, captures []stacks.Capture, meter *round.Meter) *Engine {
	return &Engine{settings: settings{options, captures, meter}, shots: map[*round.Thread]*round.Shot{}, processes: map[int]*process{}}
}

// Add starts a gdb for a process, which is sampled once that has its symbols and has attached.
func (e *Engine) Add(pid int) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.processes) >= MaxProcesses {
		return fmt.Errorf("the gdb engine samples at most %d processes at a time; use --engine snapshot for more", MaxProcesses)
	}
	e.processes[pid] = startProcess(pid, e.settings, e.fail)
	return nil
}

func (e *Engine) fail(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failure == nil && !e.abandoned {
		e.failure = err
	}
}

func (e *Engine) all() []*process {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.processes))
}

// Ready waits until every process can be sampled.
func (e *Engine) Ready(ctx context.Context) error {
	for _, p := range e.all() {
		select {
		case <-p.connect():
		case <-ctx.Done():
			p.abandon()
		}
	}
	return e.Err()
}

// Remove forgets a process whose threads were forgotten.
func (e *Engine) Remove(pid int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.leaving.Go(e.processes[pid].close)
	delete(e.processes, pid)
}

// Forget forgets a thread that has ended.
func (e *Engine) Forget(t *round.Thread) {
	delete(e.shots, t)
	e.processes[t.PID].memory.forget(t.TID)
}

// Begin has nothing to do: gdb is the tracer.
func (e *Engine) Begin() error { return nil }

// Tick has nothing to do.
func (e *Engine) Tick() {}

// Poll has nothing to do: each process has a goroutine that serves its threads.
func (e *Engine) Poll() {}

// Idle waits. It may return early.
func (e *Engine) Idle(until time.Time) { ptrace.Sleep(until) }

// Sample starts reading a thread that is at wait, or running if that is nil. It returns nil if the
// thread woke while it was being read.
func (e *Engine) Sample(t *round.Thread, wait *proc.Wait, runs proc.Runs) *round.Shot {
	if shot := e.shots[t]; shot != nil && !shot.Finished() {
		return shot
	}
	p := e.processes[t.PID]
	if wait != nil {
		if known, woke := p.memory.recall(t, wait, runs); woke {
			return nil
		} else if known.trace != nil {
			t.Volatile = false
			return round.NewShot().Finish(known.trace, known.values)
		}
	}
	// Only a stack that was recalled is reused, so that one with a captured function never is.
	t.Volatile = len(e.captures) > 0
	e.awaitTurn()
	e.shots[t], e.last = p.sample(t, wait), t
	return e.shots[t]
}

// awaitTurn lets the thread that was asked last finish, unless it is slow to stop: waiting for that
// would cost ticks just when it is in a long call, and so skew its counts.
func (e *Engine) awaitTurn() {
	for shot := e.shots[e.last]; shot != nil; {
		select {
		case <-shot.Done():
			return
		case <-time.After(promptly):
		}
		if state, _ := e.last.State(); state != 't' || e.processes[e.last.PID].abandoned() {
			return
		}
	}
}

// Release finishes every shot and detaches. The next sample attaches again.
func (e *Engine) Release() {
	var released sync.WaitGroup
	for _, p := range e.all() {
		released.Go(p.release)
	}
	released.Wait()
	e.leaving.Wait()
}

// Err returns the failure that ends the run, if there was one.
func (e *Engine) Err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.failure
}

// Abandon stops waiting for symbols.
func (e *Engine) Abandon() {
	e.mu.Lock()
	e.abandoned = true
	e.mu.Unlock()
	for _, p := range e.all() {
		p.abandon()
		p.walker.namer.Abandon()
	}
}

// Helpers returns the pids of the processes that work for the engine.
func (e *Engine) Helpers() (pids []int) {
	for _, p := range e.all() {
		if l := p.link.Load(); l != nil {
			pids = append(pids, l.PID)
		}
		if pid := p.walker.namer.PID(); pid != 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Close ends every gdb.
func (e *Engine) Close() {
	for _, p := range e.all() {
		e.Remove(p.pid)
	}
	e.leaving.Wait()
}
