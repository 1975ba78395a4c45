package arm64

import (
	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
)

// The numbers of registers in instructions. In most instructions 31 is the zero register instead.
const (
	framePointer = 29
	linkRegister = 30
	stackPointer = 31
)

// address is an offset from what the stack pointer or the frame pointer held where the search began.
// The zero address is not known.
type address struct {
	base   int64
	offset int64
}

func (a address) known() bool { return a.base != 0 }

func (a address) plus(n int64) address {
	if a.known() {
		a.offset += n
	}
	return a
}

// whereabouts tells where a value that the caller needs can be found. The zero value is the register
// itself, as it was where the search began.
type whereabouts struct {
	// lost says that the register was overwritten.
	lost bool
	// loaded is where it was loaded from.
	loaded address
}

// preserved follows a register that a function must give back as it got it.
type preserved struct {
	whereabouts
	// stored is where the path itself has saved the register, as a prologue does, and saved is what it held.
	stored address
	saved  whereabouts
}

func (r *preserved) store(at address) {
	r.stored = at
	r.saved = r.whereabouts
}

func (r *preserved) load(from address) {
	switch {
	case !from.known():
		r.lost = true
	case from == r.stored:
		r.whereabouts = r.saved
	default:
		r.whereabouts = whereabouts{loaded: from}
	}
}

// path is one way through a function.
type path struct {
	pc          uint64
	sp, fp      address
	frame, link preserved
}

func newPath(pc uint64) path {
	return path{pc: pc, sp: address{base: stackPointer}, fp: address{base: framePointer}}
}

// row returns the rules for a path that has reached a return, or nil if they are not known.
func (p *path) row() *cfi.Row {
	if !p.sp.known() || p.link.lost || p.frame.lost {
		return nil
	}
	row := &cfi.Row{CFA: cfi.Rule{Kind: cfi.InRegister, Register: arch.Host.SP, Offset: p.sp.offset}}
	if p.sp.base == framePointer {
		row.CFA.Register = arch.Host.FP
	}
	for _, saved := range []struct {
		column uint8
		at     address
	}{{arch.Host.FP, p.frame.loaded}, {arch.PC, p.link.loaded}} {
		if !saved.at.known() {
			continue
		}
		if saved.at.base != p.sp.base {
			return nil
		}
		row.Rules = append(row.Rules, cfi.Rule{Kind: cfi.AtOffset, Column: saved.column, Offset: saved.at.offset - p.sp.offset})
	}
	return row
}

// run follows an instruction that does not jump. It returns false if the path has left its function.
func (p *path) run(i instruction) bool {
	target, source := i.field(0, 5), i.field(5, 5)
	switch {
	case i.is(0xbf800000, 0x91000000): // add or sub of a constant, which is also the mov to or from sp
		constant := i.field(10, 12) << (12 * i.field(22, 1))
		if i.field(30, 1) == 1 {
			constant = -constant
		}
		p.set(target, p.get(source).plus(constant))
	case i.is(0x3a000000, 0x28000000):
		return p.transfer(decodePair(i))
	case i.is(0x3b000000, 0x39000000), i.is(0x3b200000, 0x38000000):
		return p.transfer(decodeSingle(i))
	case i.is(0x3fe00000, 0x0b200000), i.is(0x7f800000, 0x12000000): // add or sub of a register, and the and that aligns
		p.set(target, address{})
	case i.is(0x1c000000, 0x10000000), i.is(0x0e000000, 0x0a000000): // any other arithmetic
		if target != stackPointer {
			p.set(target, address{})
		}
	}
	return true
}

func (p *path) get(register int64) address {
	switch register {
	case stackPointer:
		return p.sp
	case framePointer:
		return p.fp
	default:
		return address{}
	}
}

func (p *path) set(register int64, value address) {
	switch register {
	case stackPointer:
		p.sp = value
	case framePointer:
		p.fp = value
		p.frame.lost = true
	case linkRegister:
		p.link.lost = true
	}
}

// transfer is a load or a store of one or two registers.
type transfer struct {
	load bool
	// registers is empty unless they are whole general registers.
	registers []int64
	// The first register's place is offset bytes from base, and afterwards base has moved by advance.
	base, offset, advance int64
}

// The ways in which a transfer moves its base register. Both of its encodings number them alike.
const (
	postIndex = 1
	preIndex  = 3
)

func (t transfer) indexed(mode, offset int64) transfer {
	if mode != postIndex {
		t.offset = offset
	}
	if mode == postIndex || mode == preIndex {
		t.advance = offset
	}
	return t
}

// decodePair decodes ldp and stp.
func decodePair(i instruction) transfer {
	t := transfer{load: i.field(22, 1) == 1, base: i.field(5, 5)}
	width := i.field(30, 2)
	size := int64(4) << width
	if vector := i.field(26, 1) == 1; !vector {
		size = 4 << (width / 2)
		if size == 8 {
			t.registers = []int64{i.field(0, 5), i.field(10, 5)}
		}
	}
	return t.indexed(i.field(23, 2), i.signed(15, 7)*size)
}

// decodeSingle decodes ldr, str, ldur and stur with a constant offset.
func decodeSingle(i instruction) transfer {
	t := transfer{load: i.field(22, 1) == 1, base: i.field(5, 5)}
	if i.is(0xc4800000, 0xc0000000) {
		t.registers = []int64{i.field(0, 5)}
	}
	if scaled := i.field(24, 1) == 1; scaled {
		t.offset = i.field(10, 12) * 8 // For a register of another size, the offset does not matter.
		return t
	}
	return t.indexed(i.field(10, 2), i.signed(12, 9))
}

func (p *path) transfer(t transfer) bool {
	base := p.get(t.base)
	for n, register := range t.registers {
		at := base.plus(t.offset + 8*int64(n))
		switch {
		case register == linkRegister && t.load:
			p.link.load(at)
		case register == linkRegister && p.link.lost:
			return false // This is the prologue of the function that follows a call which never returns.
		case register == linkRegister:
			p.link.store(at)
		case register == framePointer && t.load:
			p.frame.load(at)
			p.fp = address{}
		case register == framePointer:
			p.frame.store(at)
		}
	}
	if t.advance != 0 {
		p.set(t.base, base.plus(t.advance))
	}
	return true
}
