package unwind

import (
	"bytes"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
	"pmprof/driver/internal/epilogue"
)

// The rows of a function that keeps a frame pointer: before its push of rbp, after it, and once
// rbp is set.
var (
	entryRow  = pointerRow(arch.Host.SP, 8, returnRule)
	pushedRow = pointerRow(arch.Host.SP, 16, pointerRule, returnRule)
	bodyRow   = pointerRow(arch.Host.FP, 16, pointerRule, returnRule)

	returnRule  = cfi.Rule{Kind: cfi.AtOffset, Column: arch.PC, Offset: -8}
	pointerRule = cfi.Rule{Kind: cfi.AtOffset, Column: arch.Host.FP, Offset: -16}
)

func pointerRow(base uint8, offset int64, rules ...cfi.Rule) *cfi.Row {
	return &cfi.Row{CFA: cfi.Rule{Kind: cfi.InRegister, Register: base, Offset: offset}, Rules: rules}
}

const (
	// maxFrameSize is the distance from rsp beyond which rbp is taken for no frame pointer.
	maxFrameSize = 1 << 20
	// maxFramelessSize is how long a function without a frame is taken to be.
	maxFramelessSize = 4096
)

// pointerRowAt returns the row for code that keeps a frame pointer, if what it leads to bears it out: the return
// address must follow a call, and not a call of some function that has CFI. Else rbp is a
// leftover from further up, and following it would skip frames.
func (w *Walk) pointerRowAt(pc PC, place *Place) *cfi.Row {
	row := bodyRow
	if !pc.Return {
		if row = w.interruptedRow(pc.Address); row == nil {
			return nil
		}
	}
	base, ok := w.Register(row.CFA.Register)
	if !ok || base-w.registers.SP() > maxFrameSize {
		return nil
	}
	if row == bodyRow && !place.AlwaysFramed && w.ownedElsewhere(base) {
		return nil
	}
	if row == bodyRow && place.AlwaysFramed && w.returnsToGenerated(base) {
		return row
	}
	if target, ok := w.leadsToCaller(row); ok && (target == 0 || w.functionAt(PC{Address: target}) == 0) {
		return row
	}
	return nil
}

// returnsToGenerated says whether a frame returns to generated code. No call need come before that place,
// since Java's interpreter pushes a return address and jumps.
func (w *Walk) returnsToGenerated(bp uint64) bool {
	address, _ := w.memory.Word(bp + 8)
	caller := w.code.Place(PC{address, true})
	return caller != nil && caller.Generated
}

// ownedElsewhere says that rbp may have been set by a function further up, and left alone since: then
// a return address into that function lies below where rbp points. Code without CFI, such as
// musl or a JIT's glue, often keeps no frame pointer.
func (w *Walk) ownedElsewhere(bp uint64) bool {
	for frame, place := range w.codePointers(bp - w.registers.SP()) {
		usesPointer := place.Row != nil && (place.Row.CFA.Register == arch.Host.FP || place.Row.CFA.Kind == cfi.IsExpression)
		if usesPointer && w.followsCall(frame.Address) {
			return true
		}
	}
	return false
}

// interruptedRow tells whether code that was stopped at any instruction has its frame set up. It
// returns nil if it cannot tell.
func (w *Walk) interruptedRow(pc uint64) *cfi.Row {
	const pushRBP, ret, retAndPop = 0x55, 0xc3, 0xc2
	var code [4]byte // from the byte before pc
	if w.code.Bytes(pc-1, code[:]) {
		switch {
		case code[1] == pushRBP || code[1] == ret || code[1] == retAndPop:
			return entryRow
		case bytes.Equal(code[:], []byte{pushRBP, 0x48, 0x89, 0xe5}), bytes.Equal(code[:], []byte{pushRBP, 0x48, 0x8b, 0xec}):
			return pushedRow
		}
	}
	if top, ok := w.memory.Word(w.registers.SP()); ok {
		if target, called := callBefore(w.code, top); called && target != 0 && pc-target < maxFramelessSize {
			return entryRow
		} else if called { // either stale, or there is no frame, and rbp would skip the caller
			return epilogue.Row(w.code.Bytes, pc, false)
		}
	}
	return bodyRow
}
