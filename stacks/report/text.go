package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/fatih/color"

	"pmprof/stacks"
)

const (
	// maxThreadsNamed is how many of a group's threads the text format lists.
	maxThreadsNamed = 32
	// maxLabelColumn keeps one long name from pushing every place to the right.
	maxLabelColumn = 56
)

// Text groups the samples that have the same state and the same stack, down to its lines. It
// writes the largest group first, and each stack root first. Its zero value is ready.
//
//	2 threads, waiting: worker (4122, 4123)
//	    start_thread  pthread_create.c:442
//	    work          pool.c:31
type Text struct {
	Color bool

	counts map[sighting]float64
}

type sighting struct {
	stack  *stacks.Stack
	state  stacks.State
	thread *stacks.Thread
}

type group struct {
	key     string
	frames  []*stacks.Frame
	state   stacks.State
	count   float64
	threads map[stacks.Thread]bool
}

// Add counts a labelled round.
func (t *Text) Add(round stacks.Round) {
	if t.counts == nil {
		t.counts = map[sighting]float64{}
	}
	for _, sample := range round.Samples {
		t.counts[sighting{sample.Stack, sample.State, sample.Thread}] += sample.Count
	}
}

// Write writes all that was added so far.
func (t *Text) Write(w io.Writer, _ stacks.Info) error {
	groups := t.groups()
	total, oneEach := 0.0, true
	for _, g := range groups {
		total += g.count
		oneEach = oneEach && g.count == float64(len(g.threads))
	}
	p := newPage(w, t.Color)
	for i, g := range groups {
		if i > 0 {
			p.printf("\n")
		}
		heading := counted(g.count, "thread")
		if !oneEach || len(g.threads) == 0 {
			heading = fmt.Sprintf("%s (%s)", counted(g.count, "sample"), percent(g.count, total))
		}
		p.printf("%s%s%s\n", p.paint(heading, color.Bold), stateText(p, g.state), threadsText(p, g.threads))
		writeFrames(p, g.frames)
	}
	return p.flush()
}

func (t *Text) groups() []*group {
	keys := map[*stacks.Stack]string{}
	groups := map[string]*group{}
	for seen, count := range t.counts {
		if _, ok := keys[seen.stack]; !ok {
			keys[seen.stack] = stackKey(seen.stack)
		}
		key := strconv.Itoa(int(seen.state)) + keys[seen.stack]
		g := groups[key]
		if g == nil {
			g = &group{key: key, frames: seen.stack.Frames(), state: seen.state, threads: map[stacks.Thread]bool{}}
			groups[key] = g
		}
		g.count += count
		if seen.thread.TID != 0 || seen.thread.Name != "" {
			g.threads[*seen.thread] = true
		}
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b *group) int {
		return cmp.Or(cmp.Compare(b.count, a.count), cmp.Compare(a.key, b.key))
	})
}

func stackKey(s *stacks.Stack) string {
	var key strings.Builder
	for _, f := range s.Frames() {
		key.WriteString(stacks.Printable(f.Label) + "\t" + place(f) + "\n")
	}
	return key.String()
}

// place says where a frame is, unless its label already does.
func place(f *stacks.Frame) string {
	where := cmp.Or(f.Source(), f.ModuleName())
	if strings.HasSuffix(f.Label, "("+where+")") || f.Name == "" && strings.Contains(f.Label, where) {
		where = ""
	}
	if f.Inlined {
		where = strings.TrimSpace(where + " (inlined)")
	}
	return stacks.Printable(where)
}

func writeFrames(p page, frames []*stacks.Frame) {
	width := 0
	for _, f := range frames {
		if n := utf8.RuneCountInString(f.Label); n <= maxLabelColumn {
			width = max(width, n)
		}
	}
	for i, f := range frames {
		label, where := stacks.Printable(f.Label), place(f)
		if where != "" {
			where = strings.Repeat(" ", 2+max(0, width-utf8.RuneCountInString(label))) + p.paint(where, color.Faint)
		}
		if i == len(frames)-1 {
			label = p.paint(label, color.Bold)
		}
		p.printf("    %s%s\n", label, where)
	}
}

func stateText(p page, state stacks.State) string {
	switch state {
	case stacks.Running:
		return ", " + p.paint("running", color.FgGreen)
	case stacks.Waiting:
		return ", " + p.paint("waiting", color.FgYellow)
	}
	return ""
}

// threadsText returns ": io (7), worker (8, 9)", or "" for no threads.
func threadsText(p page, set map[stacks.Thread]bool) string {
	if len(set) == 0 {
		return ""
	}
	threads := slices.SortedFunc(maps.Keys(set), func(a, b stacks.Thread) int {
		return cmp.Or(cmp.Compare(a.TID, b.TID), cmp.Compare(a.Name, b.Name))
	})
	var names []string
	tids := map[string][]string{}
	for _, thread := range threads[:min(len(threads), maxThreadsNamed)] {
		name := cmp.Or(stacks.Printable(thread.Name), "thread")
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
		if thread.TID != 0 {
			tids[name] = append(tids[name], strconv.Itoa(thread.TID))
		}
	}
	for i, name := range names {
		names[i] = p.paint(name, color.FgCyan)
		if len(tids[name]) > 0 {
			names[i] += " (" + strings.Join(tids[name], ", ") + ")"
		}
	}
	if more := len(threads) - maxThreadsNamed; more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return ": " + strings.Join(names, ", ")
}
