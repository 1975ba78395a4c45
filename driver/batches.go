package driver

import (
	"context"
	"errors"
	"math"
	"time"

	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/threads"
)

// collectBatches takes the rounds of an engine that keeps its own schedule. It returns why the run has ended, or "" if
// it is only on hold. Either way, it first takes the rounds up to that moment.
func (s *sampling) collectBatches(ctx context.Context, e engine.Batched) (ended string, err error) {
	osthread.LowerNice()
	defer context.AfterFunc(ctx, e.Interrupt)()
	wanted := engine.Wanted{Start: s.start, Rounds: math.MaxInt}
	for interrupted := false; ; {
		if s.options.Rounds > 0 {
			wanted.Rounds = s.options.Rounds - s.taken
		}
		switch {
		case interrupted:
		case ctx.Err() != nil || s.holders.Load() > 0:
			interrupted = true
			wanted.Until = earliest(time.Now(), s.deadline())
		case s.queue.Full():
			s.shared.Meter.Note("samples were lost, because names, rules or the output could not keep up")
			osthread.Sleep(time.Now().Add(longestIdle))
			continue
		default:
			wanted.Until = s.deadline()
		}
		batch, err := e.Collect(wanted)
		for _, round := range batch.Rounds {
			s.push(round)
		}
		if len(batch.Rounds) > 0 {
			s.queue.Flush()
		}
		switch {
		case errors.Is(err, threads.ErrExited):
			return err.Error(), nil
		case err != nil:
			return "", err
		case !batch.Finished:
			e.Idle(batch.Next)
		case s.taken == s.options.Rounds && s.taken > 0:
			return allRoundsTaken, nil
		case !interrupted:
			return timeWasUp, nil
		case ctx.Err() != nil:
			return causeOf(ctx), nil
		default:
			return "", nil
		}
	}
}
