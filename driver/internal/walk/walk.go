// Package walk takes a copy of a thread's stack in and gives addresses out, for every engine. It walks the
// copy through the modules that the process had at that moment, and learns what the next copy must hold.
// The steps from frame to frame are package unwind's.
package walk

import (
	"bytes"
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
)

// Copy is a thread as it was at one moment. The first region of its memory starts at the stack pointer,
// or a little below.
type Copy struct {
	Registers arch.Registers
	Memory    unwind.Memory
	// ThreadPointer is the address by which the thread finds its own variables, or 0 if it is not known.
	ThreadPointer uint64
	// Planned is the memory that a read plan has added.
	Planned unwind.Memory
	// Probed holds the return addresses that return probes have taken off the stack, if they are known.
	Probed []unwind.ProbedReturn
	// Exact says that the process's mappings are known to be those of that moment.
	Exact bool
}

// From returns the longest run of copied bytes from an address on, from the stack or from what the plan has read.
func (c *Copy) From(address uint64) []byte {
	longest := c.Memory.From(address)
	for _, region := range c.Planned {
		offset := address - region.Address
		if offset < uint64(len(region.Data)) && len(region.Data[offset:]) > len(longest) {
			longest = region.Data[offset:]
		}
	}
	return longest
}

// Process is the code of one process, with what walks have learnt about it.
type Process struct {
	*module.Space
	// GoroutinePlan is what each copy needs beside its stack if the process runs Go code, or else nil.
	GoroutinePlan readplan.Plan

	headers watchlist
	// refreshed is when the mappings were last read for a walk that lacked rules.
	refreshed time.Time
}

// NewProcess returns a process that has a space.
func NewProcess(space *module.Space) *Process { return &Process{Space: space} }

// Tick starts a round.
func (p *Process) Tick() {
	p.Space.Tick()
	p.headers.tick()
}

// Walker walks one copy at a time, and holds the result until the next. One goroutine uses it.
// The zero value is ready.
type Walker struct {
	unwind.Walk
	// Unsure says that the copy lacked the header of a module which may have been replaced since. See watchlist.
	Unsure bool

	process *Process
	copy    Copy
	// memory is all that the copy holds.
	memory    unwind.Memory
	lookup    module.Lookup
	pool      pool
	gdbBudget tokenBucket
}

// Run walks a copy. It may have to read files, and so take long.
func (w *Walker) Run(p *Process, c Copy) {
	w.walk(p, c, false)
	if w.suspectsNewCode() && p.Reload() {
		p.refreshed = time.Now()
		w.walk(p, c, false)
	}
}

// TryRun is Run without reading any file. It returns false if it needed one, and then has no result.
func (w *Walker) TryRun(p *Process, c Copy) bool {
	w.walk(p, c, true)
	return !w.lookup.Missed && !w.suspectsNewCode()
}

// suspectsNewCode says whether the walk may have failed because the process's mappings have changed.
// Code without rules is usual in some programs, so that is only a weak sign.
func (w *Walker) suspectsNewCode() bool {
	doubt := w.End == unwind.LacksRules && time.Since(w.process.refreshed) > time.Second
	return !w.copy.Exact && (doubt || w.End == unwind.LacksCode)
}

func (w *Walker) walk(p *Process, c Copy, onlyKnown bool) {
	w.process = p
	w.copy = c
	w.lookup = module.Lookup{Space: p.Space, OnlyKnown: onlyKnown}
	w.Unsure = false
	w.Probed = c.Probed
	w.memory = append(append(w.memory[:0], c.Memory...), c.Planned...)
	w.Walk.Run(c.Registers, w.memory, &w.lookup)
	if !c.Exact {
		w.checkModules()
	}
}

// checkModules ends the walk before the first frame whose module was not in place.
func (w *Walker) checkModules() {
	var previous *module.Mapping
	for i, frame := range w.Frames {
		m := module.Find(w.process.Mappings(), frame.Within())
		if m == previous || m.Module == nil {
			continue
		}
		previous = m
		if !w.inPlace(m) {
			w.Frames = w.Frames[:i]
			w.End = unwind.LacksCode
			return
		}
	}
}

// inPlace goes by the module's header in the copy, and if that is not there, by the process's memory.
func (w *Walker) inPlace(m *module.Mapping) (inPlace bool) {
	header := w.copy.Memory.At(m.HeaderAddress)
	if len(header) > 0 {
		inPlace = bytes.HasPrefix(header, m.Module.Header)
	} else {
		inPlace = w.lookup.InPlace(m)
	}
	if !inPlace && !w.lookup.Missed {
		w.process.headers.distrust(m)
	}
	if w.process.headers.wants(m) && len(header) == 0 && len(m.Module.Header) > 0 {
		w.Unsure = true
	}
	return inPlace
}

// CopyOffCPU copies the stack of a thread that is not running. The memory lasts until the next copy is made.
func (w *Walker) CopyOffCPU(p *Process, e *Extent, registers arch.Registers) Copy {
	buffer := w.buffer(p, e, nil)
	buffer.Fill(registers.SP())
	// Nothing takes these buffers before the next copy, so the result may go on pointing into them.
	w.Recycle(buffer)
	return buffer.Copy(registers)
}

// Copy returns what was walked.
func (w *Walker) Copy() Copy { return w.copy }

// Addresses returns the result of the walk. A stack that it could not finish comes with its copy, for
// gdb to try.
func (w *Walker) Addresses() *Addresses {
	a := &Addresses{Sites: make([]*module.Site, 0, min(len(w.Frames), 2*KeptFrames)+2)}
	add := func(frames []unwind.Frame) {
		for _, frame := range frames {
			a.Sites = append(a.Sites, w.lookup.Site(frame.PC))
		}
	}
	deep := len(w.Frames) > 2*KeptFrames
	if deep {
		add(w.Frames[:KeptFrames])
		a.Sites = append(a.Sites, omitted)
		add(w.Frames[len(w.Frames)-KeptFrames:])
	} else {
		add(w.Frames)
	}
	if w.End == unwind.Complete {
		return a
	}
	if len(w.Frames) > 0 && !deep && !w.NeedsRegisters {
		a.Unfinished = w.keepCopy(a.Sites[len(a.Sites)-1])
	}
	a.Sites = append(a.Sites, Truncated)
	return a
}

// keepCopy returns nil if gdb has no chance with the copy, or has too many to work on.
func (w *Walker) keepCopy(stuck *module.Site) *Unfinished {
	kept := &Unfinished{Copy: w.copy, Mappings: w.process.Mappings(), stuck: stuck}
	// gdb follows the same CFI through the same memory, and knows nothing of Go's stacks.
	hopeless := stuck.Row != nil && w.End == unwind.LacksMemory || stuck.Switch != nil
	if hopeless || !kept.Promising() || !w.gdbBudget.take(kept.Memory.Size()) {
		return nil
	}
	kept.Planned = nil
	kept.Memory = kept.Memory.Clone()
	return kept
}
