package driver

import (
	"context"
	"errors"
	"time"

	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/schedule"
	"pmprof/driver/internal/threads"
)

const (
	// longestIdle is how long the sampling thread waits at most before it looks whether it should stop.
	longestIdle = 50 * time.Millisecond
	// endedByError is the Info.Ended of a run that failed.
	endedByError = "an error"
)

// sampling is the goroutine that takes rounds when they are due.
type sampling struct {
	*Sampler
	queue    *rounds.Queue
	schedule *schedule.Schedule
	// next is when the next round is due, and taken counts the rounds so far.
	next  time.Time
	taken int
	// favoured says that the sampling thread's priority was raised.
	favoured bool
	// goroutines are the samples to add to the only round.
	goroutines []rounds.Change
}

// run takes rounds until the run ends. A hold ends the OS thread, and another carries on afterwards.
func (s *sampling) run(ctx context.Context) (err error) {
	if s.options.Goroutines && s.roster != nil {
		s.goroutines = s.readGoroutines(s.roster.Processes())
	}
	for ended := ""; ended == ""; {
		s.gate.RLock()
		osthread.Run(func() { ended, err = s.runUntilHeld(ctx) })
		s.gate.RUnlock()
		if err != nil {
			ended = endedByError
		}
		s.noteRate()
		s.mu.Lock()
		s.ended = ended
		s.mu.Unlock()
	}
	return err
}

// runUntilHeld returns why the run ended, or "" if it is only on hold.
func (s *sampling) runUntilHeld(ctx context.Context) (ended string, err error) {
	defer s.engine.Stop()
	if err := s.engine.Start(ctx); err != nil && ctx.Err() == nil {
		return "", err
	}
	if ctx.Err() != nil && s.schedule == nil {
		return causeOf(ctx), nil
	}
	s.favoured = osthread.RaisePriority()
	s.resume()
	for ended == "" && err == nil {
		if s.holders.Load() > 0 {
			return "", nil
		}
		ended, err = s.step(ctx)
	}
	s.mu.Lock()
	s.end = time.Now()
	s.mu.Unlock()
	return ended, err
}

// step takes a round or waits for a while, and returns why the run has ended, if it has.
func (s *sampling) step(ctx context.Context) (ended string, err error) {
	now := time.Now()
	wake := s.next
	// Even a run whose time passed while it was on hold takes one round.
	if s.options.Duration > 0 && s.taken > 0 {
		deadline := s.start.Add(s.options.Duration)
		if !now.Before(deadline) {
			return "the time was up", nil
		}
		wake = earliest(wake, deadline)
	}
	switch {
	case ctx.Err() != nil:
		return causeOf(ctx), nil
	case now.Before(wake):
		s.engine.Idle(earliest(wake, now.Add(longestIdle)))
		return "", nil
	case s.queue.Full():
		s.shared.Meter.Note("rounds were skipped, because names, rules or the output could not keep up")
		s.next = s.schedule.Next(now, 0)
		return "", nil
	}
	err = s.takeRound(now)
	switch {
	case errors.Is(err, threads.ErrExited):
		return err.Error(), nil
	case err == nil && s.taken == s.options.Rounds:
		return "all rounds were taken", nil
	}
	return "", err
}

// takeRound is the first half of a sample's way: the engine finds the threads that have run, copies their
// stacks, and has them walked. The second half is Sampler.deliver.
func (s *sampling) takeRound(now time.Time) error {
	before := osthread.CPUTime()
	changes, err := s.engine.Round(engine.Tick{Time: now, Period: s.schedule.Period()})
	if err != nil {
		return err
	}
	changes = append(changes, s.goroutines...)
	s.queue.Push(rounds.Taken{Time: now.Sub(s.start), Changes: changes, Unused: s.shared.Modules.TakeUnused()})
	s.taken++
	s.next = s.schedule.Next(time.Now(), osthread.CPUTime()-before)
	s.queue.Flush(s.next)
	const roundsBetweenNotes = 64
	if s.taken%roundsBetweenNotes == 0 {
		s.noteRate()
	}
	return nil
}

// resume starts the clock, or carries on after a hold.
func (s *sampling) resume() {
	now := time.Now()
	if s.schedule == nil {
		s.mu.Lock()
		s.start = now
		s.mu.Unlock()
		s.schedule = schedule.New(now, s.options.Rate, s.options.MaxPause, s.shared.Meter)
	} else {
		s.shared.Meter.Note("sampling was on hold for a while, which counts in the duration and so lowers the rate")
	}
	s.schedule.Resume(now)
	s.next = now
}

// noteRate says why the rate has fallen short so far.
func (s *sampling) noteRate() {
	ticks := s.schedule
	if ticks == nil {
		return
	}
	const enough = 10 // Of a short run, a few ticks say nothing.
	many := func(count int) bool { return count >= enough && count*20 > ticks.Ticks }
	remedy := "lower the rate"
	if len(s.options.Captures) > 0 {
		remedy = "with captures, rounds wait while gdb names new addresses, which is mostly in the first seconds"
	} else if !s.favoured {
		remedy = "threads that share pmprof's CPU may be seen running too seldom; with sudo pmprof can raise its priority"
	}
	meter := s.shared.Meter
	meter.NoteIf(ticks.ByBudget*20 > ticks.Ticks && s.taken > 2,
		"the rate was lowered to keep each thread's pauses within %.3g%% of its time (--max-pause)", s.options.MaxPause*100)
	meter.NoteIf(many(ticks.ByDuty), "the rate was lowered, because rounds took most of a CPU; select fewer threads")
	meter.NoteIf(many(ticks.Missed) && s.options.Rounds != 1, "%d of %d ticks came too late and were skipped; %s", ticks.Missed, ticks.Ticks, remedy)
}

func causeOf(ctx context.Context) string {
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return cause.Error()
	}
	return "it was cancelled"
}

func earliest(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
