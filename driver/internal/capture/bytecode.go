package capture

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"pmprof/driver/internal/arch"
)

// bytecode is one of gdb's agent expressions, which its manual describes under that name: instructions
// for a stack of 64-bit words. Of those, only the ones that read are known here.
type bytecode []instruction

type instruction struct {
	operation operation
	// operand is a constant, a size in bytes or bits, a depth in the stack, the DWARF number of a register, the
	// index of an instruction, or that of one of the operators.
	operand uint64
}

type operation uint8

const (
	opEnd operation = iota
	opConstant
	opRegister
	opThreadPointer
	opLoad
	opExtendSign
	opExtendZero
	opLogicalNot
	opBitNot
	opOperator
	opPick
	opPop
	opSwap
	opRotate
	opJump
	opJumpIf
)

// named holds the instructions by gdb's names. An operand in the listing replaces the one here.
var named = map[string]instruction{
	"end": {opEnd, 0}, "reg": {opRegister, 0},
	"const8": {opConstant, 0}, "const16": {opConstant, 0}, "const32": {opConstant, 0}, "const64": {opConstant, 0},
	"ref8": {opLoad, 1}, "ref16": {opLoad, 2}, "ref32": {opLoad, 4}, "ref64": {opLoad, 8},
	"ext": {opExtendSign, 0}, "zero_ext": {opExtendZero, 0}, "log_not": {opLogicalNot, 0}, "bit_not": {opBitNot, 0},
	"dup": {opPick, 0}, "pick": {opPick, 0}, "pop": {opPop, 0}, "swap": {opSwap, 0}, "rot": {opRotate, 0},
	"goto": {opJump, 0}, "if_goto": {opJumpIf, 0},
}

// operator takes two words and leaves one.
type operator struct {
	name    string
	divides bool
	apply   func(a, b uint64) uint64
}

var operators = []operator{
	{"add", false, func(a, b uint64) uint64 { return a + b }},
	{"sub", false, func(a, b uint64) uint64 { return a - b }},
	{"mul", false, func(a, b uint64) uint64 { return a * b }},
	{"div_signed", true, func(a, b uint64) uint64 { return uint64(int64(a) / int64(b)) }},
	{"div_unsigned", true, func(a, b uint64) uint64 { return a / b }},
	{"rem_signed", true, func(a, b uint64) uint64 { return uint64(int64(a) % int64(b)) }},
	{"rem_unsigned", true, func(a, b uint64) uint64 { return a % b }},
	{"lsh", false, func(a, b uint64) uint64 { return a << b }},
	{"rsh_signed", false, func(a, b uint64) uint64 { return uint64(int64(a) >> b) }},
	{"rsh_unsigned", false, func(a, b uint64) uint64 { return a >> b }},
	{"bit_and", false, func(a, b uint64) uint64 { return a & b }},
	{"bit_or", false, func(a, b uint64) uint64 { return a | b }},
	{"bit_xor", false, func(a, b uint64) uint64 { return a ^ b }},
	{"equal", false, func(a, b uint64) uint64 { return truth(a == b) }},
	{"less_signed", false, func(a, b uint64) uint64 { return truth(int64(a) < int64(b)) }},
	{"less_unsigned", false, func(a, b uint64) uint64 { return truth(a < b) }},
}

func truth(holds bool) uint64 {
	if holds {
		return 1
	}
	return 0
}

// threadPointerMark stands for the thread pointer in an expression that gdb is to translate. No address is near it.
const threadPointerMark = 0x7470_0000_8000_0000

// parseBytecode reads the listing that "maint agent-eval" prints:
//
//	Scope: 0x1289
//	Reg mask: 02
//	  0  reg 1
//	  3  const8 8
//	  5  add
//	  6  ref64
//	  7  end
func parseBytecode(listing string) (bytecode, error) {
	var code bytecode
	var offsets []uint64
	for line := range strings.Lines(listing) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		offset, err := strconv.ParseUint(fields[0], 10, 64)
		if err != nil { // It is a heading.
			continue
		}
		parsed, err := parseInstruction(fields[1], fields[2:])
		if err != nil {
			return nil, err
		}
		code = append(code, parsed)
		offsets = append(offsets, offset)
	}
	for i := range code {
		if code[i].operation == opJump || code[i].operation == opJumpIf {
			code[i].operand = uint64(slices.Index(offsets, code[i].operand)) // A jump to nowhere fails when it is taken.
		}
	}
	return code, nil
}

func parseInstruction(name string, operands []string) (instruction, error) {
	if i := slices.IndexFunc(operators, func(o operator) bool { return o.name == name }); i >= 0 {
		return instruction{opOperator, uint64(i)}, nil
	}
	parsed, known := named[name]
	if !known || len(operands) > 1 || len(operands) == 1 && parsed.operation == opLoad {
		return parsed, fmt.Errorf("its translation needs the instruction %s", name)
	}
	if len(operands) == 1 {
		operand, err := strconv.ParseInt(operands[0], 10, 64)
		if err != nil {
			return parsed, fmt.Errorf("read gdb's translation: %w", err)
		}
		parsed.operand = uint64(operand)
	}
	switch {
	case parsed.operation == opConstant && parsed.operand>>32 == threadPointerMark>>32:
		return instruction{opThreadPointer, parsed.operand - threadPointerMark}, nil
	case parsed.operation == opRegister && parsed.operand >= uint64(len(arch.Host.GDBRegisters)):
		return parsed, fmt.Errorf("it needs register %d, which is not a general one", parsed.operand)
	case parsed.operation == opRegister:
		parsed.operand = uint64(arch.Host.GDBRegisters[parsed.operand])
	}
	return parsed, nil
}

// usesScratchRegister says whether the code reads a register that a callee need not save.
func (code bytecode) usesScratchRegister() bool {
	return slices.ContainsFunc(code, func(i instruction) bool {
		return i.operation == opRegister && !slices.Contains(arch.Host.Preserved, uint8(i.operand))
	})
}
