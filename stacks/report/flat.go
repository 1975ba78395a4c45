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

// Add counts a labelled round.
func (f *Flat) Add(round stacks.Round) { f.profile.Add(round) }

// Write writes all that was added so far.
func (f *Flat) Write(w io.Writer, _ stacks.Info) error {
	functions, all := f.profile.Functions(), f.profile.Total()
	if len(functions) == 0 {
		return nil
	}
	width := len("total")
	for _, fn := range functions {
		width = max(width, len(stacks.FormatCount(fn.Self)), len(stacks.FormatCount(fn.Total)))
	}
	p := newPage(w, f.Color)
	p.heading("%*s  %6s  %*s  %6s  %s", width, "self", "self%", width, "total", "total%", "function")
	for _, label := range f.sortedLabels(functions) {
		fn := functions[label]
		p.printf("%*s  %6s  %*s  %6s  %s\n", width, stacks.FormatCount(fn.Self), percent(fn.Self, all),
			width, stacks.FormatCount(fn.Total), percent(fn.Total, all), stacks.Printable(label))
	}
	return p.flush()
}

func (f *Flat) sortedLabels(functions map[string]stacks.Function) []string {
	return slices.SortedFunc(maps.Keys(functions), func(a, b string) int {
		first := cmp.Compare(functions[b].Self, functions[a].Self)
		second := cmp.Compare(functions[b].Total, functions[a].Total)
		if f.ByTotal {
			first, second = second, first
		}
		return cmp.Or(first, second, cmp.Compare(a, b))
	})
}
