package pipeline

import "pmprof/stacks"

// summer joins a thread's equal samples of successive rounds into one, with the sum of their counts. Thousands of
// sleeping threads then pass the stages once, rather than in every round. It serves only where neither a stage nor the
// output can tell the difference.
type summer struct {
	// held has the sample that is being summed at each place of the rounds.
	held []stacks.Sample
	last stacks.Round
}

// canSum says whether the output counts every sample by its stack alone, once for the whole run.
func (p *Pipeline) canSum() bool {
	o := &p.options
	wholeRun := o.Every == 0 && o.Push == "" && o.Watcher == nil && o.Ongoing == nil && o.Writer == nil && !o.fromFiles
	return wholeRun && p.format.OnlySums && p.rules == nil && !p.filters && !p.waits
}

// OnlyReads says that Add changes no sample of the rounds that it is given, since the stages get the sums.
func (p *Pipeline) OnlyReads() bool {
	return p.summer != nil && p.resolver == nil && p.options.MinTime == 0
}

// IgnoresKernelFrames says that they would neither be shown nor recorded.
func (p *Pipeline) IgnoresKernelFrames() bool {
	return p.summer != nil && len(p.recorders) == 0 && !p.labeler.KernelFrames
}

// add returns the round with just the sums that have ended.
func (s *summer) add(round stacks.Round) stacks.Round {
	ended := s.last.Samples[:0]
	if len(s.held) > len(round.Samples) {
		ended = append(ended, s.held[len(round.Samples):]...)
		s.held = s.held[:len(round.Samples)]
	}
	for i := range s.held {
		held, sample := &s.held[i], &round.Samples[i]
		if held.Stack == sample.Stack && held.Thread == sample.Thread && held.Kernel == sample.Kernel && held.Activity == sample.Activity &&
			held.Vars == nil && sample.Vars == nil {
			held.Count += sample.Count
		} else {
			ended = append(ended, *held)
			*held = *sample
		}
	}
	s.held = append(s.held, round.Samples[len(s.held):]...)
	s.last = stacks.Round{Time: round.Time, Source: round.Source, Samples: ended}
	return s.last
}

// rest returns the sums that have not ended.
func (s *summer) rest() stacks.Round {
	return stacks.Round{Time: s.last.Time, Source: s.last.Source, Samples: s.held}
}
