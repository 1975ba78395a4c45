package top

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pmprof/stacks"
	"pmprof/stacks/report"
	"pmprof/stacks/waiting"
)

// place says which table is shown.
type place struct {
	listThreads, listWaits, listActivity bool
	// owner narrows the functions and callers to one row of the activity table, unless it is "".
	owner string
	// wait narrows the functions and callers to one wait, unless it is zero.
	wait waitKey
	// thread narrows the functions and callers to one thread, unless it is zero.
	thread threadID
	// callees, if any, asks for the callers of this chain of calls, given innermost first.
	callees []string
}

// row is a function, a caller, a thread, a wait, or a row of the activity table.
type row struct {
	// key follows the row when the order changes.
	key          string
	name, detail string
	// A function has both self and total. A caller and a wait have only total. A thread has the samples in
	// which it ran as self, and all of its samples as total.
	self, total float64
	// activity splits the total of a row of the activity table.
	activity report.Counts
	// state is what a thread was doing in its last sample.
	state string
	// idle sends a wait to the end of its table.
	idle bool
	// opens is where Enter leads, or nil.
	opens *place
}

// table is the rows of a place, largest first, and the count that their shares are of.
type table struct {
	rows []*row
	sum  float64
	// activity splits the sum of the activity table.
	activity report.Counts
}

func (c counts) table(at place, runningOnly, byTotal bool) table {
	var t table
	switch {
	case at.listThreads:
		t, byTotal = c.threads(runningOnly), false
	case at.listActivity:
		t = c.activity(runningOnly)
	case at.listWaits:
		t = c.waits(runningOnly)
	case len(at.callees) > 0:
		t = callers(c.stacks(at, runningOnly), at)
	default:
		t = functions(c.stacks(at, runningOnly), at)
	}
	slices.SortFunc(t.rows, func(a, b *row) int {
		switch {
		case a.idle && !b.idle:
			return 1
		case b.idle && !a.idle:
			return -1
		}
		first, second := cmp.Compare(b.self, a.self), cmp.Compare(b.total, a.total)
		if byTotal {
			first, second = second, first
		}
		return cmp.Or(first, second, cmp.Compare(a.key, b.key))
	})
	return t
}

// stacks sums the samples that a place is about. A sleeper's stack ends at the function that put it to sleep.
func (c counts) stacks(at place, runningOnly bool) map[*stacks.Stack]float64 {
	sums := map[*stacks.Stack]float64{}
	ownerOf := c.owners()
	for key, count := range c.sums {
		ofThread := at.thread == threadID{} || at.thread == key.thread
		ofWait := at.wait == waitKey{} || at.wait == key.wait
		ofOwner := at.owner == "" || key.active && at.owner == ownerOf(key)
		if (key.running || !runningOnly) && ofThread && ofWait && ofOwner {
			sums[withoutSleepFrames(key.stack, key.running)] += count
		}
	}
	return sums
}

// withoutSleepFrames cuts libc's and the kernel's frames off a sleeper's stack, since all sleepers end in the same few of them.
func withoutSleepFrames(stack *stacks.Stack, running bool) *stacks.Stack {
	if running {
		return stack
	}
	for s := stack; s != nil; s = s.Parent() {
		if f := s.Leaf(); !f.Kernel && !waiting.IsLibc(f.ModuleName()) {
			return s
		}
	}
	return stack
}

// frameRows makes a row for each label, which opens the label's callers.
type frameRows struct {
	at      place
	byLabel map[string]*row
}

func (f frameRows) of(frame *stacks.Frame) *row {
	r := f.byLabel[frame.Label]
	if r == nil {
		opens := new(f.at)
		opens.callees = append(slices.Clip(f.at.callees), frame.Label)
		r = &row{key: frame.Label, name: frame.Label, opens: opens}
		f.byLabel[frame.Label] = r
	}
	// If several modules have a function of this name, the row shows the same one at every refresh.
	r.detail = max(r.detail, frame.ModuleName())
	return r
}

// functions counts a recursive function once for each sample.
func functions(sums map[*stacks.Stack]float64, at place) table {
	var t table
	rows := frameRows{at, map[string]*row{}}
	countedFor := map[*row]*stacks.Stack{}
	for stack, count := range sums {
		t.sum += count
		for s := stack; s != nil; s = s.Parent() {
			r := rows.of(s.Leaf())
			if s == stack {
				r.self += count
			}
			if countedFor[r] != stack {
				countedFor[r] = stack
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
			if above, ok := cutLeaves(s, at.callees); ok {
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

// cutLeaves returns the rest of a stack that ends in the labels, which are given innermost first.
func cutLeaves(s *stacks.Stack, labels []string) (rest *stacks.Stack, ok bool) {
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
	for key, count := range c.sums {
		r := rows[key.thread]
		if r == nil {
			r = &row{key: fmt.Sprintf("%10d", key.thread.tid), name: c.threadName(key.thread), opens: &place{thread: key.thread}}
			r.detail = lastSeen(c.latest[key.thread])
			r.state = c.latest[key.thread].Activity.String()
			rows[key.thread] = r
		}
		r.total += count
		if key.running {
			r.self += count
		}
	}
	maps.DeleteFunc(rows, func(_ threadID, r *row) bool { return runningOnly && r.self == 0 })
	return table{rows: slices.Collect(maps.Values(rows)), sum: float64(c.rounds)}
}

// lastSeen returns a sample's function and its wait.
func lastSeen(s stacks.Sample) string {
	if s.Stack == nil {
		return ""
	}
	function := withoutSleepFrames(s.Stack, s.State() == stacks.Running).Leaf().Text()
	wait := waiting.Label(&s)
	if s.Wait == nil || function == wait { // --waits puts it on the stack.
		return function
	}
	return function + " " + wait
}

// waits has a row for each thing that threads wait for. Its detail is the owner, as it was last seen.
func (c counts) waits(runningOnly bool) table {
	var t table
	rows := map[waitKey]*row{}
	for key, count := range c.sums {
		if key.wait.label == "" || runningOnly && !key.running {
			continue
		}
		if rows[key.wait] == nil {
			rows[key.wait] = &row{key: key.wait.name(), name: key.wait.name(), idle: key.wait.idle, opens: &place{wait: key.wait}}
		}
		rows[key.wait].total += count
		t.sum += count
	}
	for key, wait := range c.owned {
		if r := rows[key]; r != nil {
			r.detail = waiting.OwnerOrWaker(wait)
			if wait.Deadlocked {
				r.detail = "deadlock: " + r.detail
			}
		}
	}
	t.rows = slices.Collect(maps.Values(rows))
	return t
}

func (w waitKey) name() string {
	name := strings.TrimSuffix(strings.TrimPrefix(w.label, "["), "]")
	if w.idle {
		return strings.TrimSpace("idle " + name)
	}
	return name
}

func (c counts) threadName(id threadID) string {
	name := "thread"
	if thread := c.latest[id].Thread; thread != nil {
		name = cmp.Or(thread.Name, name)
	}
	return fmt.Sprintf("%s (%d)", name, id.tid)
}
