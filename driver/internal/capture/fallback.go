package capture

// This file has gdb evaluate what it could not translate. gdb gets the moment's copy first. Only if it asks
// for more does the thread have to stand still for it.

import (
	"maps"
	"slices"
	"strings"
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/gdb/offline"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/stub"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

const (
	// spareFrames is how much deeper a function may lie when the thread is held than it did before.
	spareFrames = 32
	moved       = "the thread had left the function before gdb could read it"
)

// readByGDB adds what gdb makes of a moment to the result.
func (c *Capturer) readByGDB(m *Moment, addresses *walk.Addresses, captures []stacks.Capture, result *Result) {
	result.depth = c.depthOf(addresses, captures)
	view := stub.View{Registers: m.copy.Registers, Read: func(address uint64, into []byte) int {
		return copy(into, slices.Concat(m.copy.Memory, m.recorded).From(address))
	}}
	if m.live {
		view = liveView(m)
	}
	var captured gdb.Captured
	c.withGDB(m.code.Mappings, func(evaluator *offline.Evaluator) {
		captured = evaluate(evaluator, view, gdb.Patience, result.depth, captures)
	})
	for _, capture := range captures {
		value, given := captured.Values[capture.Name]
		reason, found := captured.Reasons[capture.Name]
		// What gdb cannot read of a struct, it says within the value.
		lacksMemory := strings.Contains(value+reason, "Cannot access memory") || !given && !found
		switch {
		case lacksMemory && !m.live:
			result.forGDB = append(result.forGDB, capture)
			result.miss(capture.Name, moved)
		case given:
			result.give(capture.Name, value)
		case found:
			result.miss(capture.Name, reason)
			result.LacksRegisters = result.LacksRegisters || strings.Contains(reason, "available")
		default:
			result.miss(capture.Name, "gdb could not unwind to the function")
			result.LacksRegisters = true
		}
	}
}

// depthOf returns how many frames lie inside the innermost frame of each capture's function, at most.
func (c *Capturer) depthOf(addresses *walk.Addresses, captures []stacks.Capture) (depth int) {
	stack := c.name(addresses)
	for _, capture := range captures {
		inside := stack
		for inside != nil && !gdb.MayBe(inside.Leaf().Name, capture.Function) {
			inside = inside.Parent()
		}
		if inside != nil && capture.Function != "" {
			depth = max(depth, stack.Depth()-inside.Depth())
		}
	}
	return depth + spareFrames
}

// liveView shows gdb the pages that a process has in memory now.
func liveView(m *Moment) stub.View {
	space := m.code.Space
	return stub.View{Registers: m.copy.Registers, Read: func(address uint64, into []byte) int {
		return space.Read(address, into[:min(uint64(len(into)), arch.PageSize-address%arch.PageSize)])
	}}
}

// evaluate shows gdb no frame for a global, so that no variable of a function can hide it.
func evaluate(evaluator *offline.Evaluator, view stub.View, patience time.Duration, depth int, captures []stacks.Capture) gdb.Captured {
	deadline := time.Now().Add(patience)
	isGlobal := func(capture stacks.Capture) bool { return capture.Function == "" }
	evaluator.Show(view)
	captured := evaluator.Capture(patience, depth, slices.DeleteFunc(slices.Clone(captures), isGlobal))
	for _, capture := range captures {
		if isGlobal(capture) {
			nowhere := stub.View{Read: view.Read}
			nowhere.Registers.Set(arch.PC, 0)
			evaluator.Show(nowhere)
			global := evaluator.Capture(time.Until(deadline), 0, []stacks.Capture{capture})
			maps.Copy(captured.Values, global.Values)
			maps.Copy(captured.Reasons, global.Reasons)
		}
	}
	return captured
}

// Hold has gdb evaluate what an earlier result still needs of it. It calls hold once gdb is ready. That should stop
// the thread, call read with its moment, and let it go; read returns within gdb.CapturePatience.
func (c *Capturer) Hold(earlier *Result, space *module.Space, hold func(read func(*Moment))) (captured gdb.Captured) {
	var evaluator *offline.Evaluator
	mappings := space.Mappings()
	c.slowly(func() { evaluator = c.namer.Reserve(mappings) })
	if evaluator == nil {
		return captured
	}
	hold(func(m *Moment) {
		c.slowly(func() {
			captured = evaluate(evaluator, liveView(m), gdb.CapturePatience, earlier.depth, earlier.forGDB)
		})
	})
	c.slowly(func() { evaluator.Done() })
	return captured
}

// Add takes over what gdb has read of the same moment while the thread was held.
func (r *Result) Add(held gdb.Captured) {
	r.forGDB = slices.DeleteFunc(r.forGDB, func(capture stacks.Capture) bool {
		value, given := held.Values[capture.Name]
		reason, found := held.Reasons[capture.Name]
		if given {
			r.give(capture.Name, value)
		} else if found {
			r.miss(capture.Name, reason)
		}
		return given || found
	})
}
