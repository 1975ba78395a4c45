package stall

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// Status says in a word how a thread is getting on. It is "" if nothing is known.
type Status string

// The statuses.
const (
	Deadlocked Status = "deadlocked"
	Blocked    Status = "blocked"
	OnDisk     Status = "blocked (disk)"
	Running    Status = "running"
	Runnable   Status = "runnable"
	Throttled  Status = "throttled"
	Stopped    Status = "stopped"
	Waiting    Status = "waiting"
	Idle       Status = "idle"
)

// StatusOf returns the status of a sample of some class.
func StatusOf(s *stacks.Sample, class waiting.Class) Status {
	switch {
	case s.Wait != nil && s.Wait.Deadlocked:
		return Deadlocked
	case s.Activity == stacks.Throttled:
		return Throttled
	case s.Activity == stacks.Runnable:
		return Runnable
	case s.State() == stacks.Running:
		return Running
	case s.Activity == stacks.Stopped:
		return Stopped
	case s.Activity == stacks.Uninterruptible:
		return OnDisk
	case class == waiting.Locked, class == waiting.Blocked:
		return Blocked
	case class == waiting.Idle:
		return Idle
	case s.State() == stacks.Waiting:
		return Waiting
	}
	return ""
}

// Sighting is all that tells samples apart in a report.
type Sighting struct {
	Stack  *stacks.Stack
	Thread *stacks.Thread
	Wait   *stacks.Wait
	Status Status
	// Statement is what the thread works on, or "".
	Statement string
	// Queued says that the thread waits for another waiter, and only through that for the holder.
	Queued bool
}

// SightingOf returns the sighting of a sample of some class, without its statement.
func SightingOf(s *stacks.Sample, class waiting.Class) Sighting {
	return Sighting{Stack: s.Stack, Thread: s.Thread, Wait: s.Wait, Status: StatusOf(s, class)}
}

// Sightings counts samples.
type Sightings map[Sighting]float64

// Group is samples that are alike.
type Group struct {
	Count float64
	// Threads is in the order of the ids. The threads have no titles.
	Threads []stacks.Thread
	// Waits has the descriptions of the waits, the most common first.
	Waits []Counted
	// Stack is the most common one. Status is "" if the samples differ in it.
	Stack  *stacks.Stack
	Status Status

	// The fields below are not set by ByStack.

	// Statement is the labels that rules and captures put below the stack, or else the captured SQL.
	Statement string
	// Title is what the process says that it is doing, if it rewrites its command line for that.
	Title string
	// Place is the innermost few functions of the program itself, as in "serve > post_entry".
	Place string
	// Queued says that the threads wait for other waiters, and only through those for the holder.
	Queued bool
}

// Counted is a text, and the samples that have it.
type Counted struct {
	Text  string
	Count float64
}

// ByStack groups the samples that have the same status and the same stack, down to its lines. The largest group comes first.
func (all Sightings) ByStack() []Group {
	keys := map[*stacks.Stack]string{}
	return all.groupBy(func(seen Sighting) string {
		if _, known := keys[seen.Stack]; !known {
			keys[seen.Stack] = stackKey(seen.Stack)
		}
		return string(seen.Status) + "\n" + keys[seen.Stack]
	}, func(*Group, Sightings) {})
}

// WithoutStatus keeps a stack from making one group for each state that it was seen in.
func (all Sightings) WithoutStatus() Sightings {
	merged := Sightings{}
	for seen, count := range all {
		seen.Status = ""
		merged[seen] += count
	}
	return merged
}

// ByActivity groups the samples that have the same statement and the same place. The largest group comes
// first, but those that are queued come last.
func (all Sightings) ByActivity() []Group {
	var classifier waiting.Classifier
	var places stacks.Cache[*stacks.Stack, string]
	place := func(stack *stacks.Stack) string {
		return places.Load(stack, func(s *stacks.Stack) string { return placeOf(s, &classifier) }, len(all))
	}
	// The queue for a row runs the same statement as its head, if in another function, and is one with it.
	key := func(seen Sighting) string {
		if seen.Statement != "" && seen.Status == Blocked {
			return seen.Statement
		}
		return seen.Statement + "\n" + place(seen.Stack)
	}
	groups := all.groupBy(key, func(g *Group, members Sightings) {
		titles := map[string]float64{}
		g.Place, g.Queued = place(g.Stack), true
		for seen, count := range members {
			g.Statement, g.Queued = seen.Statement, g.Queued && seen.Queued
			titles[rewrittenTitle(seen.Thread)] += count
		}
		if len(g.Threads) == 1 {
			g.Title = largestFirst(titles)[0].Text
		}
	})
	direct := slices.DeleteFunc(slices.Clone(groups), func(g Group) bool { return g.Queued })
	return append(direct, slices.DeleteFunc(groups, func(g Group) bool { return !g.Queued })...)
}

// ByThread gives each thread's most common activity, with the count of that alone. So a session that stays in
// one transaction comes before those that run many short ones.
func (all Sightings) ByThread() (groups []Group) {
	threads := split(all, func(seen Sighting) int { return seen.Thread.TID })
	for _, tid := range slices.Sorted(maps.Keys(threads)) {
		groups = append(groups, threads[tid].ByActivity()[0])
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(b.Count, a.Count) })
	return groups
}

