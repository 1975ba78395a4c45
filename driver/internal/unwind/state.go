// Package unwind turns a copy of a thread's registers and stack into the addresses of its
// frames. It does no I/O and knows no names: the code and the memory are handed to it.
package unwind

import (
	"encoding/binary"
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
)

// Region is a copy of the memory at an address.
type Region struct {
	Address uint64
	Data    []byte
}

// Memory is the regions that were copied from a process.
type Memory []Region

// From returns the copied bytes from an address on, or none.
func (m Memory) From(address uint64) []byte {
	for _, region := range m {
		if offset := address - region.Address; offset < uint64(len(region.Data)) {
			return region.Data[offset:]
		}
	}
	return nil
}

// At returns the region that starts at an address, or nothing.
func (m Memory) At(address uint64) []byte {
	for _, region := range m {
		if region.Address == address {
			return region.Data
		}
	}
	return nil
}

// Word returns the eight bytes at an address, and whether they were copied.
func (m Memory) Word(address uint64) (uint64, bool) {
	if data := m.From(address); len(data) >= 8 {
		return binary.LittleEndian.Uint64(data), true
	}
	return 0, false
}

// Size returns the number of bytes that were copied.
func (m Memory) Size() (size int) {
	for _, region := range m {
		size += len(region.Data)
	}
	return size
}

// Clone returns the same regions in buffers of their own.
func (m Memory) Clone() (clone Memory) {
	for _, region := range m {
		clone = append(clone, Region{region.Address, slices.Clone(region.Data)})
	}
	return clone
}

// PC is where a frame is in its code.
type PC struct {
	Address uint64
	// Return says that Address follows a call. Otherwise the frame was stopped or interrupted there.
	Return bool
}

// Within returns an address inside the frame's current instruction. A return address itself can
// belong to the next line, or after a call that never returns, to the next function.
func (pc PC) Within() uint64 {
	if pc.Return {
		return pc.Address - 1
	}
	return pc.Address
}

// Place says how to get from a frame at one PC to its caller. The zero Place has no CFI.
type Place struct {
	Row *cfi.Row
	// Inferred is what the instructions of code without CFI say. A walk checks where it leads.
	Inferred *cfi.Row
	// Root says that the frame has no caller.
	Root bool
	// Switch is set for a root that has moved here from another stack, and leads to its caller on that.
	Switch *cfi.Row
	// Abandons says that the function gives up that other stack, so that a Switch further up is a plain root.
	Abandons bool
	// Probe says that this is the kernel's page for uprobes.
	Probe bool
	// Cloning says that both threads of a clone run this code. For the new one it is the root.
	Cloning bool
	// Generated says that the code comes from no file, as a JIT's does. AlwaysFramed says that the process
	// keeps a frame pointer in all such code.
	Generated, AlwaysFramed bool
	// LacksPrologue says that a generated function does not start by setting the frame pointer.
	LacksPrologue bool
	// InferredRows, unless it is nil, remembers what the instructions of generated code have said.
	InferredRows *InferredRows
	// IntoFunction is how far the PC lies past the start of its function. Only CFI tells that.
	IntoFunction uint64
}

// Code is what a walk needs to know of a process's code.
type Code interface {
	// Place returns nil where there is no code.
	Place(pc PC) *Place
	// Bytes fills the buffer with the code at an address, and reports whether it could.
	Bytes(address uint64, into []byte) bool
	// FrameSize returns how far the frame pointer lies above the stack pointer at a PC, if the function's
	// instructions fix that.
	FrameSize(pc PC) (size uint64, fixed bool)
}

// SignalRow is the row of a signal trampoline, for those that come without CFI. It reads the interrupted
// registers from the context that the kernel has left on the stack.
var SignalRow = func() *cfi.Row {
	const breg0, deref = 0x70, 0x06
	at := func(index int) []byte {
		offset := arch.Host.SignalContextOffset + 8*index
		return []byte{breg0 + arch.Host.SP, byte(offset) | 0x80, byte(offset >> 7)}
	}
	row := &cfi.Row{Signal: true}
	for index, column := range arch.Host.SignalContext {
		row.Rules = append(row.Rules, cfi.Rule{Kind: cfi.AtExpression, Column: column, Expression: at(index)})
		if column == arch.Host.SP {
			row.CFA = cfi.Rule{Kind: cfi.IsExpression, Expression: append(at(index), deref)}
		}
	}
	return row
}()
