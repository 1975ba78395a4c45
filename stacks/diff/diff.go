// Package diff compares two profiles by their shares, so that runs of any length can be compared.
package diff

import (
	"io"

	"pmprof/stacks"
	"pmprof/stacks/folded"
	"pmprof/stacks/page"
)

// noiseErrors is how many standard errors a change must exceed to be more than noise. With the
// usual 2, one function in twenty would stand out between two runs of the same work.
const noiseErrors = 3

// Side is one of the two profiles. To be written, each must have samples.
type Side struct {
	Name  string
	sums  []stacks.Sample
	index map[*stacks.Stack]int
	total float64
}

// Add counts a labelled round.
func (s *Side) Add(round stacks.Round) {
	if s.index == nil {
		s.index = map[*stacks.Stack]int{}
	}
	for _, sample := range round.Samples {
		at, ok := s.index[sample.Stack]
		if !ok {
			at = len(s.sums)
			s.index[sample.Stack] = at
			s.sums = append(s.sums, stacks.Sample{Thread: sample.Thread, Stack: sample.Stack})
		}
		s.sums[at].Count += sample.Count
		s.total += sample.Count
	}
}

// Total returns the weight of all samples.
func (s *Side) Total() float64 { return s.total }

// WritePage writes a red and blue flame graph.
func WritePage(w io.Writer, before, after *Side) error {
	return page.WriteComparison(w, page.Side{Name: before.Name, Samples: before.sums}, page.Side{Name: after.Name, Samples: after.sums}, noiseErrors)
}

// WriteFolded writes the two columns that flamegraph.pl draws as a differential.
func WriteFolded(w io.Writer, before, after *Side) error {
	var first, second folded.Writer
	first.Add(stacks.Round{Samples: before.sums})
	second.Add(stacks.Round{Samples: after.sums})
	return folded.WriteDifferential(w, &first, &second)
}
