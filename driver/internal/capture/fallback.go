package capture

// This file has gdb evaluate what it could not translate, and print what only it can. gdb sees just the copy.

import (
	"slices"
	"strings"
	"sync"
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/gdb/offline"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/stub"
	"pmprof/stacks"
)

// spareFrames is how much deeper a function may lie when the thread is held than it did before.
const spareFrames = 32

// noteSlow tells the user of an expression that gdb has to evaluate for each sample.
func (c *Capturer) noteSlow(name, cause string) {
	effect := "may hold the thread for milliseconds"
	if c.NeverStops {
		effect = "may lack values that --engine snapshot would read"
	}
	c.meter.Note("capture %s is slow at some places, where it takes gdb and %s: %s", name, effect, cause)
}

// readByGDB adds what gdb makes of the copy to the sample. It returns chains for the other memory that gdb has read
// or asked for, which guess that it will be at the same addresses again.
func (s *Sample) readByGDB(captures []stacks.Capture) (needed []bytecode.Chain) {
	s.depth = s.depthOf(captures)
	memory := &memoryForGDB{memory: &s.copy}
	var captured gdb.Captured
	alive := s.capturer.withGDB(s.layout.mappings, func(evaluator *offline.Evaluator) {
		captured = evaluate(evaluator, memory.view(s.copy.Registers), gdb.Patience, s.depth, captures)
	})
	lacked := false
	for _, address := range memory.close() {
		if len(s.copy.Memory.From(address)) > 0 {
			continue
		}
		if len(memory.memory.From(address)) == 0 && s.processHad(address) {
			lacked = true
		}
		needed = append(needed, bytecode.Chain{Hops: []readplan.Hop{{Offset: int64(address), Size: gdb.MaxText}}})
	}
	for _, capture := range captures {
		value, given := captured.Values[capture.Name]
		reason, found := captured.Reasons[capture.Name]
		switch {
		case !alive:
			s.Miss(capture.Name, gdbFailed)
		case lacked && (strings.Contains(value+reason, "Cannot access memory") || !given && !found):
			// What gdb cannot read of a struct, it says within the value.
			s.forGDB = append(s.forGDB, capture)
			s.LacksMemory = true
			s.Miss(capture.Name, notCopied)
		case given:
			s.Give(capture.Name, value)
		case found:
			s.Miss(capture.Name, reason)
			s.LacksRegisters = s.LacksRegisters || strings.Contains(reason, "available")
		default:
			s.Miss(capture.Name, "gdb could not unwind to the function")
			s.LacksRegisters = true
		}
	}
	return needed
}

// depthOf returns how many frames lie inside the innermost frame of each capture's function, at most.
func (s *Sample) depthOf(captures []stacks.Capture) (depth int) {
	stack := s.capturer.namer.Name(s.addresses)
	for _, capture := range captures {
		inside := stack
		for inside != nil && !gdb.MayBe(inside.Leaf().Name, capture.Function) {
			inside = inside.Parent()
		}
		if inside != nil && !isGlobal(capture) {
			depth = max(depth, stack.Depth()-inside.Depth())
		}
	}
	return depth + spareFrames
}

// memoryForGDB serves the stub, which has a goroutine of its own, and notes where gdb reads.
type memoryForGDB struct {
	memory bytecode.Memory

	mu     sync.Mutex
	closed bool
	// starts holds the addresses that gdb has asked for, but for those that follow closely on another.
	starts []uint64
}

func (m *memoryForGDB) view(registers arch.Registers) stub.View {
	return stub.View{Registers: registers, Read: func(address uint64, into []byte) int {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.closed {
			return 0
		}
		if !slices.ContainsFunc(m.starts, func(start uint64) bool { return address >= start && address+uint64(len(into)) <= start+gdb.MaxText }) {
			m.starts = append(m.starts, address)
		}
		return copy(into, m.memory.From(address))
	}}
}

// close ends the reading, which a gdb that ran out of time would go on with. It returns where gdb has read.
func (m *memoryForGDB) close() []uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	return m.starts
}

// evaluate shows gdb no frame for a global, so that no variable of a function can hide it.
func evaluate(evaluator *offline.Evaluator, view stub.View, patience time.Duration, depth int, captures []stacks.Capture) gdb.Captured {
	deadline := time.Now().Add(patience)
	evaluator.Show(view)
	captured := evaluator.Capture(patience, depth, slices.DeleteFunc(slices.Clone(captures), isGlobal))
	for _, capture := range captures {
		if isGlobal(capture) {
			nowhere := stub.View{Read: view.Read}
			nowhere.Registers.Set(arch.PC, 0)
			evaluator.Show(nowhere)
			captured.Add(evaluator.Capture(time.Until(deadline), 0, []stacks.Capture{capture}))
		}
	}
	return captured
}
