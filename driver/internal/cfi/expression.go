package cfi

// Frame gives an expression its registers and memory. Each reports whether it has the value.
type Frame interface {
	Register(number uint8) (uint64, bool)
	Word(address uint64) (uint64, bool)
}

// maxSteps ends an expression that loops. Real ones take about ten.
const maxSteps = 1000

// evaluation is a DWARF stack machine. A fault of any kind sets bad.
type evaluation struct {
	reader
	frame Frame
	stack [32]uint64
	depth int
}

// Evaluate runs a DWARF expression. A register's rule starts with the CFA on the stack.
func Evaluate(expression []byte, frame Frame, initial ...uint64) (uint64, bool) {
	e := evaluation{reader: reader{data: expression}, frame: frame}
	for _, value := range initial {
		e.push(value)
	}
	for steps := 0; e.more(); steps++ {
		op := e.byte()
		known := e.runLoad(op) || e.runStackOrBranch(op) || e.runArithmetic(op)
		if !known || steps > maxSteps {
			return 0, false
		}
	}
	value := e.pop()
	return value, !e.bad
}

func (e *evaluation) push(value uint64) { e.pushIf(value, true) }

// pushIf pushes a value that could be read, and otherwise fails the evaluation.
func (e *evaluation) pushIf(value uint64, ok bool) {
	if !ok || e.depth == len(e.stack) {
		e.bad = true
		return
	}
	e.stack[e.depth] = value
	e.depth++
}

// peek returns the value that has n others above it.
func (e *evaluation) peek(n int) uint64 {
	if n >= e.depth {
		e.bad = true
		return 0
	}
	return e.stack[e.depth-1-n]
}

func (e *evaluation) pop() uint64 {
	value := e.peek(0)
	e.depth = max(e.depth-1, 0)
	return value
}

// runLoad runs op if it pushes a constant, a register or a word of memory, and reports whether it did.
func (e *evaluation) runLoad(op byte) bool {
	switch {
	case op >= 0x30 && op <= 0x4f: // lit0 to lit31
		e.push(uint64(op - 0x30))
	case op >= 0x70 && op <= 0x8f: // breg0 to breg31
		value, ok := e.frame.Register(op - 0x70)
		e.pushIf(value+uint64(e.sleb()), ok)
	case op == 0x92: // bregx
		value, ok := e.frame.Register(register(e.uleb()))
		e.pushIf(value+uint64(e.sleb()), ok)
	case op >= 0x08 && op <= 0x0f && op&1 == 0: // const1u to const8u
		e.push(e.unsigned(1 << ((op - 0x08) / 2)))
	case op >= 0x08 && op <= 0x0f: // const1s to const8s
		e.push(uint64(e.signed(1 << ((op - 0x08) / 2))))
	case op == 0x10: // constu
		e.push(e.uleb())
	case op == 0x11: // consts
		e.push(uint64(e.sleb()))
	case op == 0x06: // deref
		e.pushIf(e.frame.Word(e.pop()))
	case op == 0x94: // deref_size
		value, ok := e.frame.Word(e.pop())
		e.pushIf(value&(1<<(8*uint(e.byte()))-1), ok)
	default:
		return false
	}
	return true
}

// runStackOrBranch runs op if it rearranges the stack or jumps, and reports whether it did.
func (e *evaluation) runStackOrBranch(op byte) bool {
	switch op {
	case 0x12: // dup
		e.push(e.peek(0))
	case 0x13: // drop
		e.pop()
	case 0x14: // over
		e.push(e.peek(1))
	case 0x15: // pick
		e.push(e.peek(int(e.byte())))
	case 0x16: // swap
		top, second := e.pop(), e.pop()
		e.push(top)
		e.push(second)
	case 0x17: // rot
		top, second, third := e.pop(), e.pop(), e.pop()
		e.push(top)
		e.push(third)
		e.push(second)
	case 0x28, 0x2f: // bra, skip
		distance := int(e.signed(2))
		if op == 0x2f || e.pop() != 0 {
			e.at += distance
			e.bad = e.bad || e.at < 0 || e.at > len(e.data)
		}
	case 0x96: // nop
	default:
		return false
	}
	return true
}

// runArithmetic runs op if it computes a value, and reports whether it did. It pops an operand even
// for an op that it does not know, so it must be tried last.
func (e *evaluation) runArithmetic(op byte) bool {
	top := e.pop()
	switch op {
	case 0x19: // abs
		e.push(uint64(max(int64(top), -int64(top))))
	case 0x1f: // neg
		e.push(-top)
	case 0x20: // not
		e.push(^top)
	case 0x23: // plus_uconst
		e.push(top + e.uleb())
	default:
		operator := binaryOperators[op]
		if operator == nil || top == 0 && (op == opDiv || op == opMod) {
			return false
		}
		e.push(operator(e.pop(), top))
	}
	return true
}

const opDiv, opMod = 0x1b, 0x1d

var binaryOperators = map[byte]func(a, b uint64) uint64{
	0x1a:  func(a, b uint64) uint64 { return a & b },
	opDiv: func(a, b uint64) uint64 { return uint64(int64(a) / int64(b)) },
	0x1c:  func(a, b uint64) uint64 { return a - b },
	opMod: func(a, b uint64) uint64 { return a % b },
	0x1e:  func(a, b uint64) uint64 { return a * b },
	0x21:  func(a, b uint64) uint64 { return a | b },
	0x22:  func(a, b uint64) uint64 { return a + b },
	0x24:  func(a, b uint64) uint64 { return a << b },
	0x25:  func(a, b uint64) uint64 { return a >> b },
	0x26:  func(a, b uint64) uint64 { return uint64(int64(a) >> b) },
	0x27:  func(a, b uint64) uint64 { return a ^ b },
	0x29:  func(a, b uint64) uint64 { return oneIf(a == b) },
	0x2a:  func(a, b uint64) uint64 { return oneIf(int64(a) >= int64(b)) },
	0x2b:  func(a, b uint64) uint64 { return oneIf(int64(a) > int64(b)) },
	0x2c:  func(a, b uint64) uint64 { return oneIf(int64(a) <= int64(b)) },
	0x2d:  func(a, b uint64) uint64 { return oneIf(int64(a) < int64(b)) },
	0x2e:  func(a, b uint64) uint64 { return oneIf(a != b) },
}

func oneIf(holds bool) uint64 {
	if holds {
		return 1
	}
	return 0
}
