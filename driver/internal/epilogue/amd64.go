// Package epilogue works out the rules of x86-64 code that has no CFI, such as a stripped musl. It follows
// the code from an address to the function's return, and notes what that does to the stack on the way.
package epilogue

import (
	"bytes"

	"golang.org/x/arch/x86/x86asm"

	"pmprof/driver/internal/cfi"
)

// Code reads the bytes at an address, as far as there are any. Its result is not used.
type Code func(address uint64, into []byte) bool

// Row returns the rules at an address, or nil if no return can be reached from there. returned says that the
// address follows a call. The caller should check where the rules lead.
func Row(code Code, address uint64, returned bool) *cfi.Row {
	first := newPath(address)
	if returned {
		first.call()
	}
	state := func(p path) pathState { return pathState{p.pc, p.registers[rsp]} }
	return Search(first, state, (&decoder{code: code}).step)
}

type decoder struct {
	code Code
	// window holds the code from start on.
	window []byte
	start  uint64
}

// pathState is what makes two paths the same for the search.
type pathState struct {
	pc uint64
	sp value
}

var endbr64, nop4 = []byte{0xf3, 0x0f, 0x1e, 0xfa}, []byte{0x0f, 0x1f, 0x40, 0x00}

// decode returns an instruction whose Op is 0 if there is none at the address.
func (d *decoder) decode(address uint64) x86asm.Inst {
	const windowSize, longestInstruction = 256, 15
	if d.window == nil || address-d.start > windowSize-longestInstruction {
		d.start, d.window = address, make([]byte, windowSize)
		d.code(address, d.window)
	}
	code := d.window[address-d.start:]
	if bytes.HasPrefix(code, endbr64) { // x86asm does not know it
		code = nop4
	}
	inst, err := x86asm.Decode(code, 64)
	if err != nil || code[0]|code[1] == 0 { // zeros would decode, but are padding or memory that could not be read
		return x86asm.Inst{}
	}
	return inst
}

// step follows one instruction, and returns a row if that ends the function.
func (d *decoder) step(queue *Queue[path], p path) *cfi.Row {
	inst := d.decode(p.pc)
	p.pc += uint64(inst.Len)
	distance, relative := inst.Args[0].(x86asm.Rel)
	switch inst.Op {
	case 0, x86asm.HLT, x86asm.INT, x86asm.UD2, x86asm.LJMP, x86asm.LRET, x86asm.IRETQ:
		return nil
	case x86asm.RET:
		return p.row()
	case x86asm.CALL:
		p.call()
		queue.AddAfterCall(p)
		return nil
	case x86asm.JMP:
		if !relative {
			return p.jumpAway(inst.Args[0])
		}
	default:
		p.run(inst)
		queue.Add(p)
	}
	if relative {
		p.pc += uint64(distance)
		queue.Add(p)
	}
	return nil
}
