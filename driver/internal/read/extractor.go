package read

import (
	"context"

	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
)

// Extractor finds more in a copy than its native frames, such as captured values or an interpreter's frames.
// Its methods run on the sampling goroutine.
type Extractor interface {
	// Prepare is called before sampling starts, with the processes that there are then. It may wait for gdb.
	Prepare(ctx context.Context, processes []*walk.Process) error
	// Plan returns what the thread's next copy should hold. It is asked often, so it must be cheap. For a thread
	// that has had no copy yet, notes points to nil.
	Plan(process *walk.Process, notes *any) readplan.Plan
	// Extract adds what it finds to the result. The thread has run on since the copy was made, so anything that
	// can change must come from the copy alone.
	Extract(walked *Walked, result *rounds.Result) Request
	// Forget is told of a process that has ended or has run exec.
	Forget(process *walk.Process)
}

// SlowExtractor is an Extractor that at times reads files, or much of the live process.
type SlowExtractor interface {
	// SetWhileServing gives it the engine's Step.WhileServing, to run such work through.
	SetWhileServing(run func(work func()))
}

// Request says whether an extractor wants another copy of the thread.
type Request struct {
	// Short says that this copy lacked memory which the next plan reads. A sleeping thread is copied again at once.
	Short bool
	// Volatile asks for a sleeping thread to be read again from time to time, because another thread can change
	// the value, or because the extractor cannot read it yet.
	Volatile bool
}

// Walked is a copy with its frames. It is valid only during Extract.
type Walked struct {
	*Thread
	Copy walk.Copy
	Walk *unwind.Walk
	// Notes is where the extractor may keep something of its own until the thread's next copy.
	Notes *any
	// Wait is that of the Step.
	Wait func(work func())
}
