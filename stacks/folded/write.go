// Package folded reads and writes folded stacks, the input of flamegraph.pl:
//
//	main;serve;parse 12
package folded

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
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
	buffer := bufio.NewWriter(out)
	for _, l := range linesOf(w) {
		l.writeStack(buffer)
		fmt.Fprintln(buffer, stacks.FormatCount(l.counts[0])) // Flush has the error
	}
	return buffer.Flush()
}

// WriteDifferential writes each stack with two counts, which flamegraph.pl draws as a differential.
// The first is scaled, so that both columns add up to the total after. Before must have samples.
//
//	main;serve;parse 12.5 30
func WriteDifferential(out io.Writer, before, after *Writer) error {
	scale := after.profile.Total() / before.profile.Total()
	buffer := bufio.NewWriter(out)
	for _, l := range linesOf(before, after) {
		l.writeStack(buffer)
		fmt.Fprintln(buffer, stacks.FormatCount(l.counts[0]*scale), stacks.FormatCount(l.counts[1]))
	}
	return buffer.Flush()
}

// line is a stack, and its count in each of up to two profiles. Its labels are never joined in memory:
// many stacks can share one long label.
type line struct {
	labels []string
	counts [2]float64
}

// linesOf returns the profiles' lines in sorted order. Stacks that are one once their labels are
// safe share a line.
func linesOf(writers ...*Writer) []line {
	var all []line
	safe := map[string]string{}
	for column, w := range writers {
		for _, row := range w.profile.Rows() {
			l := line{labels: row.Labels}
			if len(l.labels) == 0 {
				l.labels = []string{""}
			}
			for i, label := range l.labels {
				if safe[label] == "" {
					safe[label] = safeLabel(label)
				}
				l.labels[i] = safe[label]
			}
			l.counts[column] = row.Count
			all = append(all, l)
		}
	}
	slices.SortFunc(all, compareText)
	merged := all[:0]
	for _, l := range all {
		if last := len(merged) - 1; last >= 0 && slices.Equal(merged[last].labels, l.labels) {
			merged[last].counts[0] += l.counts[0]
			merged[last].counts[1] += l.counts[1]
		} else {
			merged = append(merged, l)
		}
	}
	return merged
}

// compareText orders lines as their joined labels would be.
func compareText(a, b line) int {
	for i := range min(len(a.labels), len(b.labels)) {
		if a.labels[i] != b.labels[i] {
			shared := min(len(a.labels[i]), len(b.labels[i]))
			return cmp.Or(strings.Compare(a.labels[i][:shared], b.labels[i][:shared]),
				cmp.Compare(a.byteAt(i, shared), b.byteAt(i, shared)))
		}
	}
	return cmp.Compare(len(a.labels), len(b.labels))
}

// byteAt returns a byte of a label, or what follows the label: a semicolon, or 0 at the end.
func (l line) byteAt(label, offset int) byte {
	switch {
	case offset < len(l.labels[label]):
		return l.labels[label][offset]
	case label < len(l.labels)-1:
		return ';'
	default:
		return 0
	}
}

// writeStack writes the line up to its counts. The buffer keeps any error for Flush.
func (l line) writeStack(buffer *bufio.Writer) {
	for i, label := range l.labels {
		if i > 0 {
			_ = buffer.WriteByte(';')
		}
		_, _ = buffer.WriteString(label)
	}
	_ = buffer.WriteByte(' ')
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
