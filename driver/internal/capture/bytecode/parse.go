package bytecode

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"pmprof/driver/internal/arch"
)

// ThreadPointerMark stands for the thread pointer in an expression that gdb is to translate, since gdb has no
// instruction for that. No address is near it.
const ThreadPointerMark = 0x7470_0000_8000_0000

// named holds the instructions by gdb's names. An operand in the listing replaces the one here.
var named = map[string]Instruction{
	"end": {OpEnd, 0}, "reg": {OpRegister, 0},
	"const8": {OpConstant, 0}, "const16": {OpConstant, 0}, "const32": {OpConstant, 0}, "const64": {OpConstant, 0},
	"ref8": {OpLoad, 1}, "ref16": {OpLoad, 2}, "ref32": {OpLoad, 4}, "ref64": {OpLoad, 8},
	"ext": {OpExtendSign, 0}, "zero_ext": {OpExtendZero, 0}, "log_not": {OpLogicalNot, 0}, "bit_not": {OpBitNot, 0},
	"dup": {OpPick, 0}, "pick": {OpPick, 0}, "pop": {OpPop, 0}, "swap": {OpSwap, 0}, "rot": {OpRotate, 0},
	"goto": {OpJump, 0}, "if_goto": {OpJumpIf, 0},
}

// Parse reads the listing that gdb's "maint agent-eval" prints. It refuses every instruction that does more than read.
//
//	Scope: 0x1289
//	Reg mask: 02
//	  0  reg 1
//	  3  const8 8
//	  5  add
//	  6  ref64
//	  7  end
func Parse(listing string) (Code, error) {
	var code Code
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
	for i, instruction := range code {
		if instruction.Operation == OpJump || instruction.Operation == OpJumpIf {
			target := slices.Index(offsets, instruction.Operand) // A jump to nowhere fails when it is taken.
			code[i].Operand = uint64(target - (i + 1))
		}
	}
	return code, nil
}

func parseInstruction(name string, operands []string) (Instruction, error) {
	for i, operator := range operators {
		if operator.name == name {
			return Instruction{OpBinary, uint64(i)}, nil
		}
	}
	parsed, known := named[name]
	if !known || len(operands) > 1 || len(operands) == 1 && parsed.Operation == OpLoad {
		return parsed, fmt.Errorf("its translation needs the instruction %s", name)
	}
	if len(operands) == 1 {
		operand, err := strconv.ParseInt(operands[0], 10, 64)
		if err != nil {
			return parsed, fmt.Errorf("read gdb's translation: %w", err)
		}
		parsed.Operand = uint64(operand)
	}
	switch {
	case parsed.Operation == OpConstant && parsed.Operand>>32 == ThreadPointerMark>>32:
		return Instruction{OpThreadPointer, parsed.Operand - ThreadPointerMark}, nil
	case parsed.Operation == OpRegister && parsed.Operand >= uint64(len(arch.Host.GDBRegisters)):
		return parsed, fmt.Errorf("it needs register %d, which is not a general one", parsed.Operand)
	case parsed.Operation == OpRegister:
		parsed.Operand = uint64(arch.Host.GDBRegisters[parsed.Operand])
	}
	return parsed, nil
}
