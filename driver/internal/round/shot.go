// Package round holds what the engines share: the schedule, the pause budget, and the way from a
// stack that is still being read to a finished round.
package round

import (
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// Thread is a thread of a local process. It belongs to the sampling goroutine.
type Thread struct {
	*proc.Thread
	PID     int
	Account Account
	// Volatile is set by an engine when the thread's sample holds captured values, and so must
	// not be reused.
	Volatile bool
}

// Trace is a stack whose names may still have to be looked up.
type Trace interface {
	// Stack may wait for gdb.
	Stack() *stacks.Stack
}

// Named is a Trace that has its names.
type Named struct{ Known *stacks.Stack }

// Stack implements Trace.
func (n Named) Stack() *stacks.Stack { return n.Known }

// Shot is one reading of a thread's stack. It stands for the thread in every round until it is
// replaced: so a thread that is slow to stop is credited for each round that it kept us waiting.
type Shot struct {
	done  chan struct{}
	trace Trace
	vars  map[string]string
}

// NewShot returns an unfinished shot.
func NewShot() *Shot { return &Shot{done: make(chan struct{})} }

// Finish is called once, and returns the shot. A nil trace says that there is no sample, as when
// the thread ended first.
func (s *Shot) Finish(trace Trace, vars map[string]string) *Shot {
	s.trace, s.vars = trace, vars
	close(s.done)
	return s
}

// Done is closed by Finish.
func (s *Shot) Done() <-chan struct{} { return s.done }

// Finished says whether Finish was called.
func (s *Shot) Finished() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// Empty says whether a finished shot has no sample.
func (s *Shot) Empty() bool { return s.trace == nil }

// KeptFrames is how many frames are kept at each end of a deep stack.
const KeptFrames = 512

// Build interns a stack from its frames, leaf first.
func Build(table *stacks.Table, frames []stacks.Frame, complete bool) *stacks.Stack {
	var stack *stacks.Stack
	if !complete {
		stack = table.Push(nil, table.Frame(stacks.Frame{Name: stacks.Truncated}))
	}
	for i := len(frames) - 1; i >= 0; i-- {
		stack = table.Push(stack, table.Frame(frames[i]))
	}
	return stack
}
