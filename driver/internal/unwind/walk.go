package unwind

import (
	"cmp"
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
)

// MaxFrames is the depth at which a walk gives up.
const MaxFrames = 1_000_000

// maxStacks bounds how often a walk may move to another stack, and so ends one that goes in circles.
const maxStacks = 64

// End says why a walk ended.
type End uint8

// The ends of a walk. The frames found before any of them are right.
const (
	// Complete reached the root.
	Complete End = iota
	// LacksRegister needs a register that is not known.
	LacksRegister
	// LacksMemory needs the memory at Walk.Missing.
	LacksMemory
	// LacksCode found an address, Walk.Missing, at which there is no code.
	LacksCode
	// LacksRules met code without CFI whose caller it could not make sure of, or rules that make no sense.
	LacksRules
)

// Frame is a physical frame.
type Frame struct {
	PC
	// Slot is the address in memory from which PC was read, or 0.
	Slot uint64
	// SP is the frame's stack pointer.
	SP uint64
}

// Walk is a walk and its result. Running it again reuses its memory.
type Walk struct {
	// Frames is leaf first.
	Frames  []Frame
	End     End
	Missing uint64
	// NeedsRegisters says that the walk could get further if it were given all registers.
	NeedsRegisters bool
	// Base is the lowest stack pointer on the stack that the walk ended on, and Top the highest
	// on the stack that it began on. Moves counts the changes of stack.
	Base, Top uint64
	Moves     int
	// Probed holds the return addresses that return probes have taken off the stack, innermost first. It is an input,
	// which Run leaves as it is. Only the kernel engine knows them.
	Probed []ProbedReturn

	// abandoned says that a frame so far has given up the stack from which the thread switched to this one.
	abandoned bool
	// trials counts down the walks that are tried in search of the callers that return probes hide.
	trials    *int
	registers arch.Registers
	memory    Memory
	code      Code
}

// Run walks from the registers to the root, or as far as it can.
func (w *Walk) Run(registers arch.Registers, memory Memory, code Code) {
	*w = Walk{Frames: w.Frames[:0], Probed: w.Probed, Base: registers.SP(), Top: registers.SP(), registers: registers, memory: memory, code: code}
	w.climb(Frame{PC: PC{Address: registers.PC()}})
	if w.End != LacksRegister {
		return
	}
	if _, known := w.registers.Get(arch.Host.FP); !known {
		w.findFramePointer()
	}
	_, hadAll := registers.Get(arch.Host.FP)
	w.NeedsRegisters = !hadAll && w.End != Complete
}

// climb adds a frame, whose registers the walk has, and then its callers.
func (w *Walk) climb(frame Frame) {
	for found := true; found; {
		if frame.Return && w.isProbeTrampoline(frame.Address) {
			w.findProbedCaller()
			return
		}
		place := w.code.Place(frame.PC)
		if place == nil {
			w.End = LacksCode
			w.Missing = frame.Address
			return
		}
		frame.SP = w.registers.SP()
		w.Frames = append(w.Frames, frame)
		w.abandoned = w.abandoned || place.Abandons
		if w.isRoot(place) {
			w.End = Complete
			return
		}
		frame, found = w.caller(frame.PC, place)
		// Many libraries of fibers give the first function of each a return address of 0.
		if found && frame.Address == 0 && frame.Return && frame.Slot != 0 && place.Row != nil && len(w.Frames) > 1 {
			w.End = Complete
			return
		}
	}
}

func (w *Walk) isRoot(place *Place) bool {
	if place.Switch != nil {
		return w.abandoned
	}
	// The new thread of a clone is the one that has just got 0 from it.
	const resultRegister = 0
	result, known := w.registers.Get(resultRegister)
	return place.Root || place.Cloning && known && result == 0
}

// caller moves the registers to the caller's frame.
func (w *Walk) caller(pc PC, place *Place) (Frame, bool) {
	row := cmp.Or(place.Switch, place.Row)
	sp := w.registers.SP()
	if row == nil {
		if row = w.rowWithoutCFI(pc, place); row == nil {
			return Frame{}, false
		}
	}
	if row.Signal && !pc.Return && w.isMidSignalReturn(row) {
		w.End = LacksRules
		return Frame{}, false
	}
	slot, ok := w.apply(row)
	if !ok {
		if w.End == LacksMemory && place.onOtherStack(row, sp, w.Missing) {
			w.moveTo(w.Missing)
		}
		return Frame{}, false
	}
	next := w.registers.SP()
	// A frame is empty only if its return address is in a register, as in vfork or in a leaf on arm64.
	plausible := next > sp || next == sp && !pc.Return && slot == 0
	if place.onOtherStack(row, sp, next) {
		w.moveTo(next)
		plausible = row.Signal || w.followsCall(w.registers.PC())
	}
	if !plausible || w.Moves > maxStacks || len(w.Frames) >= MaxFrames {
		w.End = LacksRules
		return Frame{}, false
	}
	if w.Moves == 0 {
		w.Top = next
	}
	return Frame{PC: PC{w.registers.PC(), !row.Signal}, Slot: slot}, true
}

