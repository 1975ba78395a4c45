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

	"pmprof/driver/internal/cgroup"
	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/engine/poll"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
	"pmprof/driver/internal/transfers"
)

const (
	// MaxProcesses is how many processes the engine takes. Each has a gdb, with its own symbols.
	MaxProcesses = 8
	// promptly is how long a thread may take to stop before the next one is asked too.
	promptly = 3 * time.Millisecond
)

// Engine belongs to the sampling goroutine, but for Abandon and Helpers.
type Engine struct {
	engine.Shared
	poller *poll.Poller
	// requests holds each thread's request that may be unfinished, and last is the latest of all.
	requests map[*threads.Thread]*request
	last     *request
	// leaving counts the processes that were removed and are still being let go.
	leaving sync.WaitGroup

	mu        sync.Mutex
	processes map[int]*process
	failure   error
	abandoned bool
}

// New returns an engine for the roster's processes, or says what this host lacks for it.
func New(shared engine.Shared, roster *threads.Roster) (*Engine, error) {
	e := &Engine{Shared: shared, requests: map[*threads.Thread]*request{}, processes: map[int]*process{}}
	e.poller = poll.New(roster, e, shared.Meter)
	e.poller.Traced = true
	return e, proc.CheckSyscallFile()
}

// ProcessAdded prepares a gdb for a process, which is sampled once that has its symbols and has attached.
func (e *Engine) ProcessAdded(p *threads.Process) error {
	if err := e.CheckSandbox(p.PID); err != nil {
		return err
	}
	if err := e.checkTransfers(p); err != nil {
		return err
	}
	if group := cgroup.FrozenBy(p.PID); group != "" {
		return fmt.Errorf("its control group %s is frozen, and gdb can attach only to threads that may run; thaw it, or use another engine", group)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.processes) >= MaxProcesses {
		return fmt.Errorf("the gdb engine samples at most %d processes at a time; use --engine snapshot for more", MaxProcesses)
	}
	e.processes[p.PID] = startProcess(p.PID, e.Shared, e.fail)
	return nil
}

// ProcessRemoved ends a process's gdb, without waiting for it.
func (e *Engine) ProcessRemoved(p *threads.Process) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.leaving.Go(e.processes[p.PID].close)
	delete(e.processes, p.PID)
}

// ThreadRemoved forgets a thread that has ended.
func (e *Engine) ThreadRemoved(t *threads.Thread) {
	delete(e.requests, t)
	e.processes[t.Process.PID].known.forget(t.TID)
}

func (e *Engine) fail(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failure == nil && !e.abandoned {
		e.failure = err
	}
}

func (e *Engine) err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.failure
}

func (e *Engine) all() []*process {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.processes))
}

// Start waits until every process can be sampled.
func (e *Engine) Start(ctx context.Context) error {
	for _, p := range e.all() {
		select {
		case <-p.connect():
		case <-ctx.Done():
			p.abandon()
		}
	}
	return e.err()
}

// Round first waits for gdb to finish the last round. A stack counts once for each round that its reading is
// under way. That is right if the thread was slow to stop, but not if gdb was slow to answer.
func (e *Engine) Round(now time.Time) ([]rounds.Change, error) {
	for t, r := range e.requests {
		e.awaitGDB(r)
		if r.reading.IsFinished() {
			delete(e.requests, t)
		}
	}
	if err := e.err(); err != nil {
		return nil, err
	}
	changes, err := e.poller.Round(now)
	e.awaitGDB(e.last)
	return changes, err
}

// awaitGDB waits for a request, unless its thread is slow to stop. Waiting for that would cost ticks
// just when the thread is in a long call, and so skew its counts.
func (e *Engine) awaitGDB(r *request) {
	for r != nil && !r.process.abandoned() {
		select {
		case <-r.reading.Done():
			return
		case <-time.After(promptly - min(time.Since(r.made), promptly/2)):
		}
		if status, _ := proc.ReadStatus(r.thread.TID); status.State != 't' && status.StopPending() {
			return
		}
	}
}

// Serve has nothing to do, since each process has a goroutine that serves its threads.
func (e *Engine) Serve() {}

// Idle waits. It may return early.
func (e *Engine) Idle(until time.Time) { osthread.Sleep(until) }

// Read implements poll.Reader.
func (e *Engine) Read(t *threads.Thread, sleep *proc.Sleep) (reading *rounds.Reading, volatile bool) {
	// With captures, only a stack from knownStacks is reused, since that never has a capture's function.
	volatile = e.Capturer != nil
	if r := e.requests[t]; r != nil && !r.reading.IsFinished() {
		return r.reading, volatile
	}
	p := e.processes[t.Process.PID]
	if sleep != nil {
		if result, known := p.known.recall(t.TID, &sleep.Syscall); known {
			if !t.StillIn(sleep) {
				return nil, false
			}
			return rounds.Finished(result), false
		}
	}
	e.awaitGDB(e.last)
	e.last = p.request(t, sleep)
	e.requests[t] = e.last
	return e.last.reading, volatile
}

// Stop finishes every reading and detaches.
func (e *Engine) Stop() {
	var released sync.WaitGroup
	for _, p := range e.all() {
		released.Go(p.release)
	}
	released.Wait()
	e.leaving.Wait()
}

// Abandon stops waiting for symbols.
func (e *Engine) Abandon() {
	e.mu.Lock()
	e.abandoned = true
	e.mu.Unlock()
	for _, p := range e.all() {
		p.abandon()
	}
}

// Helpers returns the pids of the gdbs.
func (e *Engine) Helpers() (pids []int) {
	for _, p := range e.all() {
		if d := p.debugger.Load(); d != nil {
			pids = append(pids, d.PID)
		}
	}
	return pids
}

// Close ends every gdb.
func (e *Engine) Close() {
	e.poller.Roster.Close()
	e.leaving.Wait()
}

// checkTransfers refuses a process that makes large transfers, since attaching stops every thread. If the user
// has asked for this engine, it only warns.
func (e *Engine) checkTransfers(p *threads.Process) error {
	tid := transfers.Find(p.Process)
	if tid == 0 {
		return nil
	}
	risk := fmt.Sprintf("thread %d makes large transfers, which the gdb engine's stops can cut short, so that data is lost", tid)
	if !e.EngineNamed {
		return fmt.Errorf("%s; give --engine gdb to sample it all the same", risk)
	}
	e.Meter.Note("%s; use another engine", risk)
	return nil
}
