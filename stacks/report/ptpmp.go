package report

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"strings"

	"pmprof/stacks"
)

// PtPmp writes pt-pmp's layout: a line per stack, leaf first, the largest count first. Its zero
// value is ready.
//
//	12 pthread_cond_wait(libpthread.so.0),work(pool.c:31),start_thread
type PtPmp struct {
	// Frames keeps that many frames of each stack, from the leaf; 0 keeps all.
	Frames int

	counts map[*stacks.Stack]float64
}

// Add counts a labelled round.
func (r *PtPmp) Add(round stacks.Round) {
	if r.counts == nil {
		r.counts = map[*stacks.Stack]float64{}
	}
	for _, sample := range round.Samples {
		r.counts[sample.Stack] += sample.Count
	}
}

// Write writes all that was added so far.
func (r *PtPmp) Write(w io.Writer, _ stacks.Info) error {
	names := map[*stacks.Frame]string{}
	counts := map[string]float64{}
	for s, count := range r.counts {
		var line []string
		for ; s != nil && (r.Frames == 0 || len(line) < r.Frames); s = s.Parent() {
			f := s.Leaf()
			if _, known := names[f]; !known {
				names[f] = stacks.Printable(ptPmpName(f))
			}
			if f.Name != stacks.Truncated && f.Name != stacks.Omitted || line == nil { // pt-pmp has no such marks
				line = append(line, names[f])
			}
		}
		counts[strings.Join(line, ",")] += count
	}
	p := newPage(w, false)
	for _, line := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(b, a)) // as sort -r breaks ties
	}) {
		p.printf("%7s %s\n", stacks.FormatCount(counts[line]), line)
	}
	return p.flush()
}

// ptPmpName returns a frame's label, with its place if gdb would give that as an absolute path.
func ptPmpName(f *stacks.Frame) string {
	name, module := strings.TrimSuffix(f.Text(), " ("+f.Source()+")"), f.ModuleName()
	switch {
	case f.Name == stacks.SignalHandler:
		return "<signal handler called>"
	case f.Name == "" && name == "[unknown]":
		name = "??"
	case f.Name == "" && name == "["+module+"]":
		library, _, _ := strings.Cut(module, ".")
		name = library + "::??"
	case f.Name != "":
		name = stacks.ReplaceTemplateArguments(name, "")
	}
	switch {
	case strings.Contains(f.Name, "@@"):
	case strings.HasPrefix(f.File, "/"):
		name += "(" + f.Source() + ")"
	case f.File == "" && strings.HasPrefix(f.Module, "/"):
		name += "(" + module + ")"
	}
	return name
}
