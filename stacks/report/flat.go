package report

import (
	"cmp"
	"io"
	"maps"
	"slices"

	"pmprof/stacks"
)

// Flat writes a line per label: the samples that end in it (self), and those that hold it at least
// once (total). Its zero value is ready, and sorts by self.
type Flat struct {
	ByTotal, Color bool

	profile stacks.Profile
}

type function struct {
	label       string
	self, total float64
	lastRow     int // so that recursion counts once
}

// Add counts a labelled round.
func (f *Flat) Add(round stacks.Round) { f.profile.Add(round) }

// Write writes all that was added so far.
func (f *Flat) Write(w io.Writer, _ stacks.Info) error {
	functions, all := f.functions(), f.profile.Total()
	if len(functions) == 0 {
		return nil
	}
	width := len("total")
	for _, fn := range functions {
		width = max(width, len(stacks.FormatCount(fn.self)), len(stacks.FormatCount(fn.total)))
	}
	p := newPage(w, f.Color)
	p.heading("%*s  %6s  %*s  %6s  %s", width, "self", "self%", width, "total", "total%", "function")
	for _, fn := range functions {
		p.printf("%*s  %6s  %*s  %6s  %s\n", width, stacks.FormatCount(fn.self), percent(fn.self, all),
			width, stacks.FormatCount(fn.total), percent(fn.total, all), stacks.Printable(fn.label))
	}
	return p.flush()
}

func (f *Flat) functions() []*function {
	byLabel := map[string]*function{}
	for i, row := range f.profile.Rows() {
		for depth, label := range row.Labels {
			fn := byLabel[label]
			if fn == nil {
				fn = &function{label: label, lastRow: -1}
				byLabel[label] = fn
			}
			if fn.lastRow != i {
				fn.total, fn.lastRow = fn.total+row.Count, i
			}
			if depth == len(row.Labels)-1 {
				fn.self += row.Count
			}
		}
	}
	return slices.SortedFunc(maps.Values(byLabel), func(a, b *function) int {
		first, second := cmp.Compare(b.self, a.self), cmp.Compare(b.total, a.total)
		if f.ByTotal {
			first, second = second, first
		}
		return cmp.Or(first, second, cmp.Compare(a.label, b.label))
	})
}
