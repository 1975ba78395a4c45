// Package arm64 works out the rules of arm64 code that has no CFI, such as the vDSO and every PLT
// stub. It follows the code from an address to the function's return, and notes what that does to the
// stack pointer, the frame pointer and the link register on the way.
package arm64

import (
	"encoding/binary"

	"pmprof/driver/internal/cfi"
	"pmprof/driver/internal/epilogue"
)

// Row returns the rules at an address, or nil if no return can be reached from there. read fills a
// buffer with the code at an address, and returned says that the address follows a call. A row with
// no rule for the return address leaves that in the link register. The caller should check where the rules lead.
func Row(read epilogue.Code, address uint64, returned bool) *cfi.Row {
	first := newPath(address)
	first.link.lost = returned
	code := make([]byte, instructionSize)
	state := func(p path) visit { return visit{p.pc, p.sp} }
	return epilogue.Search(first, state, func(queue *epilogue.Queue[path], p path) *cfi.Row {
		if !read(p.pc, code) {
			return nil
		}
		return step(queue, p, instruction(binary.LittleEndian.Uint32(code)))
	})
}

type visit struct {
	pc uint64
	sp address
}

// step follows one instruction, and returns a row if that ends the function.
func step(queue *epilogue.Queue[path], p path, i instruction) *cfi.Row {
	next := p
	next.pc += instructionSize
	branch := func(words int64) {
		p.pc += uint64(words * instructionSize)
		queue.Add(p)
	}
	switch {
	case i.is(0xffffffff, 0xd65f03c0), i.is(0xfffffbff, 0xd65f0bff): // ret, retaa, retab
		return p.row()
	case i.is(0xffffffdf, 0xd61f0200): // br x16 or x17, which is a tail call; through another register it may be a switch
		return p.row()
	case i.is(0xfc000000, 0x94000000), i.is(0xfefff000, 0xd63f0000): // bl, blr
		next.link.lost = true
		queue.AddAfterCall(next)
	case i.is(0xfe000000, 0xd6000000), i.is(0xffe0001f, 0xd4200000), i.is(0xffff0000, 0): // any other jump to a register, brk, udf
	case i.is(0xfc000000, 0x14000000): // b
		branch(i.signed(0, 26))
	case i.is(0xff000000, 0x54000000), i.is(0x7e000000, 0x34000000): // b.cond, cbz, cbnz
		queue.Add(next)
		branch(i.signed(5, 19))
	case i.is(0x7e000000, 0x36000000): // tbz, tbnz
		queue.Add(next)
		branch(i.signed(5, 14))
	default:
		if next.run(i) {
			queue.Add(next)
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
