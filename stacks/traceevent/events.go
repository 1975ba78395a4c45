package traceevent

import (
	"cmp"
	"slices"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/internal/timeline"
)

// span is a stack that a thread kept from start to end, in microseconds.
type span struct {
	start, end int64
	stack      *stacks.Stack
	state      stacks.State
	count      float64
}

// spans returns the track's runs in time order, split where there was a hole in the sampling.
func spans(track *timeline.Track, starts, ends []time.Duration) []span {
	var all []span
	for _, run := range track.Runs {
		first, limit := run.First, run.First+run.Ticks
		for tick := first; tick < limit; tick++ {
			if tick+1 == limit || ends[tick] != starts[tick+1] {
				count := run.Count * float64(tick+1-first)
				all = append(all, span{starts[first].Microseconds(), ends[tick].Microseconds(), run.Stack, run.Activity.State(), count})
				first = tick + 1
			}
		}
	}
	slices.SortStableFunc(all, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	return all
}

// sampleEvents joins the frames that neighbouring spans share into slices. Callers come before
// their callees, which is how a viewer nests slices that have the same times. A slice ends a
// microsecond before the next begins, since some viewers nest slices that touch.
func sampleEvents(spans []span) []event {
	var events []event
	var open []int // the places in events of the slices that may go on, root first
	var previousEnd int64
	for _, s := range spans {
		if s.start > previousEnd {
			open = open[:0]
		}
		start := max(s.start, previousEnd) // merged files may overlap
		previousEnd = max(s.end, start+2)  // leaves the slice at least a microsecond
		frames := visibleFrames(s.stack)
		shared := 0
		for shared < min(len(open), len(frames)) && events[open[shared]].Name == frames[shared].Text() {
			shared++
		}
		open = open[:shared]
		for _, f := range frames[shared:] {
			open = append(open, len(events))
			events = append(events, event{Name: f.Text(), Category: category(f), Phase: complete, Start: start, Duration: new(int64)})
		}
		for _, at := range open {
			*events[at].Duration = previousEnd - 1 - events[at].Start
		}
		leaf := &events[open[len(open)-1]].Args
		leaf.Samples += s.count
		if s.state == stacks.Running {
			leaf.Running += s.count
		}
	}
	return events
}

// hitEvents returns an instant for each breakpoint hit, of which only the time is known.
func hitEvents(track *timeline.Track, times []time.Duration) []event {
	var events []event
	for _, run := range track.Runs {
		for _, at := range times[run.First:][:run.Ticks] {
			events = append(events, leafEvent(run.Stack, run.Count, at))
		}
	}
	return events
}

// call is a traced call that was followed to its end.
type call struct {
	start time.Duration
	stacks.Sample
}

func (c call) event() event {
	e := leafEvent(c.Stack, c.Count, c.start)
	e.Phase = complete
	e.Duration = new((c.start + c.Call.Duration).Microseconds() - e.Start)
	e.Args.Returned = &c.Call.Returned
	e.Args.Value = c.Call.Value
	e.Args.Overhead = c.Call.Overhead.Microseconds()
	e.Args.Captured = c.Vars
	return e
}

func leafEvent(stack *stacks.Stack, count float64, at time.Duration) event {
	frames := visibleFrames(stack)
	leaf := frames[len(frames)-1]
	return event{
		Name: leaf.Text(), Category: category(leaf), Phase: instant, Start: at.Microseconds(),
		Args: args{Samples: count, Stack: stack.Labels()},
	}
}

// visibleFrames gives even the empty stack a frame, to carry its count.
func visibleFrames(stack *stacks.Stack) []*stacks.Frame {
	if stack == nil {
		return []*stacks.Frame{{Label: stacks.NoFrames}}
	}
	return stack.Frames()
}

func category(f *stacks.Frame) string { return cmp.Or(f.ModuleName(), "pmprof") }
