package unwind

// /proc shows no frame pointer for a sleeping thread, and to fetch it takes a stop, which many system calls
// answer with EINTR. This file finds it without one. It points at a frame record: the caller's frame pointer,
// followed by the return address.

import (
	"slices"

	"pmprof/driver/internal/arch"
)

const (
	// maxSearch is how far above the stack pointer a frame record is looked for.
	maxSearch = 256 << 10
	// maxCandidates bounds the frame records that are followed to the root.
	maxCandidates = 64
)

// findFramePointer carries on with a walk whose last frame needs the frame pointer, if its value can be
// proven. Otherwise the walk stays as it is, or asks for more memory.
func (w *Walk) findFramePointer() {
	last := w.Frames[len(w.Frames)-1]
	place := w.code.Place(last.PC)
	if place.Row == nil || place.Switch != nil {
		return
	}
	if size, fixed := w.code.FrameSize(last.PC); fixed {
		// The code says where the record is, so what follows is as good as any other walk.
		record := w.registers.SP() + size
		if _, copied := w.Word(record + 8); !copied {
			return
		}
		if _, called := w.recordAt(record); called {
			*w = w.assuming(record, w.Frames)
		}
		return
	}
	w.searchFrameRecord(last.Address - place.IntoFunction)
}

// searchFrameRecord serves a function whose frame varies in size, as with alloca. Such a frame can hold
// stale records from earlier calls, and the outer frames' records look just as good. So the lowest record
// that leads to the root is taken only if it was made by a direct call of this very function, the chain of
// calls bears it out, and no record outside that chain could be this function's.
func (w *Walk) searchFrameRecord(function uint64) {
	var best *Walk
	candidates := 0
	for record := w.registers.SP(); record < w.registers.SP()+maxSearch; record += 8 {
		if best != nil && record >= best.Top {
			break
		}
		if _, copied := w.Word(record + 8); !copied {
			return
		}
		if word, _ := w.memory.Word(record); w.returnsToRoot(word) { // Beyond it lies another thread's stack.
			break
		}
		target, called := w.recordAt(record)
		if !called || target != 0 && target != function {
			continue
		}
		if best != nil && slices.ContainsFunc(best.Frames, func(f Frame) bool { return f.Slot == record+8 }) {
			continue
		}
		candidates++
		trial := w.assuming(record, slices.Clone(w.Frames))
		switch {
		case trial.End == LacksMemory && trial.Missing-record < maxSearch:
			w.End = LacksMemory
			w.Missing = trial.Missing
			return
		case candidates > maxCandidates, trial.End == Complete && (best != nil || target == 0):
			return
		case trial.End == Complete && !trial.callsMatch(len(w.Frames)):
			return
		case trial.End == Complete:
			best = &trial
		}
	}
	if best != nil {
		*w = *best
	}
}

// callsMatch says whether each frame from an index on has directly called the function below it. A call through
// a pointer could have entered the sleeper's function instead, and then the frames below it are stale. The
// two with which libc starts a thread are no such doubt, since they are made only once.
func (w *Walk) callsMatch(from int) bool {
	const startingCalls = 2
	doubtful := 0
	for i := from; i < len(w.Frames); i++ {
		callee := w.Frames[i-1].PC
		if target, _ := callBefore(w.code, w.Frames[i].Address); target != callee.Address-w.code.Place(callee).IntoFunction {
			doubtful++
		}
	}
	return doubtful <= startingCalls
}

// recordAt says whether the words at an address could be a frame record. target is where the call that
// made it went, or 0 if that is not known.
func (w *Walk) recordAt(record uint64) (target uint64, called bool) {
	address, _ := w.memory.Word(record + 8)
	address &^= arch.Host.SignatureBits
	caller := w.code.Place(PC{address, true})
	if caller == nil {
		return 0, false
	}
	target, called = callBefore(w.code, address)
	return target, called || caller.enteredWithoutCall()
}

func (w *Walk) returnsToRoot(address uint64) bool {
	place := w.code.Place(PC{address, true})
	return place != nil && place.Root && w.followsCall(address)
}

// assuming returns the walk as it goes on with a value for the frame pointer. It takes over frames,
// which must equal the walk's own.
func (w *Walk) assuming(framePointer uint64, frames []Frame) Walk {
	trial := *w
	trial.registers.Set(arch.Host.FP, framePointer)
	last := len(frames) - 1
	trial.Frames = frames[:last]
	trial.climb(frames[last])
	return trial
}
