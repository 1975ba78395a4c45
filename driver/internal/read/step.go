// Package read is the one step that reads every copy of a thread, whichever engine made it. A copy goes in. Out
// come its frames, whatever the extractors find in it, and the plan for that thread's next copy.
package read

import (
	"context"

	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/walk"
)

// Step reads one copy at a time. One goroutine uses it. The zero value is ready.
type Step struct {
	Extractors []Extractor
	// WhileServing, unless it is nil, runs work that may wait for a file. The snapshot engine uses it to release
	// the threads that stop meanwhile.
	WhileServing func(work func())
	// Wait, unless it is nil, runs an extractor's work that may wait for gdb. An engine sets it only while such a wait
	// costs no samples, or while it would rather lose rounds than values.
	Wait func(work func())
	// Walker holds the walk of the last copy.
	Walker walk.Walker

	// planned is the buffer for the read plan of an off-CPU thread.
	planned *readplan.Result
}

// Thread is the state that is kept from one copy of a thread to the next.
type Thread struct {
	Process *walk.Process
	// PID and TID are the ids in pmprof's pid namespace.
	PID, TID int
	// Extent says how much of the stack to copy.
	Extent walk.Extent

	// notes holds what each extractor remembers of the thread.
	notes []any
}

// Outcome is what was read of a copy.
type Outcome struct {
	rounds.Result
	// ShortStack says that a new copy would hold more of the stack, and ShortPlan that it would give the
	// extractors more.
	ShortStack, ShortPlan bool
	// Volatile says that the result can change even while the thread sleeps.
	Volatile bool
}

// Read walks a copy, gives it to the extractors, and records what the thread's next copy needs.
func (s *Step) Read(t *Thread, c walk.Copy) Outcome {
	s.walk(t, c)
	short := s.Walker.Adapt(&t.Extent)
	outcome := Outcome{Result: rounds.Result{Addresses: s.Walker.Addresses()}, ShortStack: short}
	for i, extractor := range s.Extractors {
		walked := Walked{Thread: t, Copy: s.Walker.Copy(), Walk: &s.Walker.Walk, Notes: s.notes(t, i), Wait: s.Wait}
		request := extractor.Extract(&walked, &outcome.Result)
		outcome.ShortPlan = outcome.ShortPlan || request.Short
		outcome.Volatile = outcome.Volatile || request.Volatile
	}
	return outcome
}

func (s *Step) walk(t *Thread, c walk.Copy) {
	switch {
	case s.WhileServing == nil:
		s.Walker.Run(t.Process, c)
	case !s.Walker.TryRun(t.Process, c):
		s.WhileServing(func() { s.Walker.Run(t.Process, c) })
	}
}

// Plan returns what the thread's next copy should hold beside the stack.
func (s *Step) Plan(t *Thread) (plan readplan.Plan) {
	plan = append(plan, t.Process.GoroutinePlan...)
	for i, extractor := range s.Extractors {
		plan = append(plan, extractor.Plan(t.Process, s.notes(t, i))...)
	}
	return plan
}

func (s *Step) notes(t *Thread, extractor int) *any {
	if t.notes == nil {
		t.notes = make([]any, len(s.Extractors))
	}
	return &t.notes[extractor]
}

// Prepare gets the extractors ready for the processes, which can take seconds.
func (s *Step) Prepare(ctx context.Context, processes []*walk.Process) error {
	for _, extractor := range s.Extractors {
		if err := extractor.Prepare(ctx, processes); err != nil {
			return err
		}
	}
	return nil
}

// Forget drops what the extractors know of a process that has ended or has run exec.
func (s *Step) Forget(process *walk.Process) {
	for _, extractor := range s.Extractors {
		extractor.Forget(process)
	}
}
