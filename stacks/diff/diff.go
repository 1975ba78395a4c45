// Package diff compares two profiles by their shares, so that runs of any length can be compared.
package diff

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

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

// WriteFolded writes each stack with two counts, which flamegraph.pl draws as a differential. The
// first is scaled, so that both columns add up to the total after:
//
//	main;serve;parse 12.5 30
func WriteFolded(w io.Writer, before, after *Side) error {
	counts := map[string][2]float64{}
	safe := map[string]string{}
	for column, side := range []*Side{before, after} {
		for _, sum := range side.sums {
			labels := sum.Stack.Labels()
			for i, label := range labels {
				if safe[label] == "" {
					safe[label] = folded.Label(label)
				}
				labels[i] = safe[label]
			}
			line := cmp.Or(strings.Join(labels, ";"), folded.Label(""))
			pair := counts[line]
			pair[column] += sum.Count
			counts[line] = pair
		}
	}
	out := bufio.NewWriter(w)
	for _, line := range slices.Sorted(maps.Keys(counts)) {
		pair := counts[line]
		fmt.Fprintln(out, line, stacks.FormatCount(pair[0]*(after.total/before.total)), stacks.FormatCount(pair[1]))
	}
	return out.Flush()
}