// split divides samples by a key.
func split[K comparable](all Sightings, keyOf func(Sighting) K) map[K]Sightings {
	parts := map[K]Sightings{}
	for seen, count := range all {
		key := keyOf(seen)
		if parts[key] == nil {
			parts[key] = Sightings{}
		}
		parts[key][seen] = count
	}
	return parts
}

func (all Sightings) groupBy(keyOf func(Sighting) string, finish func(*Group, Sightings)) []Group {
	members := split(all, keyOf)
	var groups []Group
	for _, key := range slices.Sorted(maps.Keys(members)) {
		g := members[key].group()
		finish(&g, members[key])
		groups = append(groups, g)
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(b.Count, a.Count) })
	return groups
}

// group makes one group of all the samples.
func (all Sightings) group() (g Group) {
	threads, statuses := map[stacks.Thread]bool{}, map[Status]bool{}
	byStack := map[*stacks.Stack]float64{}
	for seen, count := range all {
		g.Count += count
		g.Status, statuses[seen.Status] = seen.Status, true
		byStack[seen.Stack] += count
		if thread := *seen.Thread; thread.TID != 0 || thread.Name != "" {
			thread.Title = "" // A thread stays the same when its process takes a new title.
			threads[thread] = true
		}
	}
	if len(statuses) > 1 {
		g.Status = ""
	}
	g.Stack = slices.MinFunc(slices.Collect(maps.Keys(byStack)), func(a, b *stacks.Stack) int {
		if byStack[a] != byStack[b] {
			return cmp.Compare(byStack[b], byStack[a])
		}
		return cmp.Compare(stackKey(a), stackKey(b))
	})
	g.Threads = slices.SortedFunc(maps.Keys(threads), func(a, b stacks.Thread) int {
		return cmp.Or(cmp.Compare(a.TID, b.TID), cmp.Compare(a.Name, b.Name))
	})
	g.Waits = all.waits()
	return g
}

// waits describes the waits. Where each thread sleeps on an address of its own, the addresses tell nothing and are left out.
func (all Sightings) waits() []Counted {
	waitersAt := map[string]int{} // the id of the one thread that waits at each address, or -1 for several
	for seen := range all {
		if wait := seen.Wait; wait != nil && waiting.IsAddress(wait.Object) && wait.Owner == 0 {
			if tid, known := waitersAt[wait.Object]; known && tid != seen.Thread.TID {
				waitersAt[wait.Object] = -1
			} else {
				waitersAt[wait.Object] = seen.Thread.TID
			}
		}
	}
	counts := map[string]float64{}
	for seen, count := range all {
		if seen.Wait == nil {
			continue
		}
		wait := *seen.Wait
		if len(waitersAt) > 1 && waitersAt[wait.Object] > 0 && wait.Owner == 0 {
			wait.Object = ""
		}
		if seen.Thread.GoroutineID() != 0 {
			counts[describeParked(&wait)] += count
		} else {
			counts[waiting.Describe(&wait)] += count
		}
	}
	return largestFirst(counts)
}

// describeParked gives a goroutine's wait in the words of Go's own tracebacks.
func describeParked(wait *stacks.Wait) string {
	text := "waits in " + cmp.Or(wait.Call, "the runtime")
	if wait.Object != "" {
		text += " on " + wait.Object
	}
	return text
}

// Threads returns the threads of all the samples, as Group.Threads does.
func (all Sightings) Threads() []stacks.Thread {
	if len(all) == 0 {
		return nil
	}
	return all.group().Threads
}

func largestFirst(counts map[string]float64) (list []Counted) {
	for text, count := range counts {
		list = append(list, Counted{text, count})
	}
	slices.SortFunc(list, func(a, b Counted) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Text, b.Text)) })
	return list
}

func stackKey(s *stacks.Stack) string {
	var key strings.Builder
	for _, f := range s.Frames() {
		key.WriteString(stacks.Printable(f.Text()) + "\t" + cmp.Or(f.Source(), f.ModuleName()))
		if f.Inlined {
			key.WriteString(" (inlined)")
		}
		key.WriteString("\n")
	}
	return key.String()
}

// placeOf leaves out the C library, the kernel, frames without a name, and the inner workings of a lock.
func placeOf(stack *stacks.Stack, classifier *waiting.Classifier) string {
	const functionsShown = 3
	frames := stack.Frames()
	if call := classifier.LockCall(frames); call >= 0 {
		frames = frames[:call+1]
	}
	var labels, methods []string
	for _, f := range frames {
		if f.Name == "" || f.Kernel || waiting.IsLibc(f.ModuleName()) {
			continue
		}
		labels = append(labels, f.Text())
		if f.ModuleName() == "[jit]" && strings.Contains(f.Name, ".") {
			methods = append(methods, f.Text())
		}
	}
	if len(methods) > 0 { // Compiled methods tell more than the functions of the virtual machine that they call.
		labels = methods
	}
	if len(labels) == 0 && stack != nil {
		return stack.Leaf().Text()
	}
	return strings.Join(labels[max(0, len(labels)-functionsShown):], " > ")
}

// rewrittenTitle knows a rewritten title by its usual form, as in "postgres: alice shop [local] idle in transaction".
func rewrittenTitle(t *stacks.Thread) string {
	if program, _, found := strings.Cut(t.Title, ": "); found && !strings.Contains(program, " ") {
		return t.Title
	}
	return ""
}
