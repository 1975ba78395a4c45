package accessor

import (
	"bytes"

	"golang.org/x/arch/x86/x86asm"

	"pmprof/driver/internal/capture/bytecode"
)

// endbr64 marks the target of an indirect call, and does nothing.
var endbr64 = []byte{0xf3, 0x0f, 0x1e, 0xfa}

var (
	amd64Arguments = []x86asm.Reg{x86asm.RDI, x86asm.RSI, x86asm.RDX, x86asm.RCX, x86asm.R8, x86asm.R9}
	amd64Operators = map[x86asm.Op]bytecode.Operator{
		x86asm.ADD: bytecode.Add, x86asm.SUB: bytecode.Subtract, x86asm.AND: bytecode.And, x86asm.OR: bytecode.Or, x86asm.XOR: bytecode.Xor,
	}
	amd64Conditions = map[x86asm.Op]condition{
		x86asm.SETE: equal, x86asm.SETNE: notEqual,
		x86asm.SETB: below, x86asm.SETAE: aboveOrEqual, x86asm.SETA: above, x86asm.SETBE: belowOrEqual,
		x86asm.SETL: less, x86asm.SETGE: greaterOrEqual, x86asm.SETG: greater, x86asm.SETLE: lessOrEqual,
	}
)

// amd64 follows x86-64 code.
type amd64 struct {
	*registers
	// partial says of each register that only its low byte or two are known. The rest of its value reads as 0.
	partial [16]bool
	// current is the instruction at hand, and next the address behind it.
	current x86asm.Inst
	next    uint64
}

func followAMD64(f Function, r *registers, arguments []bytecode.Code) (Result, error) {
	m := &amd64{registers: r}
	for i, register := range amd64Arguments[:min(len(arguments), len(amd64Arguments))] {
		m.values[register-x86asm.RAX] = arguments[i]
	}
	for code := bytes.TrimPrefix(f.Code, endbr64); len(code) > 0 && m.err == nil; {
		var err error
		if m.current, err = x86asm.Decode(code, 64); err != nil {
			return Result{}, unsupported(err)
		}
		if m.current.Op == x86asm.RET {
			return m.result(0, int(x86asm.RDX-x86asm.RAX))
		}
		code = code[m.current.Len:]
		m.next = f.Address + uint64(len(f.Code)-len(code))
		m.step()
	}
	m.fail(errTooLong)
	return Result{}, m.err
}

func (m *amd64) step() {
	op, target, source := m.current.Op, m.current.Args[0], m.current.Args[1]
	operator, computes := amd64Operators[op]
	test, tests := amd64Conditions[op]
	switch {
	case op == x86asm.NOP, m.keepsFramePointer():
	case op == x86asm.MOV, op == x86asm.MOVZX:
		m.write(target, m.read(source))
	case op == x86asm.MOVSX, op == x86asm.MOVSXD:
		m.write(target, m.read(source).Extend(m.bitsOf(source), true))
	case op == x86asm.LEA:
		memory, _ := source.(x86asm.Mem)
		m.write(target, m.address(memory))
	case op == x86asm.XOR && target == source:
		m.write(target, bytecode.Constant(0))
		m.left = nil
	case computes:
		m.write(target, m.read(target).Apply(operator, m.read(source)))
		m.left = nil
	case op == x86asm.CMP:
		m.left, m.right, m.bits = m.read(target), m.read(source), m.bitsOf(target)
	case op == x86asm.TEST:
		m.left, m.right, m.bits = m.read(target).Apply(bytecode.And, m.read(source)), bytecode.Constant(0), m.bitsOf(target)
	case tests:
		m.write(target, m.test(test))
	default:
		m.fail(unsupported(m.current))
	}
}

// keepsFramePointer recognises the prologue and the epilogue of a function that is built with frame pointers.
func (m *amd64) keepsFramePointer() bool {
	op, args := m.current.Op, m.current.Args
	return args[0] == x86asm.RBP && (op == x86asm.PUSH || op == x86asm.POP || op == x86asm.MOV && args[1] == x86asm.RSP)
}

// register returns the number of the general register that an operand is the low part of, and the size of that part.
func (m *amd64) register(operand x86asm.Arg) (number int, bits uint64) {
	r, _ := operand.(x86asm.Reg)
	switch {
	case x86asm.AL <= r && r <= x86asm.BL:
		return int(r - x86asm.AL), 8
	case x86asm.SPB <= r && r <= x86asm.R15B:
		return int(r-x86asm.SPB) + int(x86asm.RSP-x86asm.RAX), 8
	case x86asm.AX <= r && r <= x86asm.R15W:
		return int(r - x86asm.AX), 16
	case x86asm.EAX <= r && r <= x86asm.R15L:
		return int(r - x86asm.EAX), 32
	case x86asm.RAX <= r && r <= x86asm.R15:
		return int(r - x86asm.RAX), 64
	}
	m.fail(unsupported(m.current))
	return 0, 64
}

func (m *amd64) bitsOf(operand x86asm.Arg) uint64 {
	if _, inMemory := operand.(x86asm.Mem); inMemory {
		return 8 * uint64(m.current.MemBytes)
	}
	_, bits := m.register(operand)
	return bits
}

func (m *amd64) read(operand x86asm.Arg) bytecode.Code {
	switch operand := operand.(type) {
	case x86asm.Imm:
		return bytecode.Constant(uint64(operand))
	case x86asm.Mem:
		return m.load(operand)
	}
	number, bits := m.register(operand)
	if m.partial[number] && bits > 8 {
		m.fail(unsupported(m.current))
	}
	return m.get(number).Extend(bits, false)
}

// write sets a register. The processor clears the upper half for 32 bits, and keeps all the rest for fewer.
func (m *amd64) write(operand x86asm.Arg, value bytecode.Code) {
	number, bits := m.register(operand)
	m.partial[number] = bits < 32
	m.set(number, value.Extend(bits, false))
}

func (m *amd64) load(operand x86asm.Mem) bytecode.Code {
	address := m.address(operand)
	switch {
	case operand == x86asm.Mem{Segment: x86asm.FS} || operand == x86asm.Mem{Segment: x86asm.FS, Scale: 1}:
		return bytecode.ThreadPointer() // The word that the thread pointer points to holds the thread pointer.
	case operand.Segment == x86asm.FS:
		address = bytecode.ThreadPointer().Apply(bytecode.Add, address)
	case operand.Segment != 0 || m.current.MemBytes == 0 || m.current.MemBytes > 8:
		m.fail(unsupported(m.current))
	}
	return address.Then(bytecode.OpLoad, uint64(m.current.MemBytes))
}

func (m *amd64) address(operand x86asm.Mem) bytecode.Code {
	displacement := int64(int32(operand.Disp)) // The decoder does not extend the sign of four bytes.
	if m.current.AddrSize != 64 || operand.Disp != displacement && operand.Disp>>32 != 0 {
		m.fail(unsupported(m.current))
	}
	var address bytecode.Code
	switch operand.Base {
	case 0:
		address = bytecode.Constant(uint64(displacement))
	case x86asm.RIP:
		address = bytecode.Constant(m.next + uint64(displacement))
	default:
		address = m.read(operand.Base).Plus(displacement)
	}
	if operand.Index != 0 {
		address = address.Apply(bytecode.Add, m.read(operand.Index).Apply(bytecode.Multiply, bytecode.Constant(uint64(operand.Scale))))
	}
	return address
}
