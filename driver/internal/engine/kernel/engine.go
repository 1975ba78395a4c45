// Package kernel is the engine that stops nothing and never uses ptrace. The kernel's clocks copy the
// threads that run. All other threads hold still by themselves, so their stacks are read where they lie.
//
// What pmprof sees when it wakes is skewed by its own waking. So the state of a thread in a round is not
// the one that was seen then, but follows the clocks and the scheduler's accounting; see account.go.
package kernel

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
)

const (
	// longestClockPeriod keeps a sample close to its round, however seldom rounds are.
	longestClockPeriod = 12 * time.Millisecond
	// clockLife is how long the clocks keep one period. Any period can fall in step with the process's work,
	// which must not last long enough to bend a short run. But each change costs half a tick on every CPU.
	clockLife = 500 * time.Millisecond
	// drainInterval is how long the kernel's buffers are left alone at most.
	drainInterval = 25 * time.Millisecond
	// A clock's sample takes about fixedCost from the thread, and costPerKiB more for what it copies.
	fixedCost  = 17 * time.Microsecond
	costPerKiB = 250 * time.Nanosecond
)

// Engine belongs to the sampling goroutine.
type Engine struct {
	engine.Shared
	roster *threads.Roster
	probes *bpf.Probes
	step   read.Step

	processes map[*threads.Process]*process
	// population weighs the threads and processes by what it costs to look at them all.
	population int
	// bySlot leads from a wakeup to the threads that it may be of. It is nil until wakeups are watched.
	bySlot       map[uint16][]*thread
	cannotWatch  bool
	observations []bpf.Task

	// round counts the rounds, rehearsals too. now is the time of this one, interval is the time since the
	// last, and usualInterval is the average of that.
	round                   int
	now                     uint64
	interval, usualInterval float64
	// The rehearsals of the last start began with round firstRehearsal.
	rehearsing     bool
	firstRehearsal int
	// chased is how long this round has chased threads.
	chased time.Duration
	// learning says that a stack could not be finished, and that the next copy will hold more of it.
	learning bool

	// The clocks have run with clockPeriod since clocksSet. sampleCost is the recent peak of what a sample takes.
	clockPeriod, sampleCost time.Duration
	clocksSet, drained      time.Time
	inbox                   inbox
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
	return &Engine{Shared: shared, roster: roster, probes: probes, processes: map[*threads.Process]*process{}, sampleCost: fixedCost}, nil
}

// KernelMemory returns the bytes of the buffers that the kernel holds for the engine. Any goroutine may ask.
func (e *Engine) KernelMemory() int64 { return e.probes.Memory }

// Start starts the clocks, and rehearses rounds until every thread has a whole stack, so that even a
// single round has them all.
func (e *Engine) Start(ctx context.Context) error {
	// During a hold, a process may have ended and its pid may have passed to another.
	for _, p := range slices.Clone(e.roster.Processes()) {
		if p.HasExited() {
			e.roster.RemoveProcess(p, nil)
		}
	}
	period := time.Millisecond
	if err := e.runClocks(period); err != nil {
		return err
	}
	e.catchUp()
	e.rehearsing = true
	e.firstRehearsal = e.round + 1
	defer func() { e.rehearsing = false }()
	for rehearsals := 0; rehearsals < 3*read.MaxCopies && ctx.Err() == nil; rehearsals++ {
		e.learning = false
		if err := e.sampleAll(); err != nil {
			return err
		}
		if rehearsals > 0 && !e.learning {
			break
		}
		// The clocks tick after one period, and their copy must be finished when the next rehearsal begins. It
		// can be far larger than the last one, or the host can be slow, so each rehearsal allows it more time.
		period = min(max(period*9/8, 8*e.sampleCost), longestClockPeriod)
		if err := e.runClocks(period); err != nil {
			return err
		}
		osthread.Sleep(time.Now().Add(period * 7 / 4))
	}
	e.inbox.lostBefore = e.probes.LostSamples() - e.inbox.lostSamples
	e.clocksSet = time.Time{}
	return nil
}

// Round implements engine.Engine.
func (e *Engine) Round(tick engine.Tick) ([]rounds.Change, error) {
	e.roster.BeginRound()
	if e.usualInterval == 0 {
		e.usualInterval = float64(tick.Period)
	}
	if err := e.sampleAll(); err != nil {
		return nil, err
	}
	e.usualInterval += (e.interval - e.usualInterval) / 64
	if err := e.tuneClocks(tick); err != nil {
		return nil, err
	}
	return e.roster.EndRound()
}

// sampleAll is a round: it sees what each thread is doing, takes in what the kernel has gathered since the
// last, and gives each thread that has stirred its sample.
func (e *Engine) sampleAll() error {
	now := bpf.Now()
	e.interval = float64(now - e.now)
	if e.now == 0 {
		e.interval = 1
	}
	e.now = now
	e.round++
	e.chased = 0
	e.observations = e.observations[:0]
	// The news may tell of new threads, which must be in this round too.
	for range 2 {
		if err := e.observe(); err != nil {
			return err
		}
		if births := e.drain(now); births == 0 {
			break
		}
	}
	e.dealClockSamples()
	for i := 0; i < len(e.roster.Processes()); {
		p := e.processes[e.roster.Processes()[i]]
		e.sampleProcess(p)
		if len(p.threads) == 0 && !e.rehearsing && p.HasExited() {
			e.roster.RemoveProcess(p.Process, nil)
		} else {
			i++
		}
	}
	return nil
}

// tuneClocks keeps the clocks a little faster than the rounds, so that a round seldom has to use the same
// tick as the one before, and slow enough for the budget.
func (e *Engine) tuneClocks(tick engine.Tick) error {
	const fastest, slowest = 0.6, 0.9
	e.Meter.AssumeCost(time.Duration(float64(e.sampleCost) / fastest))
	affordable := time.Duration(float64(e.sampleCost) / min(e.MaxPause, 0.25))
	e.sampleCost -= (e.sampleCost - fixedCost) / 64
	base := min(tick.Period, longestClockPeriod)
	shortest := max(time.Duration(fastest*float64(base)), affordable)
	longest := time.Duration(float64(shortest) * slowest / fastest)
	fits := e.clockPeriod > shortest*3/4 && e.clockPeriod < longest*5/4
	if fits && tick.Time.Sub(e.clocksSet) < clockLife {
		return nil
	}
	return e.runClocks(shortest + rand.N(longest-shortest))
}

func (e *Engine) runClocks(period time.Duration) error {
	e.clockPeriod = period
	e.clocksSet = time.Now()
	return e.probes.RunClocks(period)
}

// Idle waits, and empties the kernel's buffers if rounds are far apart. It may return early.
func (e *Engine) Idle(until time.Time) {
	if time.Since(e.drained) >= drainInterval {
		e.drain(bpf.Now())
	}
	if next := e.drained.Add(drainInterval); next.Before(until) {
		until = next
	}
	osthread.Sleep(until)
}

// Stop stops the clocks. No thread is ever held.
func (e *Engine) Stop() { e.probes.StopClocks() }

// Close takes everything out of the kernel.
func (e *Engine) Close() {
	e.roster.Close()
	e.probes.Close()
}
