// Package folded reads and writes folded stacks, the input of flamegraph.pl:
//
//	main;serve;parse 12
package folded

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"pmprof/stacks"
)

// Writer writes a line per distinct stack, in sorted order. Its zero value is ready.
type Writer struct{ profile stacks.Profile }

// Add counts a labelled round.
func (w *Writer) Add(round stacks.Round) { w.profile.Add(round) }

// Write writes all that was added so far.
func (w *Writer) Write(out io.Writer, _ stacks.Info) error {
	counts := w.counts()
	buffer := bufio.NewWriter(out)
	for _, stack := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintln(buffer, stack, stacks.FormatCount(counts[stack])) // Flush has the error
	}
	return buffer.Flush()
}

// WriteDifferential writes each stack with two counts, which flamegraph.pl draws as a differential.
// The first is scaled, so that both columns add up to the total after. Before must have samples.
//
//	main;serve;parse 12.5 30
func WriteDifferential(out io.Writer, before, after *Writer) error {
	first, second := before.counts(), after.counts()
	scale := after.profile.Total() / before.profile.Total()
	either := maps.Clone(first)
	maps.Copy(either, second)
	buffer := bufio.NewWriter(out)
	for _, stack := range slices.Sorted(maps.Keys(either)) {
		fmt.Fprintln(buffer, stack, stacks.FormatCount(first[stack]*scale), stacks.FormatCount(second[stack]))
	}
	return buffer.Flush()
}

// counts is by the text of a stack, since two labels may be one once they are safe.
func (w *Writer) counts() map[string]float64 {
	counts, safe := map[string]float64{}, map[string]string{}
	for _, row := range w.profile.Rows() {
		for i, label := range row.Labels {
			if safe[label] == "" {
				safe[label] = safeLabel(label)
			}
			row.Labels[i] = safe[label]
		}
		counts[cmp.Or(strings.Join(row.Labels, ";"), safeLabel(""))] += row.Count
	}
	return counts
}

// flamegraph.pl takes a file with a leaf such as "worker 3" for a differential.
var trailingNumber = regexp.MustCompile(` (\p{Nd}+(\.\p{Nd}*)?)$`)

// safeLabel returns the form of a label that flamegraph.pl reads as one frame. It is never empty.
func safeLabel(label string) string {
	label = strings.TrimSpace(strings.ReplaceAll(stacks.Printable(label), ";", ":"))
	label = trailingNumber.ReplaceAllString(label, "_$1")
	if label == "#" || strings.HasPrefix(label, "# ") { // would be read back as a comment
		label = "#_" + label[min(2, len(label)):]
	}
	return cmp.Or(label, "[blank]")
}
