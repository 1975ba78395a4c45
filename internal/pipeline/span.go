package pipeline

import (
	"time"

	"pmprof/stacks"
)

// Span is a part of a run, and what it holds.
type Span struct {
	// Start counts from the start of the run, and Before is what the pauses had cost until then.
	Start  time.Duration
	Before stacks.Pause

	rounds, samples, truncated int
	isTruncated                stacks.Cache[*stacks.Stack, bool]
}

// Count takes a round of the span, as it was sampled.
func (s *Span) Count(round stacks.Round) {
	const maxStacks = 1 << 20
	s.rounds++
	s.samples += len(round.Samples)
	truncated := false
	for i := range round.Samples {
		if stack := round.Samples[i].Stack; i == 0 || stack != round.Samples[i-1].Stack {
			truncated = s.isTruncated.Load(stack, isTruncated, maxStacks)
		}
		if truncated {
			s.truncated++
		}
	}
}

func isTruncated(s *stacks.Stack) bool {
	for s.Depth() > 1 {
		s = s.Parent()
	}
	return s != nil && s.Leaf().Name == stacks.Truncated
}

// Clip turns the info of the run so far into that of the span. The median, longest and share of
// the pauses stay those of the run.
func (s Span) Clip(info stacks.Info) stacks.Info {
	info.Start, info.Duration = info.Start.Add(s.Start), max(0, info.Duration-s.Start)
	info.Rounds, info.Samples, info.Truncated = s.rounds, s.samples, s.truncated
	info.Pause.Stops -= s.Before.Stops
	info.Pause.Interrupted -= s.Before.Interrupted
	return info
}
