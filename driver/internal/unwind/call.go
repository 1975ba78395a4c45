package unwind

import (
	"iter"

	"pmprof/driver/internal/arch"
)

// callBefore says whether the instruction that ends at an address is a call, and for a direct
// call returns its target.
func callBefore(code Code, address uint64) (target uint64, called bool) {
	before := make([]byte, arch.Host.CallSize)
	if !code.Bytes(address-uint64(len(before)), before) {
		return 0, false
	}
	distance, direct, indirect := arch.Host.CallBefore(before)
	if target := address + uint64(distance); direct && code.Bytes(target, before[:1]) {
		return target, true
	}
	return 0, indirect
}

// codePointers yields the words that point into code among the size bytes above the stack pointer, lowest first.
// Any of them may be a return address, or one that an earlier call has left behind.
func (w *Walk) codePointers(size uint64) iter.Seq2[Frame, *Place] {
	return func(yield func(Frame, *Place) bool) {
		for slot := w.registers.SP(); slot-w.registers.SP() < size; slot += 8 {
			word, copied := w.memory.Word(slot)
			frame := Frame{PC: PC{word &^ arch.Host.SignatureBits, true}, Slot: slot}
			if place := w.code.Place(frame.PC); !copied || place != nil && !yield(frame, place) {
				return
			}
		}
	}
}
