// Package python reads the Python frames of CPython 3.10 to 3.14, and puts them among the native ones. It needs no
// debug info, and runs nothing in the process.
//
// Each thread has a PyThreadState, which leads to a linked list of its frames. A read plan copies that list along with
// the thread's stack, so that both are of the same moment. Each frame points to a code object, which has the function's
// name, file and lines. Those never change, so they are read once, from the live process.
//
// The interpreter's evaluation loop is a C function, and each call of it has a local variable that the list leads to.
// That variable's address, the anchor, tells which native frame runs which Python frames. It also proves that the list
// is this very thread's.
//
// Another runtime would be another package with a read.Extractor, and a line in the driver's list of them.
package python

import (
	"context"
	"slices"
	"time"
	"weak"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Extractor is the read.Extractor for Python. One goroutine uses it.
type Extractor struct {
	note         func(format string, args ...any)
	whileServing func(work func())
	processes    map[*walk.Process]*searched
	// exports must not keep a module in memory that no process needs any more.
	exports stacks.Cache[weak.Pointer[module.Module], exports]
	// frames and calls are buffers that are reused for each copy.
	frames []frame
	calls  []call
}

// searched is the outcome of looking for an interpreter among a process's mappings.
type searched struct {
	mappings []*module.Mapping
	// found is nil if there is none that can be read.
	found *Process
}

// New returns an extractor that tells note of each interpreter that it cannot read.
func New(note func(format string, args ...any)) *Extractor {
	return &Extractor{note: note, whileServing: func(work func()) { work() }, processes: map[*walk.Process]*searched{}}
}

// SetWhileServing implements read.SlowExtractor.
func (e *Extractor) SetWhileServing(run func(work func())) { e.whileServing = run }

// Prepare implements read.Extractor.
func (e *Extractor) Prepare(_ context.Context, processes []*walk.Process) error {
	for _, process := range processes {
		e.Plan(process, new(any))
	}
	return nil
}

// Forget implements read.Extractor.
func (e *Extractor) Forget(process *walk.Process) { delete(e.processes, process) }

// interpreterIn returns nil for most processes. It looks again whenever the mappings have changed.
func (e *Extractor) interpreterIn(process *walk.Process) *Process {
	last := e.processes[process]
	if last == nil {
		last = &searched{}
		e.processes[process] = last
	}
	if mappings := process.Mappings(); len(mappings) > 0 && (len(mappings) != len(last.mappings) || &mappings[0] != &last.mappings[0]) {
		last.mappings = mappings
		e.whileServing(func() { last.found = e.search(process, last.found) })
	}
	return last.found
}

// search returns known if that is still the process's interpreter.
func (e *Extractor) search(process *walk.Process, known *Process) *Process {
	const maxModules = 1 << 12
	var interpreter *module.Mapping
	var exported exports
	// A program that embeds libpython may have the type objects copied into itself, and then those are the ones in use.
	addresses := map[string]uint64{}
	for _, m := range process.Mappings() {
		if m.Module == nil {
			continue
		}
		symbols := e.exports.Load(weak.Make(m.Module), func(weak.Pointer[module.Module]) exports { return readExports(m.Module) }, maxModules)
		if symbols.isInterpreter() && interpreter == nil {
			interpreter, exported = m, symbols
		}
		for name, symbol := range symbols {
			if addresses[name] == 0 || !symbols.isInterpreter() {
				addresses[name] = m.Bias + symbol.Value
			}
		}
	}
	switch {
	case interpreter == nil:
		return nil
	case known != nil && known.module == interpreter.Module && known.runtimeState == addresses["_PyRuntime"]:
		return known
	}
	l, err := exported.readLayout(interpreter.Module)
	if err != nil {
		e.note("stacks in %s have no Python frames: %v", interpreter.Module.Path, err)
		return nil
	}
	p := &Process{
		layout: l, live: objects{l, process}, module: interpreter.Module, runtimeState: addresses["_PyRuntime"],
		types:        types{code: addresses["PyCode_Type"], function: addresses["PyFunction_Type"]},
		whileServing: e.whileServing, ranSinceNames: true,
	}
	p.loop.start = addresses["_PyEval_EvalFrameDefault"]
	p.loop.size = exported["_PyEval_EvalFrameDefault"].Size
	return p
}

// thread is what is remembered of a thread from copy to copy.
type thread struct {
	process *Process
	// state is a guess at the address of the thread's state.
	state uint64
	// plan starts from that address. It is nil while the plan that starts from the thread pointer serves.
	plan readplan.Plan
	// lacksPointer says that some of the thread's copies come without a thread pointer.
	lacksPointer bool
	// sure says that the state is this thread's even if no anchor proves it.
	sure bool
	// misses counts the copies in a row that were in the interpreter, but gave no Python frames.
	misses int
}

// Plan implements read.Extractor.
func (e *Extractor) Plan(process *walk.Process, notes *any) readplan.Plan {
	p := e.interpreterIn(process)
	if p == nil {
		return nil
	}
	if len(p.states) == 0 || p.gil == 0 { // The interpreter is still starting.
		p.refresh()
	}
	if t, _ := (*notes).(*thread); t != nil && t.process == p && t.plan != nil {
		return t.plan
	}
	return p.anyThreadsPlan
}

// Extract implements read.Extractor.
func (e *Extractor) Extract(walked *read.Walked, result *rounds.Result) read.Request {
	p := e.interpreterIn(walked.Process)
	if p == nil {
		return read.Request{}
	}
	t, _ := (*walked.Notes).(*thread)
	if t == nil || t.process != p {
		t = &thread{process: p}
		*walked.Notes = t
	}
	p.ranSinceNames = true
	c := &copied{stack: walked.Copy.Memory, planned: walked.Copy.Planned}
	own, _ := c.word(walked.Copy.ThreadPointer + uint64(p.slot))
	if address, known := walked.Copy.Registers.Get(arch.Host.Arguments[0]); known && p.gil != 0 && address-p.gil < gilSize {
		result.GIL = rounds.AwaitsGIL
	}
	for _, state := range []uint64{own, t.state} {
		calls := e.callsOf(t, state, own, c, walked.Walk)
		if len(calls) == 0 {
			continue
		}
		result.Addresses = p.splice(result.Addresses, walked.Walk, calls)
		result.Interpreter = p.module.Path
		if result.GIL != rounds.AwaitsGIL && p.holdsGIL(state, c) {
			result.GIL = rounds.HoldsGIL
		}
		t.found(state, own, walked.Copy.ThreadPointer)
		return read.Request{}
	}
	if !p.runsIn(walked) {
		return read.Request{}
	}
	return t.missed(own, walked)
}

// callsOf returns nothing unless the copy shows that the state's frames are this thread's, and are not torn.
func (e *Extractor) callsOf(t *thread, state, own uint64, c *copied, native *unwind.Walk) []call {
	if state == 0 {
		return nil
	}
	frames, end := t.process.frames(state, c, e.frames[:0])
	if len(frames) == 0 {
		return nil
	}
	e.frames = frames
	anchor := frames[0].anchor
	tooDeepForAnchor := anchor == 0 && end == cut
	if isOurs := state == own || c.stack.From(anchor) != nil || tooDeepForAnchor && t.sure; !isOurs {
		return nil
	}
	calls, starting := t.process.calls(frames, end, c, e.calls[:0])
	if starting && t.process.minor > 10 && !t.process.isSettled(state, frames, end, c, native.Frames) {
		return nil
	}
	e.calls = calls
	return calls
}

// holdsGIL says whether the thread with a state held the GIL when it was copied.
func (p *Process) holdsGIL(state uint64, c *copied) bool {
	gil := c.at(p.gil+p.gilHolder(), 16)
	return wordAt(gil, 0) == state && uint32(wordAt(gil, 8)) == 1
}

// runsIn says whether the interpreter has a frame on the native stack.
func (p *Process) runsIn(walked *read.Walked) bool {
	return slices.ContainsFunc(walked.Walk.Frames, func(f unwind.Frame) bool {
		m := module.Find(walked.Process.Mappings(), f.Within())
		return m != nil && m.Module == p.module
	})
}

// found notes that a state gave frames. own is the state that the thread pointer led to, or 0.
func (t *thread) found(state, own, threadPointer uint64) {
	p := t.process
	t.misses = 0
	t.sure = true
	if p.slot == 0 && threadPointer != 0 {
		p.runThrottled(&p.slotSearch, time.Second, func() { p.findSlot(threadPointer, state) })
	}
	t.lacksPointer = t.lacksPointer || threadPointer == 0
	switch {
	case state == own && !t.lacksPointer:
		t.plan = nil
	case state != t.state || t.plan == nil:
		t.plan = p.plan(state)
	}
	t.state = state
}

// missed makes a new guess after a copy that gave no Python frames, though it was in the interpreter.
func (t *thread) missed(own uint64, walked *read.Walked) read.Request {
	const patience = 3
	p := t.process
	t.misses++
	if own != 0 && own != t.state { // A thread of a C library gets a new state for each callback.
		*t = thread{process: p, state: own, sure: true, misses: t.misses}
		return read.Request{Short: t.misses == 1}
	}
	if own != 0 && t.misses < patience { // It was most likely halfway through a call.
		return read.Request{}
	}
	states, sure := p.statesAbove(walked.Walk.Top, walked.TID == walked.PID)
	if len(states) == 0 {
		return read.Request{Volatile: t.misses < patience}
	}
	// A thread has a state in each interpreter that it has entered, so each is tried in turn.
	guess := states[t.misses%len(states)]
	isNew := guess != t.state || t.plan == nil
	t.state, t.sure, t.plan = guess, sure, p.plan(guess)
	return read.Request{Short: isNew, Volatile: t.misses < patience}
}
