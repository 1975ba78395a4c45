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
	Name string
	stacks.Profile
	// sums keeps the frames' modules and lines, for the page.
	sums stacks.List[*stacks.Stack, stacks.Sample]
}

// Add counts a labelled round.
func (s *Side) Add(round stacks.Round) {
	s.Profile.Add(round)
	for _, sample := range round.Samples {
		s.sums.Get(sample.Stack, func() stacks.Sample { return stacks.Sample{Stack: sample.Stack} }).Count += sample.Count
	}
}

// WritePage writes a red and blue flame graph.
func WritePage(w io.Writer, before, after *Side) error {
	return page.WriteComparison(w, page.Side{Name: before.Name, Samples: before.sums.Values}, page.Side{Name: after.Name, Samples: after.sums.Values}, noiseErrors)
}

// WriteFolded writes the two columns that flamegraph.pl draws as a differential.
func WriteFolded(w io.Writer, before, after *Side) error {
	var first, second folded.Writer
	first.Add(stacks.Round{Samples: before.sums.Values})
	second.Add(stacks.Round{Samples: after.sums.Values})
	return folded.WriteDifferential(w, &first, &second)
}
