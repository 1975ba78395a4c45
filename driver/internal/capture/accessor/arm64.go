package accessor

// x/arch's decoder keeps the offsets of arm64 instructions to itself, so this file goes by the encodings in the
// "A64 Instruction Set Encoding" chapter of Arm's manual.

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"pmprof/driver/internal/capture/bytecode"
)

// instruction is one word of arm64 code.
type instruction uint32

// field returns count bits, from the low-th on.
func (i instruction) field(low, count uint) uint64 { return uint64(i) >> low & (1<<count - 1) }

func (i instruction) signedField(low, count uint) int64 {
	return int64(bytecode.ExtendSign(i.field(low, count), uint64(count)))
}

func (i instruction) target() int { return int(i.field(0, 5)) }
func (i instruction) first() int  { return int(i.field(5, 5)) }
func (i instruction) second() int { return int(i.field(16, 5)) }

// width is the number of bits that an instruction computes with.
func (i instruction) width() uint64 { return 32 << i.field(31, 1) }

func (i instruction) String() string { return fmt.Sprintf("instruction %#08x", uint32(i)) }

const (
	arm64Return    = 0xd65f03c0
	arm64Arguments = 8
	// zeroRegister reads as 0. In an address it is the stack pointer instead, whose value is never known here.
	zeroRegister = 31
)

// arm64Forms lists the instructions that are known, by the bits that tell them apart.
var arm64Forms = []struct {
	mask, bits instruction
	step       func(*arm64, instruction)
}{
	{0xfffff01f, 0xd503201f, (*arm64).ignore}, // nop, bti, paciasp and other hints
	{0xffffffff, 0xa9bf7bfd, (*arm64).ignore}, // stp x29, x30, [sp, #-16]!
	{0xffffffff, 0x910003fd, (*arm64).ignore}, // mov x29, sp
	{0xffffffff, 0xa8c17bfd, (*arm64).ignore}, // ldp x29, x30, [sp], #16
	{0xffffffe0, 0xd53bd040, (*arm64).readThreadPointer},
	{0x9f000000, 0x90000000, (*arm64).pageAddress},
	{0x7f800000, 0x52800000, (*arm64).moveWide},
	{0x7f800000, 0x72800000, (*arm64).moveKeep},
	{0x7fe0ffe0, 0x2a0003e0, (*arm64).move},
	{0x7f800000, 0x11000000, (*arm64).addConstant},
	{0x7fe00000, 0x0b000000, (*arm64).add},
	{0x7fe0fc00, 0x0a000000, (*arm64).and},
	{0x7f800000, 0x12000000, (*arm64).andConstant},
	{0x7f80001f, 0x7100001f, (*arm64).compareConstant},
	{0x7fff0fe0, 0x1a9f07e0, (*arm64).setIf},
	{0x3f000000, 0x39000000, (*arm64).loadScaled},
	{0x3f200c00, 0x38000000, (*arm64).loadUnscaled},
	{0x3f20ec00, 0x38206800, (*arm64).loadIndexed},
	{0xffc00000, 0xa9400000, (*arm64).loadPair},
}

var arm64Conditions = map[uint64]condition{
	0: equal, 1: notEqual, 2: aboveOrEqual, 3: below, 8: above, 9: belowOrEqual, 10: greaterOrEqual, 11: less, 12: greater, 13: lessOrEqual,
}

// arm64 follows arm64 code.
type arm64 struct {
	*registers
	pc uint64
}

func followARM64(f Function, r *registers, arguments []bytecode.Code) (Result, error) {
	m := &arm64{registers: r, pc: f.Address}
	copy(m.values[:arm64Arguments], arguments)
	for code := f.Code; len(code) >= 4 && m.err == nil; code = code[4:] {
		current := instruction(binary.LittleEndian.Uint32(code))
		if current == arm64Return {
			return m.result(0, 1)
		}
		m.step(current)
		m.pc += 4
	}
	m.fail(errTooLong)
	return Result{}, m.err
}

func (m *arm64) step(i instruction) {
	for _, form := range arm64Forms {
		if i&form.mask == form.bits {
			form.step(m, i)
			return
		}
	}
	m.fail(unsupported(i))
}

func (m *arm64) write(i instruction, register int, value bytecode.Code) {
	if register == zeroRegister {
		m.fail(unsupported(i))
	}
	m.set(register, value)
}

// compute sets the target of an instruction that works on 32 or 64 bits.
func (m *arm64) compute(i instruction, value bytecode.Code) {
	m.write(i, i.target(), value.Extend(i.width(), false))
}

func (m *arm64) ignore(instruction) {}