// isMidSignalReturn says whether a thread in the signal trampoline has already left its signal frame. sigreturn
// restores the registers one by one, so a tick can find the interrupted code's stack pointer beside the trampoline's
// instruction pointer. A true signal frame holds the same preserved registers that the handler has returned with.
func (w *Walk) isMidSignalReturn(row *cfi.Row) bool {
	trial := *w
	if _, ok := trial.apply(row); !ok {
		return false
	}
	return slices.ContainsFunc(arch.Host.Preserved, func(number uint8) bool {
		if number == arch.Host.SP || number == arch.Host.FP || number == arch.PC { // The kernel sets these for the handler.
			return false
		}
		now, known := w.registers.Get(number)
		saved, found := trial.registers.Get(number)
		return known && found && now != saved
	})
}

// onOtherStack says whether an address that a frame's row has led to lies on another stack than the frame's own.
func (p *Place) onOtherStack(row *cfi.Row, sp, address uint64) bool {
	distance := address - sp // It is huge for an address below sp.
	switch {
	case row.Signal:
		return distance == 0 || distance > 64<<10 // A signal frame with every vector register is smaller.
	case p.Switch != nil:
		return distance > 4<<10 // Go's stacks lie close together.
	default: // A function that calls on another stack keeps the old one in a register, as one with alloca does.
		fromSP := row.CFA.Kind == cfi.InRegister && row.CFA.Register == arch.Host.SP
		return p.Row != nil && !fromSP && distance > maxFrameSize
	}
}

func (w *Walk) moveTo(stack uint64) {
	w.Moves++
	w.Base = stack
}

func (w *Walk) followsCall(address uint64) bool {
	_, called := callBefore(w.code, address)
	return called || w.isProbeTrampoline(address)
}

// apply follows a row. A register that cannot be restored is lost, which matters only if a later
// frame needs it.
func (w *Walk) apply(row *cfi.Row) (slot uint64, ok bool) {
	w.End = LacksRules // unless a read says what is missing
	cfa, _, ok := w.value(&row.CFA, nil)
	if !ok {
		return 0, false
	}
	next := w.registers
	next.Forget(arch.PC)
	next.Set(arch.Host.SP, cfa)
	for i := range row.Rules {
		rule := &row.Rules[i]
		value, from, ok := w.value(rule, []uint64{cfa})
		switch {
		case ok:
			next.Set(rule.Column, value)
		case rule.Column == arch.PC || rule.Column == arch.Host.SP:
			return 0, false
		default:
			next.Forget(rule.Column)
		}
		if rule.Column == arch.PC {
			slot = from
		}
	}
	address, ok := next.Get(arch.PC)
	if link := arch.Host.Link; link != arch.NoRegister && !row.Signal {
		if !ok { // The function has left its return address where the call put it.
			address, ok = w.Register(link)
		}
		next.Forget(link)
	}
	if ok {
		next.Set(arch.PC, w.unprobed(address&^arch.Host.SignatureBits, cfa))
		w.registers = next
	}
	return slot, ok
}

// value follows one rule, and returns the address that it read, if any. cfa holds the CFA, unless
// that is what the rule is for.
func (w *Walk) value(rule *cfi.Rule, cfa []uint64) (value, from uint64, ok bool) {
	switch rule.Kind {
	case cfi.InRegister:
		value, ok = w.Register(rule.Register)
		return value + uint64(rule.Offset), 0, ok
	case cfi.IsOffset:
		return cfa[0] + uint64(rule.Offset), 0, true
	case cfi.IsExpression:
		value, ok = cfi.Evaluate(rule.Expression, w, cfa...)
		return value, 0, ok
	case cfi.AtOffset:
		from, ok = cfa[0]+uint64(rule.Offset), true
	case cfi.AtExpression:
		from, ok = cfi.Evaluate(rule.Expression, w, cfa...)
	}
	if ok {
		value, ok = w.Word(from)
	}
	return value, from, ok
}

// Register implements cfi.Frame.
func (w *Walk) Register(number uint8) (uint64, bool) {
	value, ok := w.registers.Get(number)
	if !ok {
		w.End = LacksRegister
	}
	return value, ok
}

// Word implements cfi.Frame.
func (w *Walk) Word(address uint64) (uint64, bool) {
	value, ok := w.memory.Word(address)
	if !ok {
		w.End = LacksMemory
		w.Missing = address
	}
	return value, ok
}
