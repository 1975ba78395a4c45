// Package bytecode is the form in which a captured expression is kept: a program for a stack of 64-bit words,
// which can only read. The instructions are those of gdb's agent expressions, which its manual describes under
// that name. The package runs such code on a copy of a thread, and works out which memory a copy must hold for it.
package bytecode

import (
	"slices"

	"pmprof/driver/internal/arch"
)

// Code leaves one word on the stack. Jumps are relative, so pieces of code can be joined.
type Code []Instruction

// Instruction is one step of Code.
type Instruction struct {
	Operation Operation
	// Operand is described with each operation.
	Operand uint64
}

// Operation says what an instruction does.
type Operation uint8

// The operations.
const (
	// OpEnd ends the run, as the end of the code does.
	OpEnd Operation = iota
	// OpConstant pushes the operand.
	OpConstant
	// OpRegister pushes the register whose DWARF number is the operand.
	OpRegister
	// OpThreadPointer pushes the thread pointer plus the operand.
	OpThreadPointer
	// OpLoad replaces an address by the number at that address. The operand is its size in bytes.
	OpLoad
	// OpExtendSign and OpExtendZero keep as many low bits as the operand says.
	OpExtendSign
	OpExtendZero
	// OpLogicalNot and OpBitNot are C's ! and ~.
	OpLogicalNot
	OpBitNot
	// OpBinary replaces two words by one. The operand is an Operator.
	OpBinary
	// OpPick pushes a copy of the word that lies as far below the top as the operand says.
	OpPick
	// OpPop drops a word, OpSwap exchanges two, and OpRotate moves the top one below the next two.
	OpPop
	OpSwap
	OpRotate
	// OpJump skips as many instructions as the operand says, which may be negative. OpJumpIf pops a word, and
	// jumps unless that is 0.
	OpJump
	OpJumpIf
)

// Operator combines two words.
type Operator uint8

// The operators. The comparisons give 1 or 0.
const (
	Add Operator = iota
	Subtract
	Multiply
	DivideSigned
	DivideUnsigned
	RemainderSigned
	RemainderUnsigned
	ShiftLeft
	ShiftRightSigned
	ShiftRightUnsigned
	And
	Or
	Xor
	Equal
	LessSigned
	LessUnsigned
)

// operators describes each Operator. The names are gdb's.
var operators = [...]struct {
	name    string
	divides bool
	apply   func(a, b uint64) uint64
}{
	Add:                {"add", false, func(a, b uint64) uint64 { return a + b }},
	Subtract:           {"sub", false, func(a, b uint64) uint64 { return a - b }},
	Multiply:           {"mul", false, func(a, b uint64) uint64 { return a * b }},
	DivideSigned:       {"div_signed", true, func(a, b uint64) uint64 { return uint64(int64(a) / int64(b)) }},
	DivideUnsigned:     {"div_unsigned", true, func(a, b uint64) uint64 { return a / b }},
	RemainderSigned:    {"rem_signed", true, func(a, b uint64) uint64 { return uint64(int64(a) % int64(b)) }},
	RemainderUnsigned:  {"rem_unsigned", true, func(a, b uint64) uint64 { return a % b }},
	ShiftLeft:          {"lsh", false, func(a, b uint64) uint64 { return a << b }},
	ShiftRightSigned:   {"rsh_signed", false, func(a, b uint64) uint64 { return uint64(int64(a) >> b) }},
	ShiftRightUnsigned: {"rsh_unsigned", false, func(a, b uint64) uint64 { return a >> b }},
	And:                {"bit_and", false, func(a, b uint64) uint64 { return a & b }},
	Or:                 {"bit_or", false, func(a, b uint64) uint64 { return a | b }},
	Xor:                {"bit_xor", false, func(a, b uint64) uint64 { return a ^ b }},
	Equal:              {"equal", false, func(a, b uint64) uint64 { return truth(a == b) }},
	LessSigned:         {"less_signed", false, func(a, b uint64) uint64 { return truth(int64(a) < int64(b)) }},
	LessUnsigned:       {"less_unsigned", false, func(a, b uint64) uint64 { return truth(a < b) }},
}

func truth(holds bool) uint64 {
	if holds {
		return 1
	}
	return 0
}

// Constant returns the code for a number.
func Constant(value uint64) Code { return Code{{OpConstant, value}} }

// ThreadPointer returns the code for the address by which a thread finds its own variables.
func ThreadPointer() Code { return Code{{OpThreadPointer, 0}} }

// Then returns the code with one more instruction.
func (code Code) Then(operation Operation, operand uint64) Code {
	return slices.Concat(code, Code{{operation, operand}})
}

// Apply returns the code for an operator between this code's word and another's.
func (code Code) Apply(operator Operator, right Code) Code {
	return slices.Concat(code, right, Code{{OpBinary, uint64(operator)}})
}

// Plus returns the code for this code's word plus a number.
func (code Code) Plus(offset int64) Code { return code.Apply(Add, Constant(uint64(offset))) }

// Extend returns the code for the low bits of this code's word, taken as a signed or an unsigned number.
func (code Code) Extend(bits uint64, signed bool) Code {
	switch {
	case bits >= 64:
		return code
	case signed:
		return code.Then(OpExtendSign, bits)
	}
	return code.Then(OpExtendZero, bits)
}

// Choose returns the code for C's "code ? yes : no".
func (code Code) Choose(yes, no Code) Code {
	return slices.Concat(code, Code{{OpJumpIf, uint64(len(no) + 1)}}, no, Code{{OpJump, uint64(len(yes))}}, yes)
}

// UsesScratchRegister says whether the code reads a register that a callee need not save.
func (code Code) UsesScratchRegister() bool {
	return slices.ContainsFunc(code, func(i Instruction) bool {
		return i.Operation == OpRegister && !slices.Contains(arch.Host.Preserved, uint8(i.Operand))
	})
}

// ExtendSign returns the low bits of a word as a signed number.
func ExtendSign(word, bits uint64) uint64 {
	spare := 64 - min(bits, 64)
	return uint64(int64(word<<spare) >> spare)
}

// ExtendZero returns the low bits of a word.
func ExtendZero(word, bits uint64) uint64 {
	spare := 64 - min(bits, 64)
	return word << spare >> spare
}