func (m *arm64) readThreadPointer(i instruction) { m.write(i, i.target(), bytecode.ThreadPointer()) }

// pageAddress is adrp.
func (m *arm64) pageAddress(i instruction) {
	pages := uint64(i.signedField(5, 19))<<2 | i.field(29, 2)
	m.write(i, i.target(), bytecode.Constant(m.pc&^0xfff+pages<<12))
}

// moveWide is movz.
func (m *arm64) moveWide(i instruction) {
	m.compute(i, bytecode.Constant(i.field(5, 16)<<(16*i.field(21, 2))))
}

// moveKeep is movk.
func (m *arm64) moveKeep(i instruction) {
	shift := 16 * i.field(21, 2)
	kept := m.get(i.target()).Apply(bytecode.And, bytecode.Constant(^(0xffff << shift)))
	m.compute(i, kept.Apply(bytecode.Or, bytecode.Constant(i.field(5, 16)<<shift)))
}

func (m *arm64) move(i instruction) {
	if i.second() == zeroRegister {
		m.compute(i, bytecode.Constant(0))
		return
	}
	m.compute(i, m.get(i.second()))
}

// constant is the operand of an addition or a comparison.
func (i instruction) constant() uint64 { return i.field(10, 12) << (12 * i.field(22, 1)) }

func (m *arm64) addConstant(i instruction) { m.compute(i, m.get(i.first()).Plus(int64(i.constant()))) }

func (m *arm64) add(i instruction) {
	right := m.get(i.second())
	if shift := i.field(10, 6); shift > 0 {
		right = right.Apply(bytecode.ShiftLeft, bytecode.Constant(shift))
	}
	m.compute(i, m.get(i.first()).Apply(bytecode.Add, right))
}

func (m *arm64) and(i instruction) {
	m.compute(i, m.get(i.first()).Apply(bytecode.And, m.get(i.second())))
}

// andConstant takes a mask that is a rotated run of ones, and refuses the patterns that repeat within the register.
func (m *arm64) andConstant(i instruction) {
	ones, rotation := i.field(10, 6)+1, -int(i.field(16, 6))
	var mask uint64
	switch {
	case i.field(22, 1) == 1:
		mask = bits.RotateLeft64(1<<ones-1, rotation)
	case i.width() == 32 && ones < 32:
		mask = uint64(bits.RotateLeft32(1<<ones-1, rotation))
	default:
		m.fail(unsupported(i))
	}
	m.compute(i, m.get(i.first()).Apply(bytecode.And, bytecode.Constant(mask)))
}

func (m *arm64) compareConstant(i instruction) {
	m.left, m.right, m.bits = m.get(i.first()), bytecode.Constant(i.constant()), i.width()
}

// setIf is cset, which holds the opposite of its condition.
func (m *arm64) setIf(i instruction) {
	c, known := arm64Conditions[i.field(12, 4)^1]
	if !known {
		m.fail(unsupported(i))
	}
	m.compute(i, m.test(c))
}

func (m *arm64) loadScaled(i instruction) {
	m.load(i, m.get(i.first()).Plus(int64(i.field(10, 12)<<i.field(30, 2))))
}

func (m *arm64) loadUnscaled(i instruction) { m.load(i, m.get(i.first()).Plus(i.signedField(12, 9))) }

func (m *arm64) loadIndexed(i instruction) {
	index := m.get(i.second())
	if i.field(12, 1) == 1 {
		index = index.Apply(bytecode.ShiftLeft, bytecode.Constant(i.field(30, 2)))
	}
	m.load(i, m.get(i.first()).Apply(bytecode.Add, index))
}

// load refuses the stores and the prefetches, which share their encoding with the loads.
func (m *arm64) load(i instruction, address bytecode.Code) {
	const store, unsigned, signedTo32 = 0, 1, 3
	size := uint64(1) << i.field(30, 2)
	value := address.Then(bytecode.OpLoad, size)
	switch kind := i.field(22, 2); {
	case kind == unsigned:
	case kind == store || size == 8:
		m.fail(unsupported(i))
	case kind == signedTo32:
		value = value.Extend(8*size, true).Extend(32, false)
	default:
		value = value.Extend(8*size, true)
	}
	m.write(i, i.target(), value)
}

func (m *arm64) loadPair(i instruction) {
	address := m.get(i.first()).Plus(8 * i.signedField(15, 7))
	m.write(i, i.target(), address.Then(bytecode.OpLoad, 8))
	m.write(i, int(i.field(10, 5)), address.Plus(8).Then(bytecode.OpLoad, 8))
}
