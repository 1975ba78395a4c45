package walk

import (
	"encoding/binary"
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
)

// maxSleeps is how many sleeps are remembered for a thread.
const maxSleeps = 32

// Slot is a word of a stack that holds a return address.
type Slot struct{ Address, Value uint64 }

// Slots returns the words that tell the walk's stack from any other with the same pc and sp. Past
// the end of an unfinished walk, that is every word that points into code.
func (w *Walker) Slots() (slots []Slot) {
	for _, frame := range w.Frames {
		if value, copied := w.copy.Memory.Word(frame.Slot); copied {
			slots = append(slots, Slot{frame.Slot, value})
		}
	}
	for address := w.Top; w.End != unwind.Complete; address += 8 {
		value, copied := w.copy.Memory[:1].Word(address)
		if !copied {
			break
		}
		if module.Find(w.process.Mappings(), value) != nil {
			slots = append(slots, Slot{address, value})
		}
	}
	return slots
}

// KnownSleeps remembers the places at which a thread was stopped asleep, so that it need not be stopped
// there again: the same pc, sp and return addresses are the same stack. The zero value is ready.
type KnownSleeps[Stack any] struct {
	sleeps []knownSleep[Stack]
}

type knownSleep[Stack any] struct {
	pc, sp uint64
	slots  []Slot
	stack  Stack
}

// Learn remembers a sleep.
func (k *KnownSleeps[Stack]) Learn(pc, sp uint64, slots []Slot, stack Stack) {
	k.sleeps = slices.DeleteFunc(k.sleeps, func(s knownSleep[Stack]) bool {
		return s.pc == pc && s.sp == sp && slices.Equal(s.slots, slots)
	})
	k.sleeps = appendBounded(k.sleeps, knownSleep[Stack]{pc, sp, slots, stack}, maxSleeps)
}

// Recognise returns the stack of a thread that is in a known sleep. The caller must check afterwards
// that the thread has not run.
func (k *KnownSleeps[Stack]) Recognise(at *proc.Syscall, memory readplan.Source) (stack Stack, known bool) {
	for _, sleep := range slices.Backward(k.sleeps) {
		sameCall := sleep.pc == at.PC || sleep.pc+arch.Host.Rewind == at.PC
		if sameCall && sleep.sp == at.SP && unchanged(sleep.slots, memory) {
			return sleep.stack, true
		}
	}
	return stack, false
}

func unchanged(slots []Slot, memory readplan.Source) bool {
	const chunkSize = 8 << 10
	chunk := unwind.Region{Data: make([]byte, 0, chunkSize)}
	for _, slot := range slots {
		if len(unwind.Memory{chunk}.From(slot.Address)) < 8 {
			chunk.Address = slot.Address
			chunk.Data = chunk.Data[:memory.Read(slot.Address, chunk.Data[:chunkSize])]
		}
		word := unwind.Memory{chunk}.From(slot.Address)
		if len(word) < 8 || binary.LittleEndian.Uint64(word) != slot.Value {
			return false
		}
	}
	return true
}
