package driver

import (
	"context"
	"errors"
	"time"

	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/rounds"
)

const (
	// longestIdle is how long the sampling thread waits at most before it looks whether it should stop.
	longestIdle = 50 * time.Millisecond
	// endedByError is the Info.Ended of a run that failed.
	endedByError = "an error"
	// These two are those of a run that has got what it was asked for.
	timeWasUp      = "the time was up"
	allRoundsTaken = "all rounds were taken"
)

// sampling is the goroutine that takes rounds when they are due.
type sampling struct {
	*Sampler
	queue *rounds.Queue
	// taken counts the rounds so far.
	taken int
	polling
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
	if ctx.Err() != nil && s.start.IsZero() {
		return causeOf(ctx), nil
	}
	s.resume()
	switch e := s.engine.(type) {
	case engine.Batched:
		ended, err = s.collectBatches(ctx, e)
	case engine.Polling:
		ended, err = s.poll(ctx, e)
	}
	if ended == "" && err == nil {
		return "", nil
	}
	s.mu.Lock()
	s.end = time.Now()
	s.mu.Unlock()
	return ended, err
}

// resume starts the clock, or carries on after a hold.
func (s *sampling) resume() {
	if !s.start.IsZero() {
		s.shared.Meter.Note("sampling was on hold for a while, which counts in the duration and so lowers the rate")
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.start = time.Now()
}

// deadline returns when the run ends at the latest. Even a run whose time passed while it was on hold takes one round.
func (s *sampling) deadline() time.Time {
	const never = 100 * 365 * 24 * time.Hour
	if s.options.Duration == 0 || s.taken == 0 {
		return s.start.Add(never)
	}
	return s.start.Add(s.options.Duration)
}

// push queues a round whose stacks have been walked, for Sampler.deliver to name.
func (s *sampling) push(round rounds.Taken) {
	round.Changes = append(round.Changes, s.goroutines...)
	round.Unused = s.shared.Modules.TakeUnused()
	s.queue.Push(round)
	s.taken++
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
