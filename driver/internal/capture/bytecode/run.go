package bytecode

import (
	"encoding/binary"
	"errors"
	"fmt"

	"pmprof/driver/internal/arch"
)

// The limits of a run. gdb's translations have no loops but for those in the debug info.
const (
	MaxSteps = 1024
	maxStack = 32
)

// Frame is what code runs on.
type Frame struct {
	Registers arch.Registers
	// ThreadPointer is 0 if it is not known.
	ThreadPointer uint64
	Memory        Memory
}

// Memory is a process's memory, or a copy of parts of it.
type Memory interface {
	// From returns some of the bytes from an address on, or none if the first of them is not there.
	From(address uint64) []byte
}

// The reasons for a run to fail, besides a MemoryError.
var (
	ErrRegister       = errors.New("it needs a register that could not be read")
	ErrDivisionByZero = errors.New("it divides by zero")
	ErrFaulty         = errors.New("its translation is faulty, or takes too many steps")
)

// MemoryError holds an address that the frame's memory lacks.
type MemoryError uint64

// Error uses gdb's words, so that all engines give the same reason.
func (e MemoryError) Error() string {
	return fmt.Sprintf("Cannot access memory at address %#x", uint64(e))
}

// Read fills a buffer from the frame's memory.
func (f *Frame) Read(address uint64, into []byte) error {
	for len(into) > 0 {
		copied := copy(into, f.Memory.From(address))
		if copied == 0 {
			return MemoryError(address)
		}
		into = into[copied:]
		address += uint64(copied)
	}
	return nil
}

func (f *Frame) load(address, size uint64) (uint64, error) {
	var word [8]byte
	err := f.Read(address, word[:size])
	return binary.LittleEndian.Uint64(word[:]), err
}

// Run returns the word that the code leaves on top of the stack.
func (code Code) Run(f *Frame) (uint64, error) {
	var s stack[uint64]
	next := uint64(0)
	for steps := 0; !code.endsAt(next); steps++ {
		if steps == MaxSteps || next > uint64(len(code)) {
			return 0, ErrFaulty
		}
		current := code[next]
		next++
		if current.Operation == OpJump || current.Operation == OpJumpIf && s.pop() != 0 {
			next += current.Operand
		}
		if err := step(&s, current, f); s.broken {
			return 0, ErrFaulty
		} else if err != nil {
			return 0, err
		}
	}
	if s.depth == 0 {
		return 0, ErrFaulty
	}
	return s.pop(), nil
}

func (code Code) endsAt(next uint64) bool {
	return next == uint64(len(code)) || next < uint64(len(code)) && code[next].Operation == OpEnd
}

// step does what an instruction does to the stack.
func step(s *stack[uint64], current Instruction, f *Frame) error {
	switch current.Operation {
	case OpConstant:
		s.push(current.Operand)
	case OpRegister:
		value, known := f.Registers.Get(uint8(current.Operand))
		if !known {
			return ErrRegister
		}
		s.push(value)
	case OpThreadPointer:
		if f.ThreadPointer == 0 {
			return ErrRegister
		}
		s.push(f.ThreadPointer + current.Operand)
	case OpLoad:
		value, err := f.load(s.pop(), current.Operand)
		s.push(value)
		return err
	case OpExtendSign, OpExtendZero, OpLogicalNot, OpBitNot:
		s.push(applyUnary(current, s.pop()))
	case OpBinary:
		operator := operators[current.Operand]
		right := s.pop()
		left := s.pop()
		if operator.divides && right == 0 {
			return ErrDivisionByZero
		}
		s.push(operator.apply(left, right))
	default:
		s.rearrange(current)
	}
	return nil
}

func applyUnary(current Instruction, word uint64) uint64 {
	switch current.Operation {
	case OpExtendSign:
		return ExtendSign(word, current.Operand)
	case OpExtendZero:
		return ExtendZero(word, current.Operand)
	case OpLogicalNot:
		return truth(word == 0)
	default:
		return ^word
	}
}

// stack holds the words of a run.
type stack[Word any] struct {
	words [maxStack]Word
	depth int
	// broken says that it has overflowed, or was asked for a word that it lacks.
	broken bool
}

func (s *stack[Word]) push(word Word) {
	if s.depth == maxStack {
		s.broken = true
		return
	}
	s.words[s.depth] = word
	s.depth++
}

func (s *stack[Word]) pop() (word Word) {
	if s.depth == 0 {
		s.broken = true
		return word
	}
	s.depth--
	return s.words[s.depth]
}

// rearrange runs the instructions that only move words about, and ignores all others.
func (s *stack[Word]) rearrange(current Instruction) {
	switch current.Operation {
	case OpPop:
		s.pop()
	case OpPick:
		if current.Operand >= uint64(s.depth) {
			s.broken = true
			return
		}
		s.push(s.words[s.depth-1-int(current.Operand)])
	case OpSwap:
		b := s.pop()
		a := s.pop()
		s.push(b)
		s.push(a)
	case OpRotate:
		c := s.pop()
		b := s.pop()
		a := s.pop()
		s.push(c)
		s.push(a)
		s.push(b)
	}
}
