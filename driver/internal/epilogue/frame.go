package epilogue

import "golang.org/x/arch/x86/x86asm"

// maxFunctionSteps bounds the instructions that FrameSize follows.
const maxFunctionSteps = 100_000

// frame is what is known of the distance from rsp up to rbp. The zero frame is not set up.
type frame struct {
	setUp, varies bool
	size          int64
}

// FrameSize returns how far rbp lies above rsp at an address, in a function that keeps a frame pointer.
// It follows every way from the function's start. The size is not fixed if they disagree, or if one of
// them moves rsp by an amount that is not a constant, as alloca does.
func FrameSize(code Code, start, address uint64) (size uint64, fixed bool) {
	f := flow{decoder: decoder{code: code}, frames: map[uint64]frame{}}
	f.follow(start, frame{})
	// The cases of a switch are reached through a table. They are the blocks that no other jump leads to.
	for pc := start; pc <= address && f.atSwitch.setUp && f.steps < maxFunctionSteps; f.steps++ {
		inst := f.decoder.decode(pc)
		if inst.Op == 0 {
			break
		}
		if _, reached := f.frames[pc]; !reached && inst.Op != x86asm.NOP {
			f.follow(pc, f.atSwitch)
		}
		pc += uint64(inst.Len)
	}
	found := f.frames[address]
	return uint64(found.size), found.setUp && !found.varies && found.size >= 0 && f.steps < maxFunctionSteps
}

// flow holds the frame before each instruction that was reached.
type flow struct {
	decoder  decoder
	frames   map[uint64]frame
	atSwitch frame
	steps    int
}

func (f *flow) follow(pc uint64, now frame) {
	for ; f.steps < maxFunctionSteps; f.steps++ {
		earlier, reached := f.frames[pc]
		now = earlier.joined(now)
		if reached && now == earlier {
			return
		}
		f.frames[pc] = now
		inst := f.decoder.decode(pc)
		pc += uint64(inst.Len)
		distance, relative := inst.Args[0].(x86asm.Rel)
		switch {
		case inst.Op == 0, inst.Op == x86asm.RET, inst.Op == x86asm.HLT, inst.Op == x86asm.UD2, inst.Op == x86asm.INT:
			return
		case inst.Op == x86asm.CALL:
		case inst.Op == x86asm.JMP && !relative:
			f.atSwitch = f.atSwitch.joined(now)
			return
		case inst.Op == x86asm.JMP:
			pc += uint64(distance)
		case relative:
			f.follow(pc+uint64(distance), now)
		default:
			now = now.after(inst)
		}
	}
}

// joined is the frame where two ways meet. A way without a frame is ignored: it can only come from
// a call that in truth never returns.
func (f frame) joined(other frame) frame {
	switch {
	case !f.setUp:
		return other
	case !other.setUp || f == other:
		return f
	}
	return frame{setUp: true, varies: true}
}

func (f frame) after(inst x86asm.Inst) frame {
	target, source := inst.Args[0], inst.Args[1]
	amount, constant := source.(x86asm.Imm)
	address, _ := source.(x86asm.Mem)
	switch op := inst.Op; {
	case op == x86asm.MOV && target == x86asm.RBP && source == x86asm.RSP:
		return frame{setUp: true}
	case !f.setUp, op == x86asm.LEAVE, op == x86asm.POP && target == x86asm.RBP:
		return frame{}
	case op == x86asm.PUSH, op == x86asm.PUSHFQ:
		return f.grown(8)
	case op == x86asm.POP, op == x86asm.POPFQ:
		return f.grown(-8)
	case target != x86asm.RSP, op == x86asm.CMP:
		return f
	case op == x86asm.SUB && constant:
		return f.grown(int64(amount))
	case op == x86asm.ADD && constant:
		return f.grown(-int64(amount))
	case op == x86asm.LEA && address.Base == x86asm.RBP && address.Index == 0:
		return frame{setUp: true, size: -int64(int32(address.Disp))}
	}
	return frame{setUp: true, varies: true}
}

func (f frame) grown(by int64) frame {
	if !f.varies {
		f.size += by
	}
	return f
}
