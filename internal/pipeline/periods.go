package pipeline

import (
	"errors"
	"time"

	"pmprof/stacks"
)

// opener starts the sink of a period. Any goroutine may call info for the period so far.
type opener func(start time.Time, info func() stacks.Info) (Sink, error)

// periods feeds one sink after another, each for a period of the run.
type periods struct {
	// every is the length of a period. With 0, the first sink takes the whole run.
	every time.Duration
	open  opener
	run   func() stacks.Info

	// gathers says that a sink sums its samples by the pointers of their stacks, for the whole period.
	gathers bool

	sink    Sink
	current Span
	written chan error // of the period before, which is written while sampling goes on
	failed  bool
}

// openPeriods opens the first period's sink, before the run has begun. After an error there is no sink.
func openPeriods(every time.Duration, open opener, now time.Time, run func() stacks.Info) (*periods, error) {
	sink, err := open(now, run)
	return &periods{every: every, open: open, run: run, sink: sink}, err
}

// advance moves on to the period that holds the round, and counts the round as it was sampled. If
// the next sink cannot be opened, the old one takes the rest of the run.
func (p *periods) advance(round stacks.Round) (err error) {
	if p.every == 0 {
		return nil
	}
	if !p.failed && round.Time >= p.current.Start+p.every {
		err = p.next(round.Time.Truncate(p.every))
	}
	p.current.Count(round)
	return err
}

func (p *periods) next(start time.Duration) error {
	run := p.run()
	next := Span{Start: start, Before: run.Pause}
	sink, err := p.open(run.Start.Add(start), func() stacks.Info { return next.Clip(p.run()) })
	if err != nil {
		p.failed = true
		return err
	}
	over := p.current.Clip(run)
	over.Duration, over.Ended = p.every, "the period ended"
	write := p.sink.Finish(over)
	p.sink, p.current = sink, next

	earlier := p.wait()
	written := make(chan error, 1)
	p.written = written
	go func() { written <- write() }()
	return earlier
}

// add hands the sink a round, with its time counted from the start of the period.
func (p *periods) add(round stacks.Round) error {
	round.Shift(-p.current.Start)
	return p.sink.Add(round)
}

// wait returns when the periods that are over have been written.
func (p *periods) wait() error {
	if p.written == nil {
		return nil
	}
	err := <-p.written
	p.written = nil
	return err
}

// close ends the last period, given the info of the whole run.
func (p *periods) close(run stacks.Info) error {
	if p.every > 0 {
		run = p.current.Clip(run)
	}
	earlier := p.wait()
	return errors.Join(p.sink.Finish(run)(), earlier)
}
