// Package arm64 works out the rules of arm64 code that has no CFI, such as the vDSO and every PLT
// stub. It follows the code from an address to the function's return, and notes what that does to the
// stack pointer, the frame pointer and the link register on the way.
package arm64

import (
	"encoding/binary"

	"pmprof/driver/internal/cfi"
)

// maxSteps bounds the instructions that one search follows.
const maxSteps = 2000

// Row returns the rules at an address, or nil if no return can be reached from there. read fills a
// buffer with the code at an address, and returned says that the address follows a call. A row with
// no rule for the return address leaves that in the link register.
//
// Nothing tells whether a call returns, and what follows one that does not may be another function. So
// the way with the fewest calls is taken, and the caller should check where the rules lead.
func Row(read func(address uint64, into []byte) bool, address uint64, returned bool) *cfi.Row {
	first := newPath(address)
	first.link.lost = returned
	s := search{now: []path{first}}
	seen := map[visit]bool{}
	code := make([]byte, instructionSize)
	for len(s.now) > 0 && len(seen) < maxSteps {
		p := s.now[0]
		s.now = s.now[1:]
		here := visit{p.pc, p.sp}
		if !seen[here] && read(p.pc, code) {
			seen[here] = true
			if row := s.step(p, instruction(binary.LittleEndian.Uint32(code))); row != nil {
				return row
			}
		}
		if len(s.now) == 0 {
			s.now, s.later = s.later, nil
		}
	}
	return nil
}

type visit struct {
	pc uint64
	sp address
}

type search struct {
	// now holds the paths with the fewest calls, and later those with one more.
	now, later []path
}

// step follows one instruction, and returns a row if that ends the function.
func (s *search) step(p path, i instruction) *cfi.Row {
	next := p
	next.pc += instructionSize
	branch := func(words int64) {
		p.pc += uint64(words * instructionSize)
		s.now = append(s.now, p)
	}
	switch {
	case i.is(0xffffffff, 0xd65f03c0), i.is(0xfffffbff, 0xd65f0bff): // ret, retaa, retab
		return p.row()
	case i.is(0xffffffdf, 0xd61f0200): // br x16 or x17, which is a tail call; through another register it may be a switch
		return p.row()
	case i.is(0xfc000000, 0x94000000), i.is(0xfefff000, 0xd63f0000): // bl, blr
		next.link.lost = true
		s.later = append(s.later, next)
	case i.is(0xfe000000, 0xd6000000), i.is(0xffe0001f, 0xd4200000), i.is(0xffff0000, 0): // any other jump to a register, brk, udf
	case i.is(0xfc000000, 0x14000000): // b
		branch(i.signed(0, 26))
	case i.is(0xff000000, 0x54000000), i.is(0x7e000000, 0x34000000): // b.cond, cbz, cbnz
		s.now = append(s.now, next)
		branch(i.signed(5, 19))
	case i.is(0x7e000000, 0x36000000): // tbz, tbnz
		s.now = append(s.now, next)
		branch(i.signed(5, 14))
	default:
		if next.run(i) {
			s.now = append(s.now, next)
		}
	}
	return nil
}

const instructionSize = 4

type instruction uint32

func (i instruction) is(mask, value instruction) bool { return i&mask == value }

// field returns the number in so many bits, from the lowest given.
func (i instruction) field(lowest, width int) int64 { return int64(i>>lowest) & (1<<width - 1) }

func (i instruction) signed(lowest, width int) int64 {
	return i.field(lowest, width) << (64 - width) >> (64 - width)
}
