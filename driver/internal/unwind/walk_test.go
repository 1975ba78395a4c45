package unwind

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
)

// The functions of a made-up program. Each takes 0x100 bytes, all of them calls through a register.
const (
	root       = 0x1010
	plain      = 0x1110
	pointered  = 0x1210
	signal     = 0x1310
	ruleless   = 0x1410
	inferred   = 0x1510
	generated  = 0x1610
	frameless  = 0x1710
	stackAt    = 0x8000
	trampoline = 0x2000
)

type program struct{}

func (program) Place(pc PC) *Place {
	return map[uint64]*Place{
		root >> 8: {Root: true}, plain >> 8: {Row: pointerRow(arch.Host.SP, 16, returnRule)}, pointered >> 8: {Row: bodyRow},
		generated >> 8: {Generated: true}, frameless >> 8: {Generated: true, LacksPrologue: true},
		trampoline >> 8: {Probe: true},
		signal >> 8:     {Row: SignalRow}, ruleless >> 8: {}, inferred >> 8: {Inferred: pointerRow(arch.Host.SP, 24, returnRule)},
	}[pc.Within()>>8]
}

func (p program) Bytes(address uint64, into []byte) bool {
	for i := range min(len(into), 8) {
		into[i] = []byte{0xff, 0xd0}[(address+uint64(i))%2]
	}
	return p.Place(PC{Address: address}) != nil
}

func (program) FrameSize(PC) (uint64, bool) { return 0, false }

func walk(pc, bp uint64, words ...uint64) *Walk { return walkProbed(nil, pc, bp, words...) }

func walkProbed(probed []ProbedReturn, pc, bp uint64, words ...uint64) *Walk {
	var registers arch.Registers
	registers.Set(arch.Host.SP, stackAt)
	registers.Set(arch.PC, pc)
	if bp != 0 {
		registers.Set(arch.Host.FP, bp)
	}
	data, _ := binary.Append(nil, binary.LittleEndian, words)
	w := &Walk{Probed: probed}
	w.Run(registers, Memory{{stackAt, data}}, program{})
	return w
}

// context is the kernel's record of an interrupted frame.
func context(sp, pc uint64) []uint64 { return append(make([]uint64, 20), sp, pc) }

func TestWalk(t *testing.T) {
	for name, c := range map[string]struct {
		walk *Walk
		end  End
		want []uint64
	}{
		"by CFI":              {walk(plain, 0, 0, plain, 0, root), Complete, []uint64{plain, plain, root}},
		"by frame pointer":    {walk(ruleless, stackAt+8, 0, stackAt+24, ruleless, 0, root), Complete, []uint64{ruleless, ruleless, root}},
		"through a signal":    {walk(signal, 0, append(context(stackAt+176, plain), 0, root)...), Complete, []uint64{signal, plain, root}},
		"without rbp":         {walk(plain, 0, 0, pointered, 0, root, 0), LacksRegister, []uint64{plain, pointered}},
		"off the copy":        {walk(plain, 0, 0, plain), LacksMemory, []uint64{plain, plain}},
		"smashed":             {walk(plain, 0, 0, 0x4141414141), LacksCode, []uint64{plain}},
		"smashed with zeros":  {walk(plain, 0, 0, 0), LacksCode, []uint64{plain}},
		"in a circle":         {walk(pointered, stackAt, stackAt, pointered), LacksRules, []uint64{pointered, pointered}},
		"rbp is garbage":      {walk(ruleless, 77, 0), LacksRules, []uint64{ruleless}},
		"rbp is the caller's": {walk(ruleless, stackAt+16, 0, pointered, 0, root), LacksRules, []uint64{ruleless}},
		"by its epilogue":     {walk(inferred, 0, plain, 0, plain, 0, root), Complete, []uint64{inferred, plain, root}},
		"epilogue is amiss":   {walk(inferred, 77, 0, 0, plain+1), LacksRules, []uint64{inferred}},
		"called by the root":  {walk(ruleless, 77, 0, plain+1, root), Complete, []uint64{ruleless, root}},
		"called further down": {walk(ruleless, 77, 0, plain, 0, root), LacksRules, []uint64{ruleless}},
		"perhaps frameless":   {walk(ruleless, stackAt+8, ruleless, 0, root), LacksRules, []uint64{ruleless}},
		"return probes": {
			walkProbed([]ProbedReturn{{stackAt + 8, plain}, {stackAt + 24, root}}, plain, 0, 0, trampoline, 0, trampoline), Complete, []uint64{plain, plain, root},
		},
		"a probe left by longjmp":   {walkProbed([]ProbedReturn{{stackAt + 8, plain}}, plain, 0, 0, root), Complete, []uint64{plain, root}},
		"generated code":            {walk(plain, stackAt+24, 0, generated, plain, 0, root), Complete, []uint64{plain, generated, root}},
		"generated without a frame": {walk(plain, stackAt+24, 0, frameless, generated, 0, root), LacksRules, []uint64{plain, frameless}},
		"an unknown probe":          {walk(plain, stackAt+16, 0, trampoline, 0, root), LacksRules, []uint64{plain}},
		"in the trampoline":         {walkProbed([]ProbedReturn{{stackAt - 8, plain}}, trampoline, 0, 0, root), Complete, []uint64{trampoline, plain, root}},
		"in an unknown trampoline":  {walk(trampoline, stackAt, 0, root), LacksRules, []uint64{trampoline}},
		"not after a call":          {walk(ruleless, stackAt, 0, plain+1), LacksRules, []uint64{ruleless}},
	} {
		var got []uint64
		for _, frame := range c.walk.Frames {
			got = append(got, frame.Address)
		}
		if c.walk.End != c.end || !slices.Equal(got, c.want) {
			t.Errorf("%s: %x, end %d", name, got, c.walk.End)
		}
	}
}

