package stacks

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"time"
)

// Thread says whose stack a sample holds. Unknown values are "" or 0. A Thread never changes:
// a thread that takes a new name gets a new one.
type Thread struct {
	PID, TID int
	Name     string
	// Process is the process's short name.
	Process string
	// Title is the process's command line as ps shows it. Some servers rewrite it as they work.
	Title string
}

// State is what a thread was doing when it was sampled.
type State uint8

// The states of a thread.
const (
	// Unknown is the state of samples from files that do not tell.
	Unknown State = iota
	// Running is on a CPU or ready for one.
	Running
	// Waiting is asleep, blocked or stopped.
	Waiting
)

// Sample is one thread's stack at one moment.
type Sample struct {
	// Thread is never nil.
	Thread *Thread
	Stack  *Stack
	// Count is the sample's weight: 1 from an engine, any positive number from a file of sums.
	Count float64
	// Vars holds the captured values by name. It never changes, and lacks the values that could
	// not be read.
	Vars map[string]string
	// Call is set when the sample is a traced call that was followed to its end.
	Call *Call
	// Wait is what a waiting thread waits for. It is nil if the thread runs, or if that is not known.
	Wait *Wait
	// Activity is what the thread was doing, as exactly as the source knows it.
	Activity Activity
	// Holding says that the thread holds up others in this round, so that it is not idle whatever it waits for.
	// InTransaction says that it serves a database session with a transaction open. waiting.Marker sets both.
	Holding, InTransaction bool
	// Kernel holds the kernel's frames that lie beyond the leaf of Stack, or is nil.
	Kernel *Stack
	// Unfiltered is Stack as it was before the filters and rules. It is nil until the sample reaches them.
	Unfiltered *Stack
}

// WholeStack returns the stack with every frame that was sampled, whatever filters and rules have made of Stack.
func (s *Sample) WholeStack() *Stack { return cmp.Or(s.Unfiltered, s.Stack) }

// Equal reports whether two samples say the same. Threads and stacks count as equal when their pointers are.
func (s *Sample) Equal(other *Sample) bool {
	return s.Thread == other.Thread && s.Stack == other.Stack && s.Kernel == other.Kernel && s.Unfiltered == other.Unfiltered &&
		s.Activity == other.Activity && s.Holding == other.Holding && s.InTransaction == other.InTransaction && s.Count == other.Count &&
		equalValues(s.Wait, other.Wait) && equalValues(s.Call, other.Call) && maps.Equal(s.Vars, other.Vars)
}

func equalValues[T comparable](a, b *T) bool { return a == b || a != nil && b != nil && *a == *b }

// State says whether the thread was running or waiting.
func (s Sample) State() State { return s.Activity.State() }

// Call is how a traced call went. The time of its round is when it began.
type Call struct {
	// Depth counts the traced calls of the same thread that enclose this one.
	Depth int
	// Returned is false for a call that was left by longjmp, an exception or the end of its thread.
	Returned bool
	Duration time.Duration
	// Overhead is the part of Duration that the breakpoints themselves cost.
	Overhead time.Duration
	// Value is the return value as text, or "" when there is none.
	Value string
}

// Round is one sample of every selected thread. Whoever is handed a round may change Samples in
// place, and must copy what it keeps: the slice is reused for the next round.
type Round struct {
	// Time counts from Info.Start. It is 0 throughout a file that has no times.
	Time    time.Duration
	Samples []Sample
	// Source numbers the file that the round came from, from 0, when several are merged. Nothing is
	// known of the time between one file's last round and the next file's first.
	Source int
	// Wakeups tells how the sleeps that earlier rounds showed have ended since the round before, in order of time.
	// The last round of a run also has those that came just after it.
	// Only the kernel engine knows them. Like Samples, the slice may be reused.
	Wakeups []Wakeup
}

// Shift adds to the times of the round and its wakeups. Other copies of the round keep theirs.
func (r *Round) Shift(by time.Duration) {
	if by == 0 {
		return
	}
	r.Time += by
	r.Wakeups = slices.Clone(r.Wakeups)
	for i := range r.Wakeups {
		r.Wakeups[i].Time += by
	}
}

// Writer gathers rounds and writes them in one format. It shows each frame by its Text.
type Writer interface {
	Add(round Round)
	// Write writes all that was added so far. More may be added afterwards.
	Write(w io.Writer, info Info) error
}
