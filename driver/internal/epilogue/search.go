// Package epilogue works out the rules of x86-64 code that has no CFI, such as a stripped musl. It follows
// the code from an address to the function's return, and notes what that does to the stack on the way.
package epilogue

import (
	"bytes"

	"golang.org/x/arch/x86/x86asm"

	"pmprof/driver/internal/cfi"
)

// maxSteps bounds the instructions that one search follows.
const maxSteps = 5000

// Code reads the bytes at an address, as far as there are any. Its result is not used.
type Code func(address uint64, into []byte) bool

// Row returns the rules at an address, or nil if no return can be reached from there. returned says that the
// address follows a call.
//
// Nothing tells whether a call returns, and what follows one that does not may be another function. So the
// way with the fewest calls is taken, it must keep the ABI, and the caller should check where the rules lead.
func Row(code Code, address uint64, returned bool) *cfi.Row {
	first := newPath(address)
	if returned {
		first.call()
	}
	s := search{code: code, seen: map[pathState]bool{}, fewestCalls: []path{first}}
	for len(s.fewestCalls) > 0 && len(s.seen) < maxSteps {
		p := s.fewestCalls[0]
		s.fewestCalls = s.fewestCalls[1:]
		if row := s.step(p); row != nil {
			return row
		}
		if len(s.fewestCalls) == 0 {
			s.fewestCalls, s.oneMoreCall = s.oneMoreCall, nil
		}
	}
	return nil
}

type search struct {
	code Code
	// window holds the code from start on.
	window []byte
	start  uint64
	seen   map[pathState]bool
	// fewestCalls holds the paths to follow first, and oneMoreCall those that have passed one more call.
	fewestCalls, oneMoreCall []path
}

// pathState is what makes two paths the same for the search.
type pathState struct {
	pc uint64
	sp value
}

var endbr64, nop4 = []byte{0xf3, 0x0f, 0x1e, 0xfa}, []byte{0x0f, 0x1f, 0x40, 0x00}

// decode returns an instruction whose Op is 0 if there is none at the address.
func (s *search) decode(address uint64) x86asm.Inst {
	const windowSize, longestInstruction = 256, 15
	if s.window == nil || address-s.start > windowSize-longestInstruction {
		s.start, s.window = address, make([]byte, windowSize)
		s.code(address, s.window)
	}
	code := s.window[address-s.start:]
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
func (s *search) step(p path) *cfi.Row {
	here := pathState{p.pc, p.registers[rsp]}
	if s.seen[here] {
		return nil
	}
	s.seen[here] = true
	inst := s.decode(p.pc)
	p.pc += uint64(inst.Len)
	distance, relative := inst.Args[0].(x86asm.Rel)
	switch inst.Op {
	case 0, x86asm.HLT, x86asm.INT, x86asm.UD2, x86asm.LJMP, x86asm.LRET, x86asm.IRETQ:
		return nil
	case x86asm.RET:
		return p.row()
	case x86asm.CALL:
		p.call()
		s.oneMoreCall = append(s.oneMoreCall, p)
		return nil
	case x86asm.JMP:
		if !relative {
			return p.jumpAway(inst.Args[0])
		}
	default:
		p.run(inst)
		s.fewestCalls = append(s.fewestCalls, p)
	}
	if relative {
		p.pc += uint64(distance)
		s.fewestCalls = append(s.fewestCalls, p)
	}
	return nil
}