func TestInterruptedFrameIsNotMovedBack(t *testing.T) {
	const firstInstruction = plain &^ 0xff
	if w := walk(signal, 0, append(context(stackAt+176, firstInstruction), 0, root)...); len(w.Frames) != 3 || w.Frames[1].Within() != firstInstruction {
		t.Errorf("%+v", w.Frames)
	}
}

func TestAThreadAmidSigreturnGetsNoCallersFromStaleWords(t *testing.T) {
	// These words look like a signal frame, in which every preserved register is 0.
	data, _ := binary.Append(nil, binary.LittleEndian, append(context(stackAt+176, plain), 0, root))
	for _, c := range []struct {
		preserved uint64
		end       End
		frames    int
	}{{0, Complete, 3}, {77, LacksRules, 1}} {
		var registers arch.Registers
		registers.Set(arch.Host.SP, stackAt)
		registers.Set(arch.PC, signal)
		registers.Set(arch.Host.Preserved[0], c.preserved)
		var w Walk
		if w.Run(registers, Memory{{stackAt, data}}, program{}); w.End != c.end || len(w.Frames) != c.frames {
			t.Errorf("with %d in a preserved register: end %d after %+v", c.preserved, w.End, w.Frames)
		}
	}
}

func TestSignalFramesInACircleEnd(t *testing.T) {
	if w := walk(signal, 0, context(stackAt, signal)...); w.End != LacksRules || len(w.Frames) > 2*maxStacks {
		t.Errorf("end %d after %d frames", w.End, len(w.Frames))
	}
}

// corrupt walks a stack of plausible words, and checks that the walk is short and stays in code.
func corrupt(t *testing.T, choices []byte) {
	words := make([]uint64, len(choices)+2)
	for i, c := range choices {
		words[i] = stackAt + 8*uint64(c)
		if c >= 200 {
			words[i] = root + uint64(c%7)<<8
		}
	}
	w := walk(words[0], words[1], words[2:]...)
	if len(w.Frames) > (maxStacks+1)*len(words) || slices.ContainsFunc(w.Frames, func(f Frame) bool { return (program{}).Place(f.PC) == nil }) {
		t.Fatalf("%x gave %+v", words, w.Frames)
	}
}

func TestCorruptStacks(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for range 20000 {
		choices := make([]byte, r.IntN(60))
		for i := range choices {
			choices[i] = byte(200*r.IntN(2) + r.IntN(56))
		}
		corrupt(t, choices)
	}
}

func FuzzWalk(f *testing.F) {
	f.Add([]byte{204, 1, 0, 205, 3, 206, 4, 203})
	f.Fuzz(corrupt)
}

func TestRowWithoutReturnAddressEnds(t *testing.T) {
	w := walk(plain, 0, 0)
	if _, ok := w.caller(PC{Address: plain}, &Place{Row: &cfi.Row{CFA: entryRow.CFA}}); ok {
		t.Error("the frame is its own caller")
	}
}
