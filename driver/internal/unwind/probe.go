package unwind

import (
	"encoding/binary"
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
)

// A return probe (uretprobe) overwrites a function's return address with that of a trampoline, which starts the
// kernel's page for uprobes. The real address is kept in the kernel. This file gets past such a frame.

// ProbedReturn is a return address that the kernel has taken, with the stack pointer at the function's entry.
type ProbedReturn struct{ SP, Address uint64 }

// cfa returns the caller's stack pointer.
func (p ProbedReturn) cfa() uint64 {
	if arch.Host.Link == arch.NoRegister {
		return p.SP + 8
	}
	return p.SP
}

func startsPage(address uint64) bool { return address%4096 == 0 }

// unprobed returns the real return address of a frame, if the kernel has told it.
func (w *Walk) unprobed(address, cfa uint64) uint64 {
	for _, probed := range w.Probed {
		if startsPage(address) && probed.cfa() == cfa {
			return probed.Address
		}
	}
	return address
}

func (w *Walk) isProbeTrampoline(address uint64) bool {
	if !startsPage(address) {
		return false
	}
	place := w.code.Place(PC{Address: address})
	return place != nil && place.Probe
}

// trampolineRow serves a thread that has just returned into the trampoline. It returns nil if the caller is not known.
func (w *Walk) trampolineRow(pc PC) *cfi.Row {
	const maxPushed = 3 * 8
	if len(w.Probed) > 0 && w.Probed[0].cfa()-w.registers.SP() <= maxPushed {
		const constant = 0x0e // DW_OP_const8u
		address := binary.LittleEndian.AppendUint64([]byte{constant}, w.Probed[0].Address)
		rule := cfi.Rule{Kind: cfi.IsExpression, Column: arch.PC, Expression: address}
		return pointerRow(arch.Host.SP, int64(w.Probed[0].cfa()-w.registers.SP()), rule)
	}
	// The kernel may have put the return address back on the stack by now.
	if size, known := arch.Host.TrampolineFrames[pc.Address%4096]; known {
		row := pointerRow(arch.Host.SP, size, returnRule)
		if _, ok := w.leadsToCaller(row); ok {
			return row
		}
	}
	w.End = LacksRules
	return nil
}

// Calls is Code that can also search for calls. Functions are given by their start, and calls by their return addresses.
type Calls interface {
	// CallsOf returns all the calls of a function. It returns none if the function can be entered in any other way.
	CallsOf(function uint64) []uint64
	// CallsIn returns the calls that a function makes.
	CallsIn(function uint64) []uint64
	// HasProbe says whether a function starts with a breakpoint that its file does not have.
	HasProbe(function uint64) bool
}

const (
	// maxTrials bounds the walks that are tried for the return probes of one stack.
	maxTrials = 2000
	// maxHiddenFrame is how large the frame of a probed function's caller is taken to be.
	maxHiddenFrame = 16 << 10
)

// findProbedCaller carries on with a walk whose last frame returns to the trampoline, when the kernel has not told the
// real address. It tries each call that can have made the frame. If all that lead to the root are in one function,
// that is the caller. Otherwise the walk stays as it is, or asks for more memory.
func (w *Walk) findProbedCaller() {
	calls := w.possibleCalls()
	if w.trials == nil {
		w.trials = new(maxTrials)
	}
	w.End = LacksRules
	hidden := len(w.Frames)
	var best *Walk
	var caller uint64
	for _, call := range calls {
		function := w.functionAt(PC{call, true})
		if best != nil && function == caller { // Which of its calls it has made is not known, so it gets no line of one.
			best.Frames[hidden].PC = PC{Address: caller}
			continue
		}
		trial := *w
		trial.Frames = slices.Clone(w.Frames)
		trial.registers.Set(arch.PC, call)
		if *w.trials--; *w.trials >= 0 {
			trial.climb(Frame{PC: PC{call, true}})
		}
		switch {
		case *w.trials < 0:
			w.End = LacksRules
			return
		case !trial.mayHaveCalled(hidden+1, function):
		case trial.End == LacksRegister:
			w.End = LacksRegister
			return
		case trial.End == LacksMemory && trial.Missing-w.registers.SP() < maxSearch:
			w.End = LacksMemory
			w.Missing = trial.Missing
		case trial.End == Complete && best != nil:
			w.End = LacksRules
			return
		case trial.End == Complete:
			best, caller = &trial, function
		}
	}
	if best != nil {
		*w = *best
	}
}

// possibleCalls returns the calls of the last frame's function, if those are all known. Otherwise it looks on the stack
// for the return address of a direct call, and takes the calls in its target at which that function's frame would fit.
func (w *Walk) possibleCalls() (possible []uint64) {
	calls, canSearch := w.code.(Calls)
	probed := w.functionAt(w.Frames[len(w.Frames)-1].PC)
	// Within a trial the function is itself a guess, and one without a probe is the wrong one.
	if !canSearch || w.trials != nil && !calls.HasProbe(probed) {
		return nil
	}
	if known := calls.CallsOf(probed); known != nil {
		return known
	}
	for above := range w.codePointers(maxHiddenFrame) {
		function, _ := callBefore(w.code, above.Address)
		for _, call := range calls.CallsIn(function) {
			if place := w.code.Place(PC{call, true}); place != nil && place.Row != nil && !slices.Contains(possible, call) {
				if address, _ := w.returnAddress(place.Row); address == above.Address {
					possible = append(possible, call)
				}
			}
		}
	}
	return possible
}

// functionAt returns where a frame's function starts, or 0 if no CFI tells that.
func (w *Walk) functionAt(pc PC) uint64 {
	if place := w.code.Place(pc); place != nil && place.Row != nil {
		return pc.Address - place.IntoFunction
	}
	return 0
}

// mayHaveCalled is false if the frame at an index has plainly called something other than the function.
func (w *Walk) mayHaveCalled(index int, function uint64) bool {
	if index >= len(w.Frames) || !w.Frames[index].Return {
		return true
	}
	target, called := callBefore(w.code, w.Frames[index].Address)
	if called && target == 0 { // A call through a pointer can enter any function whose address is taken.
		return w.code.(Calls).CallsOf(function) == nil
	}
	return called && target == function
}
