package symbols

import (
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/stub"
	"pmprof/stacks"
)

// Evaluator is a gdb that is ready to evaluate captures for one process at once.
type Evaluator struct {
	namer   *Namer
	backend *backend
}

// Reserve waits until gdb is free and knows a process's modules, so that no thread is held for
// that. It returns nil if there is no gdb. Call Done afterwards.
func (n *Namer) Reserve(mappings []*module.Mapping) *Evaluator {
	n.mu.Lock()
	e := &Evaluator{namer: n}
	if !n.use(func(b *backend) error { e.backend = b; return b.layout.Match(mappings) }) {
		n.mu.Unlock()
		return nil
	}
	return e
}

// Capture evaluates the captures whose functions gdb finds among the first frames of a thread that
// is not running. It returns within gdb.CapturePatience.
func (e *Evaluator) Capture(view stub.View, depth int, captures []stacks.Capture) gdb.Captured {
	deadline := time.Now().Add(gdb.CapturePatience)
	e.backend.show(view)
	frames, _ := e.backend.ListFrames(gdb.CapturePatience, thread, 0, depth) // Done meets any failure again
	captured, _ := e.backend.Capture(deadline, thread, frames, captures)
	return captured
}

// Settle waits for what gdb is still doing for a Capture that ran out of time.
func (e *Evaluator) Settle() bool {
	_, err := e.backend.Run(gdb.Patience, "-gdb-show confirm")
	if err != nil && e.namer.running.Load() == e.backend {
		e.namer.fail(err)
	}
	return err == nil
}

// Done frees gdb for others.
func (e *Evaluator) Done() {
	e.Settle()
	e.namer.mu.Unlock()
}
