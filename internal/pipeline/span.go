package pipeline

import (
	"time"

	"pmprof/stacks"
)

// span is a part of a run, and what it holds.
type span struct {
	start                      time.Duration
	rounds, samples, truncated int
	before                     stacks.Pause
	unfinished                 map[*stacks.Stack]bool // caches isTruncated
}

func (s *span) count(round stacks.Round) {
	s.rounds++
	s.samples += len(round.Samples)
	if s.unfinished == nil {
		s.unfinished = map[*stacks.Stack]bool{}
	}
	for _, sample := range round.Samples {
		unfinished, known := s.unfinished[sample.Stack]
		if !known {
			unfinished = isTruncated(sample.Stack)
			s.unfinished[sample.Stack] = unfinished
		}
		if unfinished {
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

// clip turns the info of the run so far into that of the span. The median, longest and share of
// the pauses stay those of the run.
func (s span) clip(info stacks.Info) stacks.Info {
	info.Start, info.Duration = info.Start.Add(s.start), max(0, info.Duration-s.start)
	info.Rounds, info.Samples, info.Truncated = s.rounds, s.samples, s.truncated
	info.Pause.Stops -= s.before.Stops
	info.Pause.Interrupted -= s.before.Interrupted
	return info
}
