package capture

import (
	"encoding/binary"

	"pmprof/driver/internal/arch"
)

// Limits of a run of bytecode. gdb's translations have no loops but for those in the debug info.
const (
	maxSteps = 1024
	maxStack = 32
)

// frame is what bytecode runs on.
type frame struct {
	registers *arch.Registers
	// inCall says that the frame is waiting for a callee, which may have overwritten some of the registers.
	inCall bool
	// threadPointer is 0 if it is not known.
	threadPointer uint64
	memory        memory
}

// memory is a process's.
type memory interface {
	// from returns at least one byte at an address, or none. It need not return more than wanted.
	from(address uint64, wanted int) []byte
}

// fault says why there is no value. The zero value says that there is one.
type fault struct {
	cause   cause
	address uint64
}

type cause uint8

const (
	none cause = iota
	lacksRegister
	lacksMemory
	clobbered
	nullText
	negativeLength
	divisionByZero
	badCode
)

// read fills a buffer from memory.
func (f frame) read(address uint64, into []byte) fault {
	for len(into) > 0 {
		copied := copy(into, f.memory.from(address, len(into)))
		if copied == 0 {
			return fault{lacksMemory, address}
		}
		into = into[copied:]
		address += uint64(copied)
	}
	return fault{}
}

// machine runs bytecode. It allocates nothing.
type machine struct {
	stack [maxStack]uint64
	depth int
	// next is the index of the next instruction.
	next  uint64
	fault fault
}

// run returns the word that the code leaves on top of the stack.
func (code bytecode) run(f frame) (uint64, fault) {
	var m machine
	for steps := 0; m.fault.cause == none; steps++ {
		if steps == maxSteps || m.next >= uint64(len(code)) {
			return 0, fault{cause: badCode}
		}
		current := code[m.next]
		m.next++
		if current.operation == opEnd {
			result := m.pop()
			return result, m.fault
		}
		m.step(current, f)
	}
	return 0, m.fault
}

func (m *machine) step(current instruction, f frame) {
	operand := current.operand
	switch current.operation {
	case opConstant:
		m.push(operand)
	case opRegister:
		value, known := f.registers.Get(uint8(operand))
		m.require(known, lacksRegister)
		m.push(value)
	case opThreadPointer:
		m.require(f.threadPointer != 0, lacksRegister)
		m.push(f.threadPointer + operand)
	case opLoad:
		m.load(f, operand)
	case opExtendSign:
		m.push(extendSign(m.pop(), operand))
	case opExtendZero:
		m.push(extendZero(m.pop(), operand))
	case opLogicalNot:
		m.push(truth(m.pop() == 0))
	case opBitNot:
		m.push(^m.pop())
	case opOperator:
		m.apply(operators[operand])
	case opJump:
		m.next = operand
	case opJumpIf:
		if m.pop() != 0 {
			m.next = operand
		}
	default:
		m.rearrange(current)
	}
}

func (m *machine) load(f frame, size uint64) {
	var word [8]byte
	address := m.pop()
	if m.fault.cause == none {
		m.fault = f.read(address, word[:size])
	}
	m.push(binary.LittleEndian.Uint64(word[:]))
}

func (m *machine) apply(o operator) {
	b := m.pop()
	a := m.pop()
	m.require(!o.divides || b != 0, divisionByZero)
	if m.fault.cause == none {
		m.push(o.apply(a, b))
	}
}

// rearrange runs the instructions that only move words about.
func (m *machine) rearrange(current instruction) {
	switch current.operation {
	case opPop:
		m.pop()
	case opPick:
		m.require(current.operand < uint64(m.depth), badCode)
		if m.fault.cause == none {
			m.push(m.stack[m.depth-1-int(current.operand)])
		}
	case opSwap:
		b := m.pop()
		a := m.pop()
		m.push(b)
		m.push(a)
	case opRotate:
		c := m.pop()
		b := m.pop()
		a := m.pop()
		m.push(c)
		m.push(a)
		m.push(b)
	}
}

// require records the first fault of a run.
func (m *machine) require(holds bool, otherwise cause) {
	if !holds && m.fault.cause == none {
		m.fault.cause = otherwise
	}
}

func (m *machine) push(word uint64) {
	m.require(m.depth < maxStack, badCode)
	if m.depth < maxStack {
		m.stack[m.depth] = word
		m.depth++
	}
}

func (m *machine) pop() uint64 {
	m.require(m.depth > 0, badCode)
	if m.depth == 0 {
		return 0
	}
	m.depth--
	return m.stack[m.depth]
}

func extendSign(word, bits uint64) uint64 {
	spare := 64 - min(bits, 64)
	return uint64(int64(word<<spare) >> spare)
}

func extendZero(word, bits uint64) uint64 {
	spare := 64 - min(bits, 64)
	return word << spare >> spare
}
