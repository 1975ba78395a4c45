package calls

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"pmprof/stacks"
)

// Times sums up how long the calls of each function took. The zero value is ready.
type Times struct {
	// Slow, if positive, has the stacks kept of the calls that took at least so long.
	Slow time.Duration

	functions map[string]*durations
	// byLeaf saves working out a short name for each call.
	byLeaf stacks.Cache[*stacks.Frame, *durations]
	slow   map[*stacks.Stack]*durations
}

// durations is a histogram whose keys have three significant digits, which bounds its size.
type durations struct {
	counts            map[time.Duration]int
	returned, cutOff  int
	longest, together time.Duration
}

func (d *durations) add(call *stacks.Call) {
	if !call.Returned {
		d.cutOff++
		return
	}
	own := call.Duration - call.Overhead
	if d.counts == nil {
		d.counts = map[time.Duration]int{}
	}
	d.counts[threeDigits(own)]++
	d.returned++
	d.longest = max(d.longest, own)
	d.together += own
}

func threeDigits(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

// percentile returns the shortest time that so many percent of the calls did not exceed.
func (d *durations) percentile(percent int) time.Duration {
	seen := 0
	for _, duration := range slices.Sorted(maps.Keys(d.counts)) {
		if seen += d.counts[duration]; 100*seen >= percent*d.returned {
			return duration
		}
	}
	return 0
}

// IsSlow says whether a sample is a call that took at least so long, not counting the cost of tracing it.
func IsSlow(s stacks.Sample, least time.Duration) bool {
	return s.Call != nil && s.Call.Duration-s.Call.Overhead >= least
}

// Add counts the followed calls of a round.
func (t *Times) Add(round stacks.Round) {
	const maxLeaves, maxSlowStacks = 1 << 16, 1 << 16
	if t.functions == nil {
		t.functions = map[string]*durations{}
		t.slow = map[*stacks.Stack]*durations{}
	}
	for _, s := range round.Samples {
		if s.Call == nil || s.Stack == nil {
			continue
		}
		t.byLeaf.Load(s.Stack.Leaf(), func(f *stacks.Frame) *durations { return entryOf(t.functions, nameOf(f)) }, maxLeaves).add(s.Call)
		if t.Slow > 0 && IsSlow(s, t.Slow) && s.Call.Returned && (t.slow[s.Stack] != nil || len(t.slow) < maxSlowStacks) {
			entryOf(t.slow, s.Stack).add(s.Call)
		}
	}
}

func entryOf[K comparable](all map[K]*durations, key K) *durations {
	if all[key] == nil {
		all[key] = &durations{}
	}
	return all[key]
}

func nameOf(f *stacks.Frame) string { return stacks.Printable(cmp.Or(f.ShortName(), f.Text())) }

// Lines returns a table of the functions, those with the most time first, and then the stacks of the slowest calls.
func (t *Times) Lines() (lines []string) {
	const row, maxStacks = "%9v %9v %9v %9v  %s", 5
	if len(t.functions) > 0 {
		lines = append(lines, fmt.Sprintf(row, "CALLS", "MEDIAN", "P99", "LONGEST", "FUNCTION"))
	}
	names := slices.Sorted(maps.Keys(t.functions))
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(t.functions[b].together, t.functions[a].together) })
	for _, name := range names {
		switch d := t.functions[name]; {
		case d.returned == 0:
			lines = append(lines, fmt.Sprintf(row, d.cutOff, "-", "-", "-", name+" (none returned)"))
		case d.cutOff > 0:
			name += fmt.Sprintf(" (%d did not return)", d.cutOff)
			fallthrough
		default:
			lines = append(lines, fmt.Sprintf(row, d.returned+d.cutOff, d.percentile(50), d.percentile(99), threeDigits(d.longest), name))
		}
	}
	byText := t.slowByText()
	texts := slices.Sorted(maps.Keys(byText))
	slices.SortStableFunc(texts, func(a, b string) int { return cmp.Compare(byText[b].longest, byText[a].longest) })
	for _, text := range texts[:min(len(texts), maxStacks)] {
		lines = append(lines, fmt.Sprintf("%d slow, up to %v: %s", byText[text].returned, threeDigits(byText[text].longest), text))
	}
	if len(texts) > maxStacks {
		lines = append(lines, fmt.Sprintf("%d more stacks had slow calls", len(texts)-maxStacks))
	}
	return lines
}

// slowByText merges the slow stacks that differ only in their lines.
func (t *Times) slowByText() map[string]*durations {
	byText := map[string]*durations{}
	for stack, d := range t.slow {
		var names []string
		for _, f := range stack.Frames() {
			names = append(names, nameOf(f))
		}
		merged := entryOf(byText, strings.Join(names, ";"))
		merged.returned += d.returned
		merged.longest = max(merged.longest, d.longest)
	}
	return byText
}
