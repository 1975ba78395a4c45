// Package folded reads and writes folded stacks, the input of flamegraph.pl:
//
//	main;serve;parse 12
package folded

import (
	"bufio"
	"cmp"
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
	counts := map[string]float64{} // two labels may be one once they are safe
	safe := map[string]string{}
	for _, row := range w.profile.Rows() {
		for i, label := range row.Labels {
			if safe[label] == "" {
				safe[label] = Label(label)
			}
			row.Labels[i] = safe[label]
		}
		counts[cmp.Or(strings.Join(row.Labels, ";"), Label(""))] += row.Count
	}
	buffer := bufio.NewWriter(out)
	for _, stack := range slices.Sorted(maps.Keys(counts)) {
		_, _ = buffer.WriteString(stack + " " + stacks.FormatCount(counts[stack]) + "\n") // Flush has the error
	}
	return buffer.Flush()
}

// flamegraph.pl takes a file with a leaf such as "worker 3" for a differential.
var trailingNumber = regexp.MustCompile(` (\p{Nd}+(\.\p{Nd}*)?)$`)

// Label returns the form of a label that flamegraph.pl reads as one frame. It is never empty.
func Label(label string) string {
	label = strings.TrimSpace(strings.ReplaceAll(stacks.Printable(label), ";", ":"))
	label = trailingNumber.ReplaceAllString(label, "_$1")
	if label == "#" || strings.HasPrefix(label, "# ") { // would be read back as a comment
		label = "#_" + label[min(2, len(label)):]
	}
	return cmp.Or(label, "[blank]")
}
