// Package kernel is the engine that stops nothing and never uses ptrace.
//
// A round is an instant on a schedule that the BPF programs know too. They copy each thread as it was at that instant:
// from a clock if it was on a CPU, and otherwise as it resumes. pmprof itself reads only the threads that stay off the
// CPUs. It collects the rounds in batches, 4 to 40 times a second, and being late skews nothing.
//
// Each copy becomes a span, which is a thread's sample for a run of instants. No span ever serves for an instant that
// it is not of. Where a thread has none, its sample is [lost].
package kernel

import (
	"context"
	"slices"
	"time"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/schedule"
	"pmprof/driver/internal/threads"
	"pmprof/stacks"
)

// Probes is the kernel's side of the engine, which is also its only source of time. bpf.Probes has the details.
type Probes interface {
	Now() uint64
	Time(uint64) time.Time
	Wait(until time.Time)
	Interrupt()

	Attach() error
	Detach()
	Reset()
	SetSchedule(period, lasting time.Duration, earlier uint64) (start uint64, err error)

	Admit(pids []int) ([]bpf.Identity, error)
	Dismiss(hostPID uint32)
	Configure(bpf.Task, bpf.Settings, *bpf.Configured)

	Drain(bpf.Listener)
	Inspect(bpf.Task) (bpf.Report, bool)
	StillOff(task bpf.Task, left uint64) bool
	Losses() (records, threads uint64)

	Memory() int64
	Close()
}

const (
	// settling is how long after an instant its copies are expected to be in the ring.
	settling = uint64(bpf.Overdue * 5 / 4)
	// patience is how long rounds wait for a thread's report before it counts as lost.
	patience = uint64(time.Second)
	// longestDelay is for how long the programs go on with a batch that pmprof does not come to collect.
	longestDelay = 10 * time.Second
	// namingTime is how long a runtime may take to name a new thread.
	namingTime = uint64(2 * time.Second)
	// soon is the time to an instant that is wanted at once.
	soon = time.Millisecond
)

// Engine belongs to the sampling goroutine.
type Engine struct {
	engine.Shared
	roster *threads.Roster
	probes Probes
	step   read.Step

	// processes holds the latest process with each pid. One whose pid has passed on may still be on the roster.
	processes map[int]*process
	members   map[*threads.Process]*process
	threads   map[bpf.Task]*thread
	// active holds the threads that rounds must look at, as they came. Any other sleeps on, and is shown so.
	active []*thread
	// emptied holds the processes whose last thread has ended.
	emptied []*process
	wakeups []wakeup
	wakers  stacks.Cache[stacks.Thread, *stacks.Thread]
	// mustList says that there may be threads of which no event will tell.
	mustList bool
	stopped  bool

	batches *schedule.Batches
	batch   batch
	// due holds the instants that have passed and have no round yet. last is the latest that ever was due.
	due  []uint64
	last uint64
	// lastRound is the instant of the last round.
	lastRound uint64

	// learning says that a copy has fallen short, and that the next will hold more.
	learning bool
	losses   losses
	groups   groups
}

// New loads the probes into the kernel. It samples nothing yet.
func New(shared engine.Shared, roster *threads.Roster) (*Engine, error) {
	if err := proc.CheckMemoryAccess(); err != nil {
		return nil, err
	}
	probes, err := bpf.Load(roster.WantsChildren())
	if err != nil {
		return nil, err
	}
	if group := roster.Group(); group != nil && !group.IsHost() {
		probes.FollowMoves()
	}
	return newEngine(shared, roster, probes), nil
}

func newEngine(shared engine.Shared, roster *threads.Roster, probes Probes) *Engine {
	return &Engine{
		Shared: shared, roster: roster, probes: probes, step: read.Step{Extractors: shared.Extractors},
		processes: map[int]*process{}, members: map[*threads.Process]*process{}, threads: map[bpf.Task]*thread{},
	}
}

// KernelMemory returns the bytes of the buffers that the kernel holds for the engine. Any goroutine may ask.
func (e *Engine) KernelMemory() int64 { return e.probes.Memory() }

// Start finds the threads, and learns what their copies must hold.
func (e *Engine) Start(ctx context.Context) error {
	if e.stopped {
		if err := e.restart(); err != nil {
			return err
		}
	}
	if err := e.catchUp(); err != nil {
		return err
	}
	if err := e.step.Prepare(ctx, e.roster.Code()); err != nil {
		return err
	}
	return e.warmUp(ctx)
}

