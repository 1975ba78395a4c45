package pipeline

import (
	"cmp"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// patience returns how long rounds may be held back for their wakers.
func (p *Pipeline) patience() time.Duration {
	o := &p.options
	if o.Watcher != nil || o.Ongoing != nil || p.format.Stream != nil && !o.fromFiles {
		return waiting.LivePatience
	}
	return waiting.FullPatience
}

// resolveHolders has the stages hold rounds back for their wakers, if the output or a rule asks for holders.
func (s *Stages) resolveHolders(outputAsks bool, patience time.Duration) {
	if outputAsks || s.rules != nil && s.rules.AsksForHolders() {
		s.resolver = &waiting.Resolver{Patience: patience}
	}
}

// resolve takes a round as it was sampled, and hands next those that are ready for Apply.
func (s *Stages) resolve(round stacks.Round, next func(stacks.Round) error) error {
	switch {
	case s.resolver != nil:
		return s.resolver.Add(round, next)
	case s.summer != nil:
		return next(s.summer.add(round))
	}
	return next(round)
}

// flush hands next the rounds that resolve still holds back.
func (s *Stages) flush(next func(stacks.Round) error) error {
	switch {
	case s.resolver != nil:
		return s.resolver.Flush(next)
	case s.summer != nil && len(s.summer.held) > 0:
		return next(s.summer.rest())
	}
	return nil
}

// begin gives a writer the info of the run, if it needs that before the first round.
func begin(writer stacks.Writer, info stacks.Info) {
	if w, ok := writer.(interface{ Begin(stacks.Info) }); ok {
		w.Begin(info)
	}
}

// Rounds hands each of some rounds to a function, and stops at its first error.
type Rounds func(each func(stacks.Round) error) error

// Replayer is the type of Pipeline.Replay.
type Replayer func(rounds Rounds, info stacks.Info, into stacks.Writer) error

// Replay passes rounds as they were sampled into a writer, through stages like the pipeline's that start
// afresh. The rules print nothing this time. Any goroutine may call it, also after Close.
func (p *Pipeline) Replay(rounds Rounds, info stacks.Info, into stacks.Writer) error {
	s := &Stages{cachingStages: p.fresh, filters: p.filters, waits: p.waits, ruleValues: p.ruleValues}
	if p.rules != nil {
		rules, err := p.rules.Again()
		if err != nil {
			return err
		}
		defer rules.Close()
		s.rules = rules
	}
	s.resolveHolders(true, waiting.FullPatience)
	s.Begin(func() stacks.Info { return info })
	begin(into, info)
	show := func(round stacks.Round) error {
		err := s.Apply(&round)
		into.Add(round)
		return err
	}
	return cmp.Or(rounds(func(round stacks.Round) error { return s.resolve(round, show) }), s.flush(show))
}
