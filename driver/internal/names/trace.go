package names

import (
	"slices"
	"sync/atomic"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/round"
	"pmprof/driver/internal/unwind"
	"pmprof/stacks"
)

// Sites that stand for frames which are not there.
var (
	Truncated = &module.Site{Frame: stacks.Frame{Name: stacks.Truncated}}
	omitted   = &module.Site{Frame: stacks.Frame{Name: stacks.Omitted}}
)

// Trace is an interned stack of sites. It implements round.Trace.
type Trace struct {
	namer *Namer
	edge
	named atomic.Pointer[stacks.Stack]
}

type edge struct {
	parent *Trace
	site   *module.Site
}

// Traces interns traces, without ever waiting for gdb. One goroutine uses it.
type Traces struct {
	namer *Namer
	known map[edge]*Trace
}

// NewTraces returns a table whose traces n names.
func (n *Namer) NewTraces() *Traces { return &Traces{n, map[edge]*Trace{}} }

// Push returns the trace of parent, which may be nil, calling site.
func (t *Traces) Push(parent *Trace, site *module.Site) *Trace {
	key := edge{parent, site}
	trace := t.known[key]
	if trace == nil {
		trace = &Trace{namer: t.namer, edge: key}
		t.known[key] = trace
	}
	return trace
}

// Of returns the frames of a walk as a trace.
func (t *Traces) Of(w *unwind.Walk, site func(unwind.PC) *module.Site) (trace *Trace) {
	push := func(frames []unwind.Frame) {
		for _, frame := range slices.Backward(frames) {
			trace = t.Push(trace, site(frame.PC))
		}
	}
	if w.End != unwind.Complete {
		trace = t.Push(nil, Truncated)
	}
	frames := w.Frames
	if len(frames) > 2*round.KeptFrames {
		push(frames[len(frames)-round.KeptFrames:])
		trace, frames = t.Push(trace, omitted), frames[:round.KeptFrames]
	}
	push(frames)
	return trace
}

// Stack waits until gdb has named the sites that are new.
func (t *Trace) Stack() *stacks.Stack {
	if t == nil {
		return nil
	}
	stack := t.named.Load()
	if stack == nil {
		stack = t.parent.Stack()
		t.namer.mu.Lock()
		defer t.namer.mu.Unlock()
		stack = t.namer.push(stack, t.site)
		t.named.Store(stack)
	}
	return stack
}