// restart follows a hold, of which nothing is known. Every thread is found anew.
func (e *Engine) restart() error {
	e.stopped = false
	e.batches = nil
	e.due = nil
	e.wakeups = nil
	for _, t := range e.threads {
		e.end(t, e.lastRound)
	}
	e.probes.Reset()
	if err := e.probes.Attach(); err != nil {
		return err
	}
	for _, p := range e.processes {
		p.admitted = 0
		p.doubted = true
	}
	e.mustList = true
	e.groups.nextScan = 0
	e.roster.AddDescendants()
	return nil
}

// warmUp takes instants that are no rounds, until every copy holds all that is wanted of it. So even a single round has
// the whole of a stack that leads on to another, and the values whose places had to be learnt.
func (e *Engine) warmUp(ctx context.Context) error {
	e.step.Wait = func(work func()) { work() }
	defer func() { e.step.Wait = nil }()
	e.learning = true
	for copies := 0; e.learning && copies < read.MaxCopies && ctx.Err() == nil; copies++ {
		e.learning = false
		e.configure()
		if err := e.beginBatch(1, soon); err != nil {
			return err
		}
		e.last = e.batch.end()
		for ready := false; !ready; ready = e.probes.Now() > e.last+settling && e.isReady(e.last) {
			e.probes.Wait(e.probes.Time(max(e.last, e.probes.Now()) + settling))
			if err := e.catchUp(); err != nil {
				return err
			}
			e.readOffCPU(e.last)
		}
	}
	e.configure()
	e.batch = batch{}
	return nil
}

// Collect implements engine.Batched.
func (e *Engine) Collect(wanted engine.Wanted) (result engine.Batch, err error) {
	settled := e.probes.Now() - settling
	e.addDue(settled, wanted)
	finishing := len(e.due) == wanted.Rounds || !e.probes.Time(settled).Before(wanted.Until)
	if !finishing && e.batch.isOver() {
		err = e.nextBatch()
	}
	if err == nil {
		err = e.gather()
	}
	if err != nil {
		return result, err
	}
	result.Rounds, err = e.takeRounds(wanted.Start)
	if err == nil && e.mustList { // A process that is followed by its name has just been found.
		err = e.listThreads()
	}
	e.configure()
	e.noteLosses()
	result.Finished = finishing && len(e.due) == 0
	if last := len(result.Rounds) - 1; result.Finished && last >= 0 {
		e.addLastWakeups(&result.Rounds[last], wanted.Start)
	}
	result.Next = e.nextVisit(wanted.Rounds-len(result.Rounds), wanted.Until)
	if finishing {
		result.Next = e.probes.Time(e.probes.Now() + settling)
	}
	return result, err
}

// gather gets the spans of all threads for the instants that are due.
func (e *Engine) gather() error {
	if err := e.catchUp(); err != nil || len(e.due) == 0 {
		return err
	}
	if moved := e.readOffCPU(e.due[len(e.due)-1]); moved {
		e.probes.Drain(listener{e})
	}
	return nil
}

// catchUp takes in all events so far, and finds out from /proc what those could not tell.
func (e *Engine) catchUp() error {
	e.probes.Drain(listener{e})
	e.recoverFromLosses()
	e.scanGroup()
	e.refreshMappings()
	if !e.mustList {
		return nil
	}
	return e.listThreads()
}

// Idle waits. It returns early if the kernel's buffers fill up, or if a process ends.
func (e *Engine) Idle(until time.Time) { e.probes.Wait(until) }

// Interrupt implements engine.Batched.
func (e *Engine) Interrupt() { e.probes.Interrupt() }

// Stop leaves the host alone. No thread is ever held.
func (e *Engine) Stop() {
	e.stopped = true
	e.probes.Detach()
}

// Close takes everything out of the kernel.
func (e *Engine) Close() {
	clear(e.threads) // Otherwise each process would search them all for its own.
	e.roster.Close()
	e.probes.Close()
}

// activate has the coming rounds look at a thread.
func (e *Engine) activate(t *thread) {
	if !t.active {
		t.active = true
		e.active = append(e.active, t)
	}
}

// deactivate passes over the threads that are gone, or that sleep on as they are shown.
func (e *Engine) deactivate() {
	e.active = slices.DeleteFunc(e.active, func(t *thread) bool {
		t.active = !t.removed && !t.isSettled()
		return !t.active
	})
}
