package driver

import (
	"context"
	"errors"
	"os"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/round"
	"pmprof/stacks"
)

// source gives rounds: of local processes through an engine, or of a foreign one. Begin, Round, Idle
// and Release are called from one OS thread, which ends after Release.
type source interface {
	// Ready does what must not count as time sampled.
	Ready(ctx context.Context) error
	Begin() error
	Round() (changes []round.Change, alive bool, err error)
	Idle(until time.Time)
	// Release finishes every shot and lets go of every thread. Ready and Begin may follow.
	Release()
	Close()

	// Any goroutine may call these. Err is a failure that came outside a call.
	Err() error
	Processes() []stacks.Process
	Helpers() []int
	Abandon()
}

// glance is how long the sampling thread waits at most before it looks whether it should stop.
const glance = 50 * time.Millisecond

// Sampler is one run. Any goroutine may call its methods, but for Run and Close.
type Sampler struct {
	options Options
	source  source
	meter   *round.Meter
	// gate is read-locked while threads may be held, and holders counts those who want it.
	gate    sync.RWMutex
	holders atomic.Int32

	mu         sync.Mutex
	start, end time.Time
	ended      string
}

// run is the state of the sampling goroutine.
type run struct {
	*Sampler
	queue    *round.Queue
	schedule *round.Schedule
	taken    int
	// favoured says that the sampling thread's priority was raised.
	favoured bool
}

// Run samples until the duration or the rounds are done, the processes have exited, the context is
// cancelled or each fails. each gets every round that was taken, in order, on the calling goroutine;
// no thread ever waits for it. The context's cause becomes Info.Ended. Call Run once.
func (s *Sampler) Run(ctx context.Context, each func(stacks.Round) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r := &run{Sampler: s, queue: round.NewQueue(s.meter)}
	sampled := make(chan error)
	go func() {
		err := r.sample(ctx)
		r.queue.Close()
		sampled <- err
	}()
	err := r.queue.Deliver(each)
	cancel(errors.New("an error"))
	if err = errors.Join(err, <-sampled); err == nil {
		err = s.source.Err() // gdb may have failed while it named the last rounds
	}
	r.takeNotes()
	return err
}

func (r *run) sample(ctx context.Context) (err error) {
	for ended := ""; ended == ""; {
		r.gate.RLock()
		if err = r.source.Ready(ctx); err == nil {
			ptrace.OnOwnThread(func() { ended, err = r.sampleUntilHeld(ctx) })
		} else if r.source.Release(); ctx.Err() != nil {
			ended, err = endOf(ctx), nil
		}
		r.gate.RUnlock()
		if err != nil {
			ended = "an error"
		}
		r.mu.Lock()
		r.ended = ended
		r.mu.Unlock()
	}
	return err
}

func endOf(ctx context.Context) string {
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return cause.Error()
	}
	return "it was cancelled"
}

// sampleUntilHeld returns why the run ended, or "" if it is only on hold.
func (r *run) sampleUntilHeld(ctx context.Context) (ended string, err error) {
	if err := r.source.Begin(); err != nil {
		return "", err
	}
	defer r.source.Release()
	r.favoured = ptrace.RaisePriority()
	next := r.resume()
	defer func() {
		if ended != "" || err != nil {
			r.mu.Lock()
			r.end = time.Now()
			r.mu.Unlock()
		}
	}()
	for deadline := r.start.Add(r.options.Duration); r.holders.Load() == 0; {
		now := time.Now()
		switch timed := r.options.Duration > 0; {
		case ctx.Err() != nil:
			return endOf(ctx), nil
		case timed && !now.Before(deadline) && r.taken > 0:
			return "the time was up", nil
		case timed && deadline.Before(next):
			r.source.Idle(earliest(deadline, now.Add(glance)))
		case now.Before(next):
			r.source.Idle(earliest(next, now.Add(glance)))
		default:
			if next, ended, err = r.takeRound(now); ended != "" || err != nil {
				return ended, err
			}
		}
	}
	return "", nil
}

