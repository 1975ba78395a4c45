package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/fatih/color"

	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

const (
	// maxThreadsNamed is how many of a group's threads are listed, and maxWaitsNamed how many of its waits.
	maxThreadsNamed = 32
	maxWaitsNamed   = 4
	// maxLabelColumn keeps one long name from pushing every place to the right.
	maxLabelColumn = 56
)

// The words for how a thread is getting on.
const (
	deadlocked = "deadlocked"
	blocked    = "blocked"
	onDisk     = "blocked (disk)"
	running    = "running"
	runnable   = "runnable"
	stopped    = "stopped"
	asleep     = "waiting"
	idle       = "idle"
)

// statusOf returns one of those words, or "" if nothing is known.
func statusOf(s *stacks.Sample, class waiting.Class) string {
	switch {
	case s.Wait != nil && s.Wait.Deadlocked:
		return deadlocked
	case s.Activity == stacks.Runnable:
		return runnable
	case s.State() == stacks.Running:
		return running
	case s.Activity == stacks.Stopped:
		return stopped
	case s.Activity == stacks.Uninterruptible:
		return onDisk
	case class == waiting.Locked, class == waiting.Blocked:
		return blocked
	case class == waiting.Idle:
		return idle
	case s.State() == stacks.Waiting:
		return asleep
	}
	return ""
}

// sighting is all that tells samples apart.
type sighting struct {
	stack  *stacks.Stack
	thread *stacks.Thread
	wait   *stacks.Wait
	status string
}

func sightingOf(s *stacks.Sample, class waiting.Class) sighting {
	return sighting{s.Stack, s.Thread, s.Wait, statusOf(s, class)}
}

// group is the samples that have the same status and the same stack, down to its lines.
type group struct {
	key     string
	frames  []*stacks.Frame
	status  string
	rank    rank
	count   float64
	threads map[stacks.Thread]bool
	// waits counts the samples by the description of their wait.
	waits map[string]float64
}

// groupsOf orders groups by rank, and the largest first within one. Threads without a rank share the zero one.
func groupsOf(counts map[sighting]float64, ranks map[*stacks.Thread]rank) []*group {
	type identity struct {
		key  string
		rank rank
	}
	keys := map[*stacks.Stack]string{}
	groups := map[identity]*group{}
	for seen, count := range counts {
		if _, ok := keys[seen.stack]; !ok {
			keys[seen.stack] = stackKey(seen.stack)
		}
		id := identity{seen.status + "\n" + keys[seen.stack], ranks[seen.thread]}
		if id.rank.section == holderSection && seen.status == idle {
			seen.status = asleep
		}
		g := groups[id]
		if g == nil {
			g = &group{
				key: id.key, rank: id.rank, frames: seen.stack.Frames(), status: seen.status,
				threads: map[stacks.Thread]bool{}, waits: map[string]float64{},
			}
			groups[id] = g
		}
		g.add(seen, count)
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b *group) int {
		return cmp.Or(a.rank.compare(b.rank), cmp.Compare(b.count, a.count), cmp.Compare(a.key, b.key), cmp.Compare(a.rank.lock, b.rank.lock))
	})
}

func (g *group) add(seen sighting, count float64) {
	g.count += count
	if seen.thread.TID != 0 || seen.thread.Name != "" {
		thread := *seen.thread
		thread.Title = "" // A thread stays the same when its process takes a new title.
		g.threads[thread] = true
	}
	if seen.wait != nil {
		g.waits[stacks.Printable(waiting.Describe(seen.wait))] += count
	}
}

// write shows the group under a heading that says how large it is. unit is what its counts are of.
func (g *group) write(p page, heading, unit string) {
	p.printf("%s%s%s\n", p.paint(heading, color.Bold), statusText(p, g.status), threadsText(p, g.threads))
	if g.rank.holdsUp() {
		p.printf("  %s\n", p.paint("holds up "+counted(float64(g.rank.waiters), "thread"), color.FgRed))
	}
	waits := largestFirst(g.waits)
	for _, wait := range waits[:min(len(waits), maxWaitsNamed)] {
		if count := g.waits[wait]; count != g.count {
			wait += ": " + counted(count, unit)
		}
		p.printf("  %s\n", wait)
	}
	if more := len(waits) - maxWaitsNamed; more > 0 {
		p.printf("  and %s\n", counted(float64(more), "other wait"))
	}
	writeFrames(p, g.frames)
}

func largestFirst(counts map[string]float64) []string {
	return slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
}

func statusText(p page, status string) string {
	switch status {
	case "":
		return ""
	case running, runnable:
		return ", " + p.paint(status, color.FgGreen)
	case deadlocked, blocked, onDisk:
		return ", " + p.paint(status, color.FgRed)
	case idle:
		return ", " + p.paint(status, color.Faint)
	}
	return ", " + p.paint(status, color.FgYellow)
}

func stackKey(s *stacks.Stack) string {
	var key strings.Builder
	for _, f := range s.Frames() {
		key.WriteString(stacks.Printable(f.Text()) + "\t" + place(f) + "\n")
	}
	return key.String()
}

// place says where a frame is, unless its label already does.
func place(f *stacks.Frame) string {
	where := cmp.Or(f.Source(), f.ModuleName())
	if strings.HasSuffix(f.Text(), "("+where+")") || f.Name == "" && strings.Contains(f.Text(), where) {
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
		if n := utf8.RuneCountInString(f.Text()); n <= maxLabelColumn {
			width = max(width, n)
		}
	}
	for i, f := range frames {
		label, where := stacks.Printable(f.Text()), place(f)
		if where != "" {
			where = strings.Repeat(" ", 2+max(0, width-utf8.RuneCountInString(label))) + p.paint(where, color.Faint)
		}
		if i == len(frames)-1 {
			label = p.paint(label, color.Bold)
		}
		p.printf("    %s%s\n", label, where)
	}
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
