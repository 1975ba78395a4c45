package unwind

import (
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
)

// maxFirstFrameSize is how large the frame of a thread's first function is taken to be.
const maxFirstFrameSize = 512

// rowWithoutCFI returns a row that the stack bears out, or nil.
func (w *Walk) rowWithoutCFI(pc PC, place *Place) *cfi.Row {
	w.End = LacksRules
	if place.Probe {
		return w.trampolineRow(pc)
	}
	inferred := place.Inferred
	doubtful := place.Generated && w.mayBeFrameless(pc, place)
	if doubtful {
		inferred = place.InferredRows.at(w.code, pc)
	}
	if inferred != nil {
		if _, ok := w.leadsToCaller(inferred); ok {
			return inferred
		}
		if w.End == LacksRegister || w.End == LacksMemory {
			return nil
		}
	}
	// On arm64 a frame record may lie anywhere in its frame, so the frame pointer does not give the caller's
	// stack pointer. Only JITs put the record at the top.
	if arch.Host.Link != arch.NoRegister {
		if !place.Generated {
			return nil
		}
		if _, ok := w.leadsToCaller(bodyRow); ok {
			return bodyRow
		}
		return nil
	}
	if doubtful && place.LacksPrologue && pc.Return { // The frame pointer would skip the caller.
		w.End = LacksRules
		return nil
	}
	if row := w.pointerRowAt(pc, place); row != nil {
		return row
	}
	return w.firstFunctionRow()
}

// leadsToCaller says whether a row's return address is one. target is where the call before it went, or 0
// if that is not known.
func (w *Walk) leadsToCaller(row *cfi.Row) (target uint64, ok bool) {
	address, ok := w.returnAddress(row)
	if !ok {
		return 0, false
	}
	switch caller := w.code.Place(PC{address, true}); {
	case w.isProbeTrampoline(address):
		return 0, true
	case caller == nil:
		w.End = LacksCode
		w.Missing = address
		return 0, false
	case caller.enteredWithoutCall():
		return 0, true
	}
	return callBefore(w.code, address)
}

// returnAddress reads the return address that an inferred row leads to, and changes no register.
func (w *Walk) returnAddress(row *cfi.Row) (address uint64, ok bool) {
	base, ok := w.Register(row.CFA.Register)
	if !ok {
		return 0, false
	}
	if i := slices.IndexFunc(row.Rules, func(rule cfi.Rule) bool { return rule.Column == arch.PC }); i >= 0 {
		address, ok = w.Word(base + uint64(row.CFA.Offset+row.Rules[i].Offset))
	} else {
		address, ok = w.Register(arch.Host.Link)
	}
	return w.unprobed(address&^arch.Host.SignatureBits, base+uint64(row.CFA.Offset)), ok
}

func (p *Place) enteredWithoutCall() bool { return p.Root || p.Row != nil && p.Row.Signal }

// firstFunctionRow serves the function that a root calls, which never returns and so has no epilogue. If
// the nearest return address on the stack is the root's, no frame can lie between.
func (w *Walk) firstFunctionRow() *cfi.Row {
	for frame, place := range w.codePointers(maxFirstFrameSize) {
		if called := w.followsCall(frame.Address); called && place.Root {
			return pointerRow(arch.Host.SP, int64(frame.Slot+8-w.registers.SP()), returnRule)
		} else if called || place.enteredWithoutCall() {
			return nil
		}
	}
	return nil
}
