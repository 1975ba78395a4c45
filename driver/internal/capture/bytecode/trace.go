package bytecode

// This file finds out what code reads, and by which pointers it gets there. It follows both sides of each
// condition, and goes on where the frame lacks a value, so one pass finds a whole chain of pointers.

import (
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
)

// Start is the first pointer of a chain.
type Start struct {
	Origin   readplan.Origin
	Register uint8
	// Pointer is set instead if the chain starts from a pointer that the frame had in a register or on its
	// stack. It is for the caller to guess where the next copy will have that pointer.
	Pointer uint64
}

// path says how a word follows from a start: add the first offset, load a pointer, add the next, and so on.
type path struct {
	start   Start
	offsets [readplan.MaxHops]int64
	// loads counts the loads on the way, so offsets[loads] is the last offset.
	loads int
}

// word is what a Tracer knows of a word on the stack.
type word struct {
	value uint64
	// known says that value is the word's in this frame, and literal that it is the same in every frame.
	known, literal bool
	path           path
	hasPath        bool
}

// number returns a word that was computed. If it is used as an address, the best guess is that it stays the same.
func number(value uint64, known bool) word {
	w := word{value: value, known: known, hasPath: known}
	w.path.offsets[0] = int64(value)
	return w
}

// framePointer returns a word that the frame holds. A null pointer leads nowhere.
func framePointer(value uint64) word {
	return word{value: value, known: true, path: path{start: Start{Pointer: value}}, hasPath: value != 0}
}

// read is memory that code needs.
type read struct {
	path path
	size int
}

// Tracer gathers what several pieces of code read. With its zero value, nothing is known of the frame: a
// register is then the origin of a chain.
type Tracer struct {
	// Frame, unless it is nil, supplies the values of array indexes and of the pointers that chains start from.
	Frame *Frame
	// Stack is the copy of the frame's stack. Every copy has that, so it needs no chain.
	Stack unwind.Region

	reads []read
	steps int
}

// Trace adds what the code reads. If its result is an address, size is how many bytes are read there.
func (t *Tracer) Trace(code Code, size int) {
	t.steps = 0
	t.follow(code, 0, stack[word]{}, size)
}

func (t *Tracer) follow(code Code, next uint64, s stack[word], size int) {
	for !code.endsAt(next) {
		t.steps++
		if t.steps > 4*MaxSteps || next > uint64(len(code)) || s.broken {
			return
		}
		current := code[next]
		next++
		switch current.Operation {
		case OpJump:
			next += current.Operand
		case OpJumpIf:
			if condition := s.pop(); !condition.literal {
				t.follow(code, next+current.Operand, s, size)
			} else if condition.value != 0 {
				next += current.Operand
			}
		default:
			t.step(&s, current)
		}
	}
	if size > 0 {
		t.need(s.pop(), size)
	}
}

func (t *Tracer) step(s *stack[word], current Instruction) {
	switch current.Operation {
	case OpConstant:
		w := number(current.Operand, true)
		w.literal = true
		s.push(w)
	case OpRegister:
		s.push(t.register(uint8(current.Operand)))
	case OpThreadPointer:
		w := word{path: path{start: Start{Origin: readplan.ThreadPointer}}, hasPath: true}
		if t.Frame != nil && t.Frame.ThreadPointer != 0 {
			w.value = t.Frame.ThreadPointer
			w.known = true
		}
		s.push(w.plus(current.Operand))
	case OpLoad:
		s.push(t.load(s.pop(), current.Operand))
	case OpExtendSign, OpExtendZero, OpLogicalNot, OpBitNot:
		s.push(traceUnary(current, s.pop()))
	case OpBinary:
		right := s.pop()
		left := s.pop()
		s.push(traceBinary(Operator(current.Operand), left, right))
	default:
		s.rearrange(current)
	}
}

func (t *Tracer) register(number uint8) word {
	if t.Frame == nil {
		return word{path: path{start: Start{Origin: readplan.Register, Register: number}}, hasPath: true}
	}
	if value, known := t.Frame.Registers.Get(number); known {
		return framePointer(value)
	}
	return word{}
}

func (t *Tracer) load(address word, size uint64) word {
	t.need(address, int(size))
	var loaded word
	if address.known && t.Frame != nil {
		value, err := t.Frame.load(address.value, size)
		loaded = number(value, err == nil)
	}
	switch {
	case size != 8:
	case t.onStack(address) && loaded.known:
		return framePointer(loaded.value)
	case address.hasPath && address.path.loads+1 < readplan.MaxHops:
		loaded.path = address.path
		loaded.path.loads++
		loaded.hasPath = true
	}
	return loaded
}

func (t *Tracer) need(address word, size int) {
	isNull := address.literal && address.value == 0
	if address.hasPath && !isNull && !t.onStack(address) {
		t.reads = append(t.reads, read{address.path, size})
	}
}

// onStack is true only for an address that came from the frame. A thread's own variables lie just above its
// stack, and a global may point into it, but the next copy need not hold those.
func (t *Tracer) onStack(address word) bool {
	fromFrame := address.path.start.Pointer != 0 && address.path.loads == 0
	return fromFrame && address.value-t.Stack.Address < uint64(len(t.Stack.Data))
}

func traceUnary(current Instruction, w word) word {
	extends := current.Operation == OpExtendSign || current.Operation == OpExtendZero
	if extends && current.Operand >= 64 {
		return w
	}
	result := number(applyUnary(current, w.value), w.known)
	result.literal = w.literal
	return result
}

func traceBinary(operator Operator, left, right word) word {
	switch {
	case operator == Subtract && right.literal:
		return left.plus(-right.value)
	case operator == Add && isOffset(right, left):
		return left.moved(right)
	case operator == Add && isOffset(left, right):
		return right.moved(left)
	case !left.known || !right.known || operators[operator].divides && right.value == 0:
		return word{}
	}
	result := number(operators[operator].apply(left.value, right.value), true)
	result.literal = left.literal && right.literal
	return result
}

// isOffset says whether one part of a sum is the offset, and the other the pointer.
func isOffset(part, other word) bool {
	const largestStruct = 1 << 20
	isField := func(w word) bool { return w.literal && int64(w.value) < largestStruct }
	switch {
	case !part.known:
		return false
	case !other.known, isField(part):
		return true
	}
	return !isField(other) && int64(part.value) < int64(other.value)
}

// moved returns the word plus a known offset.
func (w word) moved(offset word) word {
	w.literal = w.literal && offset.literal
	return w.plus(offset.value)
}

func (w word) plus(offset uint64) word {
	w.value += offset
	w.path.offsets[w.path.loads] += int64(offset)
	return w
}
