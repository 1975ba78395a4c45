package unwind

import (
	"debug/elf"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
	"pmprof/driver/internal/epilogue"
	"pmprof/driver/internal/epilogue/arm64"
	"pmprof/stacks"
)

// InferRow returns what this machine's instructions from a PC on say of the frame there, or nil.
func InferRow(code epilogue.Code, pc PC) *cfi.Row {
	switch arch.Host.ELF {
	case elf.EM_X86_64:
		return epilogue.Row(code, pc.Address, pc.Return)
	case elf.EM_AARCH64:
		return arm64.Row(code, pc.Address, pc.Return)
	}
	return nil
}

// mayBeFrameless says whether the frame pointer may belong to a caller of generated code. Then that code's own return
// address lies below where it points. Most generated code keeps a frame pointer, and reading its instructions is slow.
func (w *Walk) mayBeFrameless(pc PC, place *Place) bool {
	if arch.Host.Link != arch.NoRegister && !pc.Return { // The return address may be in a register.
		return true
	}
	if place.AlwaysFramed && pc.Return {
		return false
	}
	bp, known := w.registers.Get(arch.Host.FP)
	if !known || bp-w.registers.SP() > maxFrameSize {
		return true
	}
	for frame := range w.codePointers(bp - w.registers.SP()) {
		if w.followsCall(frame.Address) {
			return true
		}
	}
	return false
}

// InferredRows remembers InferRow for the generated code of one process. The zero value is ready.
type InferredRows struct {
	rows stacks.Cache[generatedCode, *cfi.Row]
}

// generatedCode includes the next instructions, since a JIT uses an address again for other code.
type generatedCode struct {
	pc   PC
	next [64]byte
}

// at remembers nothing if r is nil.
func (r *InferredRows) at(code Code, pc PC) *cfi.Row {
	const maxRows = 1 << 15
	infer := func(generatedCode) *cfi.Row { return InferRow(code.Bytes, pc) }
	key := generatedCode{pc: pc}
	if r == nil {
		return infer(key)
	}
	code.Bytes(pc.Address, key.next[:]) // The code may end before that.
	return r.rows.Load(key, infer, maxRows)
}
