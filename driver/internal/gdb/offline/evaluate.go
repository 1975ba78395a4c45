package offline

import (
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/stub"
	"pmprof/stacks"
)

// Evaluator is a gdb that is ready to work on captures for one process at once.
type Evaluator struct {
	debugger *Debugger
	session  *session
}

// Reserve waits until gdb is free and knows a process's modules, and no others, so that no thread is held
// for that. It returns nil if there is no gdb. Call Done afterwards.
func (d *Debugger) Reserve(mappings []*module.Mapping) *Evaluator {
	d.mu.Lock()
	e := &Evaluator{debugger: d}
	ready := d.use(func(s *session) error {
		e.session = s
		return s.Layout.MatchOnly(mappings)
	})
	if !ready {
		d.mu.Unlock()
		return nil
	}
	return e
}

// Show has gdb look at a thread.
func (e *Evaluator) Show(view stub.View) { e.session.show(view) }

// ScopeAt returns the frame of a capture's function, among those that the shown thread has at its pc: the
// function that the pc lies in, and those that are inlined there.
func (e *Evaluator) ScopeAt(pc uint64, capture stacks.Capture) (scope gdb.Scope, found bool) {
	var frames []gdb.Frame
	if capture.Function != "" {
		listed, _ := e.session.ListFrames(gdb.Patience, thread, 0, maxInlined) // Done meets any failure again.
		for _, frame := range listed {
			if frame.Address == pc {
				frames = append(frames, frame)
			}
		}
	}
	return e.session.ScopeOf(capture, time.Now().Add(gdb.Patience), thread, frames)
}

// Capture evaluates the captures whose functions gdb finds among the first frames of the shown thread.
// It returns within the given time.
func (e *Evaluator) Capture(patience time.Duration, depth int, captures []stacks.Capture) gdb.Captured {
	deadline := time.Now().Add(patience)
	frames, _ := e.session.ListFrames(patience, thread, 0, depth) // Done meets any failure again.
	captured, _ := e.session.Capture(deadline, thread, frames, captures, nil)
	return captured
}

// Done waits for what gdb is still doing for a Capture that ran out of time, and frees it for others. It says
// whether gdb lives. If not, its last answers mean nothing.
func (e *Evaluator) Done() (alive bool) {
	defer e.debugger.mu.Unlock()
	_, err := e.session.Run(gdb.Patience, "-gdb-show confirm")
	if err != nil && e.debugger.running.Load() == e.session {
		e.debugger.fail(err)
	}
	return err == nil
}

// Holds says whether a file that gdb names is a module, or has its debug info.
func (e *Evaluator) Holds(path string, m *module.Module) bool { return e.session.Layout.Holds(path, m) }
