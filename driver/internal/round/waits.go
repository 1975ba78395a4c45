package round

import (
	"slices"

	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/unwind"
)

// maxWaits is how many waits are remembered for a thread.
const maxWaits = 32

// Slot is a word of a stack that holds a return address.
type Slot struct{ Address, Value uint64 }

type knownWait struct {
	pc, sp uint64
	slots  []Slot
	trace  Trace
}

// Waits remembers the places at which a thread was stopped asleep, so that it need not be stopped
// there again: the same pc, sp and return addresses are the same stack. The zero value is ready.
type Waits struct {
	known []knownWait
}

// Learn remembers a wait.
func (w *Waits) Learn(pc, sp uint64, slots []Slot, trace Trace) {
	w.known = slices.DeleteFunc(w.known, func(k knownWait) bool { return k.pc == pc && k.sp == sp && slices.Equal(k.slots, slots) })
	w.known = append(w.known[max(0, len(w.known)+1-maxWaits):], knownWait{pc, sp, slots, trace})
}

// Extent returns how many bytes from the stack pointer on Recognise needs; 0 if it cannot succeed.
func (w *Waits) Extent(wait *proc.Wait) (size uint64) {
	for _, k := range w.known {
		if k.pc == wait.PC && k.sp == wait.SP {
			size = max(size, 8)
			for _, slot := range k.slots {
				size = max(size, slot.Address+8-k.sp)
			}
		}
	}
	return size
}

// Recognise returns the trace of a known wait, or nil.
func (w *Waits) Recognise(wait *proc.Wait, stack unwind.Memory) Trace {
	changed := func(slot Slot) bool {
		value, ok := stack.Word(slot.Address)
		return !ok || value != slot.Value
	}
	for _, k := range slices.Backward(w.known) {
		if k.pc == wait.PC && k.sp == wait.SP && !slices.ContainsFunc(k.slots, changed) {
			return k.trace
		}
	}
	return nil
}

// Slept says that a thread has not run since it was seen at a wait, so what was read of it since is
// whole. runs was read before the wait.
func (t *Thread) Slept(runs proc.Runs, wait *proc.Wait) bool {
	if runs.Times == 0 { // without schedstat, all that can be checked is that it is at the same call
		again, _ := t.Wait()
		return again != nil && *again == *wait
	}
	again, err := t.Runs()
	return err == nil && again.Same(runs)
}

// SlotsOf returns the return addresses that a walk has read.
func SlotsOf(w *unwind.Walk) (slots []Slot) {
	for _, frame := range w.Frames {
		if frame.Slot != 0 {
			slots = append(slots, Slot{Address: frame.Slot, Value: frame.Address})
		}
	}
	return slots
}
