package unwind

import "pmprof/driver/internal/cfi"

// switchStacks moves the registers from a root to its caller on another stack, as from the system stack of
// a Go thread to its goroutine's.
func (w *Walk) switchStacks(row *cfi.Row) (Frame, bool) {
	if w.switched == 0 {
		w.switched = len(w.Frames)
	}
	slot, ok := w.apply(row)
	if !ok {
		return Frame{}, false
	}
	w.Moves++
	w.Base = w.registers.SP()
	caller := Frame{PC: PC{w.registers.PC(), true}, Slot: slot}
	_, called := callBefore(w.code, caller.Address)
	return caller, called && w.Moves <= maxStacks
}

// fallBackToSwitch ends a walk that could not finish the other stack at the root that led there.
func (w *Walk) fallBackToSwitch() {
	if w.switched == 0 || w.End == Complete {
		return
	}
	if w.End == LacksMemory {
		w.Wanted = w.Missing
	}
	w.Frames = w.Frames[:min(w.switched, len(w.Frames))]
	w.End = Complete
	w.NeedsRegisters = false
}

// isNewborn says whether the thread is the one that has just got 0 from a clone.
func (w *Walk) isNewborn() bool {
	const resultRegister = 0
	result, known := w.registers.Get(resultRegister)
	return known && result == 0
}
