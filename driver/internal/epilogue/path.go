package epilogue

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"pmprof/driver/internal/cfi"
)

// The stack and frame pointers, by their DWARF numbers.
const rbp, rsp = 6, 7

// calleeSaved are the registers that a function gives back to its caller, in the order of their numbers.
var calleeSaved = []uint8{3, rbp, 12, 13, 14, 15}

// columns holds the DWARF numbers of those registers and of rsp, under their 64-bit and 32-bit names.
var columns = map[x86asm.Arg]uint8{
	x86asm.RBX: 3, x86asm.RBP: rbp, x86asm.RSP: rsp, x86asm.R12: 12, x86asm.R13: 13, x86asm.R14: 14, x86asm.R15: 15,
	x86asm.EBX: 3, x86asm.EBP: rbp, x86asm.ESP: rsp, x86asm.R12L: 12, x86asm.R13L: 13, x86asm.R14L: 14, x86asm.R15L: 15,
}

// value is what a register or a word of the stack holds, in terms of the registers and the memory as they
// were at the start of a path. The zero value means that it is not known.
type value struct {
	// kind is InRegister for base plus offset, and AtOffset for the word at that address.
	kind   cfi.Kind
	base   uint8
	offset int64
}

func (v value) plus(n int64) value {
	if v.kind != cfi.InRegister {
		return value{}
	}
	v.offset += n
	return v
}

// path is one way through a function. Copies of it are independent.
type path struct {
	pc        uint64
	registers [cfi.Columns]value
	// stored is what the path has written to the stack, and calls the stack pointer at its calls.
	stored []store
	calls  []value
	// inEpilogue says that the last change to the stack was a pop that restored a register of the caller's.
	inEpilogue bool
	// hasFramePointer says that rsp was restored from rbp.
	hasFramePointer bool
}

type store struct{ address, value value }

func newPath(pc uint64) path {
	p := path{pc: pc}
	for _, column := range columns {
		p.registers[column] = value{cfi.InRegister, column, 0}
	}
	return p
}

// call notes that the path passes a call instruction.
func (p *path) call() {
	if sp := p.registers[rsp]; !slices.Contains(p.calls, sp) {
		p.calls = append(slices.Clip(p.calls), sp)
	}
	p.inEpilogue = false
}

// run follows an instruction that is no call and no jump.
func (p *path) run(inst x86asm.Inst) {
	target, source := inst.Args[0], inst.Args[1]
	amount, constant := source.(x86asm.Imm)
	op, wide := inst.Op, inst.DataSize == 64
	switch {
	case op == x86asm.PUSH, op == x86asm.PUSHFQ:
		pushed := p.get(target)
		p.set(x86asm.RSP, p.registers[rsp].plus(-8))
		p.set(x86asm.Mem{Base: x86asm.RSP}, pushed)
	case op == x86asm.POP, op == x86asm.POPFQ:
		p.pop(target)
	case op == x86asm.LEAVE:
		p.set(x86asm.RSP, p.registers[rbp])
		p.pop(x86asm.RBP)
		p.hasFramePointer = true
	case wide && op == x86asm.MOV:
		p.set(target, p.get(source))
		p.hasFramePointer = p.hasFramePointer || target == x86asm.RSP && source == x86asm.RBP
	case wide && op == x86asm.LEA:
		p.set(target, p.address(source))
	case wide && constant && op == x86asm.ADD:
		p.set(target, p.get(target).plus(int64(amount)))
	case wide && constant && op == x86asm.SUB:
		p.set(target, p.get(target).plus(-int64(amount)))
	default:
		// A comparison counts too: one with rsp ends a loop that probes the stack, a page at a time.
		if _, inMemory := target.(x86asm.Mem); !inMemory {
			p.set(target, value{})
		}
	}
}

func (p *path) pop(target x86asm.Arg) {
	popped := p.get(x86asm.Mem{Base: x86asm.RSP})
	p.set(x86asm.RSP, p.registers[rsp].plus(8))
	p.set(target, popped)
	_, p.inEpilogue = columns[target]
}

// address returns the address of a memory operand if that lies in the function's frame.
func (p *path) address(operand x86asm.Arg) value {
	m, _ := operand.(x86asm.Mem)
	if m.Base != x86asm.RSP && m.Base != x86asm.RBP || m.Index != 0 || m.Segment != 0 {
		return value{}
	}
	return p.get(m.Base).plus(int64(int32(m.Disp))) // x86asm does not extend the sign of four bytes
}

func (p *path) get(operand x86asm.Arg) value {
	if column, tracked := columns[operand]; tracked {
		return p.registers[column]
	}
	address := p.address(operand)
	if address == (value{}) {
		return address
	}
	for _, s := range slices.Backward(p.stored) {
		if s.address == address {
			return s.value
		}
	}
	return value{cfi.AtOffset, address.base, address.offset}
}

func (p *path) set(operand x86asm.Arg, v value) {
	if column, tracked := columns[operand]; tracked {
		p.registers[column] = v
		p.inEpilogue = p.inEpilogue && column != rsp
	} else if address := p.address(operand); address != (value{}) {
		p.stored = append(slices.Clip(p.stored), store{address, v})
	}
}

// jumpAway ends the function at an indirect jump that is a tail call: one through the GOT, or one after an
// epilogue. Any other may be a switch.
func (p *path) jumpAway(operand x86asm.Arg) *cfi.Row {
	if m, _ := operand.(x86asm.Mem); m.Base == x86asm.RIP || p.inEpilogue {
		return p.row()
	}
	return nil
}

// row ends a path at a return. It is nil if the path cannot lie within one function.
func (p *path) row() *cfi.Row {
	sp := p.registers[rsp]
	// A function that calls has a frame, if only to align the stack.
	frameless := func(call value) bool { return call.kind == sp.kind && call.base == sp.base && call.offset >= sp.offset }
	spKnown := sp.kind == cfi.InRegister && (sp.base == rsp || sp.base == rbp) && sp.offset >= 0
	returnAddressIntact := p.get(x86asm.Mem{Base: x86asm.RSP}) == value{cfi.AtOffset, sp.base, sp.offset}
	if !spKnown || !returnAddressIntact || slices.ContainsFunc(p.calls, frameless) {
		return nil
	}
	cfa := sp.plus(8)
	row := &cfi.Row{CFA: cfi.Rule{Kind: cfi.InRegister, Register: cfa.base, Offset: cfa.offset}}
	for _, column := range calleeSaved {
		switch v := p.registers[column]; {
		case v == value{cfi.InRegister, column, 0}:
		case v.kind != cfi.AtOffset && (!p.hasFramePointer || column == rbp):
			// The register was not restored, which breaks the ABI. Only code with a frame pointer is
			// allowed that, since it may have conventions of its own, as V8's has.
			return nil
		case v.kind == cfi.AtOffset && v.base == cfa.base:
			row.Rules = append(row.Rules, cfi.Rule{Kind: cfi.AtOffset, Column: column, Offset: v.offset - cfa.offset})
		default:
			row.Rules = append(row.Rules, cfi.Rule{Kind: cfi.Undefined, Column: column})
		}
	}
	row.Rules = append(row.Rules, cfi.Rule{Kind: cfi.AtOffset, Column: cfi.ReturnAddress, Offset: -8})
	return row
}
