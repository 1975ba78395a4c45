package top

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"pmprof/stacks"
)

// place says which table is shown.
type place struct {
	listThreads bool
	// thread narrows the functions and callers to one thread, unless it is zero.
	thread threadID
	// callees, if any, asks for the callers of this chain of calls, given innermost first.
	callees []string
}

// row is a function, a caller or a thread.
type row struct {
	// key follows the row when the order changes.
	key          string
	name, detail string
	// A function has both self and total. A caller has only total. A thread has the samples in
	// which it ran as self, and all of its samples as total.
	self, total float64
	// opens is where Enter leads, or nil.
	opens *place
}

// table is the rows of a place, largest first, and the count that their shares are of.
type table struct {
	rows []*row
	sum  float64
}

func (c counts) table(at place, runningOnly, byTotal bool) table {
	var t table
	switch {
	case at.listThreads:
		t, byTotal = c.threads(runningOnly), false
	case len(at.callees) > 0:
		t = callers(c.stacks(at.thread, runningOnly), at)
	default:
		t = functions(c.stacks(at.thread, runningOnly), at)
	}
	slices.SortFunc(t.rows, func(a, b *row) int {
		first, second := cmp.Compare(b.self, a.self), cmp.Compare(b.total, a.total)
		if byTotal {
			first, second = second, first
		}
		return cmp.Or(first, second, cmp.Compare(a.key, b.key))
	})
	return t
}

func (c counts) stacks(thread threadID, runningOnly bool) map[*stacks.Stack]float64 {
	sums := map[*stacks.Stack]float64{}
	for a, count := range c.sums {
		if (a.running || !runningOnly) && (thread == threadID{} || thread == a.thread) {
			sums[a.stack] += count
		}
	}
	return sums
}

// frameRows makes a row for each label, which opens the label's callers.
type frameRows struct {
	at      place
	byLabel map[string]*row
}

func (f frameRows) of(frame *stacks.Frame) *row {
	r := f.byLabel[frame.Label]
	if r == nil {
		opens := &place{thread: f.at.thread, callees: append(slices.Clip(f.at.callees), frame.Label)}
		r = &row{key: frame.Label, name: frame.Label, opens: opens}
		f.byLabel[frame.Label] = r
	}
	r.detail = max(r.detail, frame.ModuleName()) // the same one at every refresh, should there be several
	return r
}

// functions counts a recursive function once for each sample.
func functions(sums map[*stacks.Stack]float64, at place) table {
	var t table
	rows := frameRows{at, map[string]*row{}}
	lastSeen := map[*row]*stacks.Stack{}
	for stack, count := range sums {
		t.sum += count
		for s := stack; s != nil; s = s.Parent() {
			r := rows.of(s.Leaf())
			if s == stack {
				r.self += count
			}
			if lastSeen[r] != stack {
				lastSeen[r] = stack
				r.total += count
			}
		}
	}
	t.rows = slices.Collect(maps.Values(rows.byLabel))
	return t
}

// callers credits each sample to the caller of the chain's outermost occurrence, so that the
// shares add up to the whole.
func callers(sums map[*stacks.Stack]float64, at place) table {
	var t table
	rows := frameRows{at, map[string]*row{}}
	for stack, count := range sums {
		var caller *stacks.Stack
		found := false
		for s := stack; s != nil; s = s.Parent() {
			if above, ok := without(s, at.callees); ok {
				caller, found = above, true
			}
		}
		if !found {
			continue
		}
		t.sum += count
		if caller != nil {
			rows.of(caller.Leaf()).total += count
		} else {
			r := rows.of(&stacks.Frame{Label: "[no caller]"})
			r.total, r.opens = r.total+count, nil
		}
	}
	t.rows = slices.Collect(maps.Values(rows.byLabel))
	return t
}

// without returns the rest of a stack that ends in the labels, which are given innermost first.
func without(s *stacks.Stack, labels []string) (rest *stacks.Stack, ok bool) {
	for _, label := range labels {
		if s == nil || s.Leaf().Label != label {
			return nil, false
		}
		s = s.Parent()
	}
	return s, true
}

func (c counts) threads(runningOnly bool) table {
	rows := map[threadID]*row{}
	for a, count := range c.sums {
		r := rows[a.thread]
		if r == nil {
			r = &row{key: fmt.Sprintf("%10d", a.thread.tid), name: c.threadName(a.thread), opens: &place{thread: a.thread}}
			if last := c.latest[a.thread].Stack; last != nil {
				r.detail = last.Leaf().Label
			}
			rows[a.thread] = r
		}
		r.total += count
		if a.running {
			r.self += count
		}
	}
	maps.DeleteFunc(rows, func(_ threadID, r *row) bool { return runningOnly && r.self == 0 })
	return table{slices.Collect(maps.Values(rows)), float64(c.rounds)}
}

func (c counts) threadName(id threadID) string {
	name := "thread"
	if thread := c.latest[id].Thread; thread != nil {
		name = cmp.Or(thread.Name, name)
	}
	return fmt.Sprintf("%s (%d)", name, id.tid)
}
