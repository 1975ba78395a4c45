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

// polling is the schedule of an engine that looks at the threads in each round.
type polling struct {
	schedule *schedule.Schedule
	// next is when the next round is due, and flushed is when rounds were last delivered.
	next, flushed time.Time
	// raisedPriority says that the sampling thread's priority was raised.
	raisedPriority bool
}

// poll takes each round when it is due. It returns why the run has ended, or "" if it is only on hold.
func (s *sampling) poll(ctx context.Context, e engine.Polling) (ended string, err error) {
	s.raisedPriority = osthread.RaisePriority()
	s.next = time.Now()
	if s.schedule == nil {
		s.schedule = schedule.New(s.next, s.options.Rate, s.options.MaxPause, s.shared.Meter)
	}
	s.schedule.Resume(s.next)
	for ended == "" && err == nil && s.holders.Load() == 0 {
		ended, err = s.step(ctx, e)
	}
	return ended, err
}

// step takes a round or waits for a while, and returns why the run has ended, if it has.
func (s *sampling) step(ctx context.Context, e engine.Polling) (ended string, err error) {
	now := time.Now()
	wake := earliest(s.next, s.deadline())
	switch {
	case !now.Before(s.deadline()):
		return timeWasUp, nil
	case ctx.Err() != nil:
		return causeOf(ctx), nil
	case now.Before(wake):
		e.Idle(earliest(wake, now.Add(longestIdle)))
		return "", nil
	case s.queue.Full():
		s.shared.Meter.Note("rounds were skipped, because names, rules or the output could not keep up")
		s.next = s.schedule.Next(now, 0)
		return "", nil
	}
	err = s.takeRound(e, now)
	switch {
	case errors.Is(err, threads.ErrExited):
		return err.Error(), nil
	case err == nil && s.taken == s.options.Rounds:
		return allRoundsTaken, nil
	}
	return "", err
}

func (s *sampling) takeRound(e engine.Polling, now time.Time) error {
	before := osthread.CPUTime()
	changes, err := e.Round(now)
	if err != nil {
		return err
	}
	s.push(rounds.Taken{Time: now.Sub(s.start), Changes: changes})
	s.next = s.schedule.Next(time.Now(), osthread.CPUTime()-before)
	// Waking the other goroutine costs more than a round, so rounds are delivered in batches.
	if s.next.Sub(s.flushed) > schedule.BatchLength {
		s.flushed = time.Now()
		s.queue.Flush()
	}
	const roundsBetweenNotes = 64
	if s.taken%roundsBetweenNotes == 0 {
		s.noteRate()
	}
	return nil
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
	} else if !s.raisedPriority {
		remedy = "threads that share pmprof's CPU may be seen running too seldom; with sudo pmprof can raise its priority"
	}
	meter := s.shared.Meter
	hadNoRate := s.taken == s.options.Rounds && s.taken <= 2 // It was asked for only a round or two.
	meter.NoteIf(ticks.ByBudget*20 > ticks.Ticks && !hadNoRate,
		"the rate was lowered to keep each thread's pauses within %.3g%% of its time (--max-pause)", s.options.MaxPause*100)
	meter.NoteIf(many(ticks.ByDuty), "the rate was lowered, because rounds took most of a CPU; select fewer threads")
	meter.NoteIf(many(ticks.Missed) && s.options.Rounds != 1, "%d of %d ticks came too late and were skipped; %s", ticks.Missed, ticks.Ticks, remedy)
}