// resume starts the clock, or carries on after a hold, and returns the time of the next tick.
func (r *run) resume() time.Time {
	now := time.Now()
	if r.schedule == nil {
		r.mu.Lock()
		r.start = now
		r.mu.Unlock()
		r.schedule = round.NewSchedule(now, r.options.Rate, r.options.MaxPause, r.meter)
	} else {
		r.meter.Note("sampling was on hold for a while, which counts in the duration and so lowers the rate")
	}
	r.schedule.Resume(now)
	return now
}

func (r *run) takeRound(now time.Time) (next time.Time, ended string, err error) {
	if r.queue.Full() {
		r.meter.Note("rounds were skipped, because names, rules or the output could not keep up")
		return r.schedule.Next(now, 0), "", nil
	}
	before := ptrace.CPUTime()
	changes, alive, err := r.source.Round()
	if alive {
		r.queue.Push(now.Sub(r.start), changes)
		r.taken++
	}
	switch {
	case err != nil:
	case !alive:
		ended = "the process exited"
	case r.taken == r.options.Rounds:
		ended = "all rounds were taken"
	}
	next = r.schedule.Next(time.Now(), ptrace.CPUTime()-before)
	r.queue.Flush(next)
	return next, ended, err
}

func earliest(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

// takeNotes says why the rate fell short, and where names are lacking.
func (r *run) takeNotes() {
	if s := r.schedule; s != nil {
		const enough = 10 // of a short run, a few ticks say nothing
		many := func(ticks int) bool { return ticks >= enough && ticks*20 > s.Ticks }
		if s.ByBudget*20 > s.Ticks && r.taken > 2 {
			r.meter.Note("the rate was lowered to keep each thread's pauses within %.3g%% of its time (--max-pause)", r.options.MaxPause*100)
		}
		if many(s.ByDuty) {
			r.meter.Note("the rate was lowered, because rounds took most of a CPU; select fewer threads")
		}
		if many(s.Missed) {
			remedy := "lower the rate"
			if !r.favoured {
				remedy = "threads that share pmprof's CPU may be seen running too seldom; with sudo pmprof can raise its priority"
			}
			r.meter.Note("%d of %d ticks came too late and were skipped; %s", s.Missed, s.Ticks, remedy)
		}
	}
	const mostModules = 5
	if share, modules := r.queue.Unnamed(); share >= 0.1 {
		for i := range modules {
			modules[i] = path.Base(modules[i])
		}
		r.meter.Note("%.0f%% of the frames have no name, for lack of symbols in %s; 'pmprof doctor -p PID' tells what to install",
			share*100, strings.Join(modules[:min(len(modules), mostModules)], ", "))
	}
}

// Info describes the run so far.
func (s *Sampler) Info() stacks.Info {
	info := stacks.Info{
		Command: os.Args, Processes: s.source.Processes(), Engine: string(s.options.Engine),
		Rate: s.options.Rate, Captures: s.options.Captures,
	}
	info.Host, _ = os.Hostname()
	s.mu.Lock()
	info.Start, info.Ended = s.start, s.ended
	if !s.end.IsZero() {
		info.Duration = s.end.Sub(s.start)
	} else if !s.start.IsZero() {
		info.Duration = time.Since(s.start)
	}
	s.mu.Unlock()
	s.meter.Fill(&info)
	return info
}

// Hold lets go of every thread, and takes no round until resume is called. Call it before the
// program is suspended.
func (s *Sampler) Hold() (resume func()) {
	s.holders.Add(1)
	s.gate.Lock()
	return sync.OnceFunc(func() {
		s.holders.Add(-1)
		s.gate.Unlock()
	})
}

// Abandon makes a cancelled Run stop waiting for gdb. Frames that have no name yet get none.
func (s *Sampler) Abandon() { s.source.Abandon() }

// Helpers returns the pids of the gdbs that work for the sampler.
func (s *Sampler) Helpers() []int { return s.source.Helpers() }

// Close ends gdb and frees the sampler's files. Info still works afterwards.
func (s *Sampler) Close() { s.source.Close() }
