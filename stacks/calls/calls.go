// Package calls replays traced calls: thread by thread, in order and nested, each with its
// duration and value.
package calls

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"pmprof/stacks"
)

// Writer is a stacks.Writer. It names a call by the leaf of its stack.
type Writer struct {
	// MinTime hides the calls that took less, not counting the breakpoints' cost, and the hits that
	// have no duration.
	MinTime time.Duration
	// Reverse says that stacks arrive leaf first.
	Reverse bool

	threads stacks.List[threadID, thread]
	// hidden counts the calls that MinTime has hidden.
	hidden int
}

type threadID struct{ pid, tid int }

type thread struct {
	*stacks.Thread
	entries []entry
}

// entry is one traced call. Its call is nil if only its start was seen.
type entry struct {
	began time.Duration
	stack *stacks.Stack
	vars  map[string]string
	call  *stacks.Call
}

// Add keeps the samples of a round.
func (w *Writer) Add(round stacks.Round) {
	for _, s := range round.Samples {
		if s.Stack == nil {
			continue
		}
		if w.MinTime > 0 && !IsSlow(s, w.MinTime) {
			w.hidden++
			continue
		}
		t := w.threads.Get(threadID{s.Thread.PID, s.Thread.TID}, func() thread { return thread{} })
		t.Thread = s.Thread // A thread that was renamed is shown under its latest name.
		t.entries = append(t.entries, entry{round.Time, s.Stack, s.Vars, s.Call})
	}
}

// Write writes the threads in the order of their first calls.
func (w *Writer) Write(to io.Writer, info stacks.Info) error {
	threads := slices.Clone(w.threads.Values)
	for _, t := range threads {
		slices.SortStableFunc(t.entries, func(a, b entry) int {
			return cmp.Or(cmp.Compare(a.began, b.began), cmp.Compare(a.depth(), b.depth()))
		})
	}
	slices.SortFunc(threads, func(a, b thread) int {
		return cmp.Or(cmp.Compare(a.entries[0].began, b.entries[0].began), cmp.Compare(a.PID, b.PID), cmp.Compare(a.TID, b.TID))
	})
	out := bufio.NewWriter(to)
	for _, t := range threads {
		t.write(out, info.Captures, w.Reverse)
	}
	if len(threads) > 0 {
		fmt.Fprintln(out, "TIME leaves out OVERHEAD, which is an estimate of what the breakpoints cost during the call.")
	}
	if w.hidden > 0 {
		fmt.Fprintf(out, "Shorter than %v, and not shown: %d.\n", w.MinTime, w.hidden)
	}
	return out.Flush()
}

func (e entry) depth() int {
	if e.call == nil {
		return 0
	}
	return e.call.Depth
}

// maxIndent keeps the output of a deep recursion from growing with the square of its depth.
const maxIndent = 40

// write nests calls by their times, since filters and rules may have dropped some.
func (t *thread) write(out io.Writer, captures []stacks.Capture, reversed bool) {
	const row = "%12s %12s %12s  %s\n"
	fmt.Fprintln(out, stacks.Printable(fmt.Sprintf("thread %d (%s) of process %d (%s)", t.TID, t.Name, t.PID, t.Process)))
	fmt.Fprintf(out, row, "START", "TIME", "OVERHEAD", "CALL")
	var ends []time.Duration // of the calls that enclose the current one
	for _, e := range t.entries {
		for len(ends) > 0 && ends[len(ends)-1] <= e.began {
			ends = ends[:len(ends)-1]
		}
		text := strings.Repeat("  ", min(len(ends), maxIndent))
		if len(ends) > maxIndent {
			text += fmt.Sprintf("[%d] ", len(ends))
		}
		own, overhead := "-", "-"
		if e.call != nil {
			own, overhead = milliseconds(e.call.Duration-e.call.Overhead), milliseconds(e.call.Overhead)
			ends = append(ends, e.began+e.call.Duration)
		}
		fmt.Fprintf(out, row, fmt.Sprintf("%.4f s", e.began.Seconds()), own, overhead, text+stacks.Printable(e.describe(captures, reversed)))
	}
	fmt.Fprintln(out)
}

func milliseconds(d time.Duration) string {
	if d < time.Millisecond {
		return fmt.Sprintf("%.3f ms", d.Seconds()*1000)
	}
	return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
}

// describe gives "parse(path=/etc/app.conf) = 0", with the globals and the values captured in this very function.
func (e entry) describe(captures []stacks.Capture, reversed bool) string {
	frames := e.stack.Frames()
	if !reversed {
		slices.Reverse(frames)
	}
	var values []string
	for _, c := range captures {
		value, captured := e.vars[c.Name]
		shown := c.Name + "=" + value
		// Captures of one name are alternatives, and give one value.
		if captured && (c.Function == "" || frameOf(c.Function, frames) == 0) && !slices.Contains(values, shown) {
			values = append(values, shown)
		}
	}
	text := frames[0].Text()
	if len(values) > 0 {
		text += "(" + strings.Join(values, ", ") + ")"
	}
	switch {
	case e.call == nil:
	case !e.call.Returned:
		text += " [no return]"
	case e.call.Value != "":
		text += " = " + e.call.Value
	}
	return text
}

// frameOf returns the index of the function's frame among frames that are leaf first, or -1. If no frame
// has the function's own name, it is the innermost of those whose name is the closest alias.
func frameOf(function string, frames []*stacks.Frame) int {
	closest := -1
	for i, f := range frames {
		name := f.ShortName()
		if f.Name == function || name == function {
			return i
		}
		if stacks.MayBeAlias(name, function) && (closest < 0 || len(name) < len(frames[closest].ShortName())) {
			closest = i
		}
	}
	return closest
}
