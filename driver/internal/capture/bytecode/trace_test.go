package bytecode

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
)

// describe writes each hop as OFFSET/SIZE, and after a > the place of the next pointer if that is not 0.
func describe(chains []Chain) string {
	var lines []string
	for _, chain := range chains {
		line := map[readplan.Origin]string{readplan.Absolute: "at", readplan.Register: "register", readplan.ThreadPointer: "thread"}[chain.Start.Origin]
		if chain.Start.Pointer != 0 {
			line = fmt.Sprint("pointer ", chain.Start.Pointer)
		}
		for _, hop := range chain.Hops {
			line += strings.TrimSuffix(fmt.Sprintf(" %d/%d>%d", hop.Offset, hop.Size, hop.Next), ">0")
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, ", ")
}

func wordsAt(address uint64, words ...uint64) unwind.Region {
	data, _ := binary.Append(nil, binary.LittleEndian, words)
	return unwind.Region{Address: address, Data: data}
}

func pointerAt(code Code, offset int64) Code { return code.Plus(offset).Then(OpLoad, 8) }

func TestChainsWithoutAFrame(t *testing.T) {
	global := pointerAt(Constant(5000), 0)
	for want, code := range map[string]Code{
		"at 5000/8 16/8 0/100":                 pointerAt(global, 16),
		"thread -104/8 104/8 0/100":            pointerAt(pointerAt(ThreadPointer(), -104), 104),
		"register 8/8 0/100":                   pointerAt(Code{{OpRegister, 3}, {OpExtendZero, 64}}, 8),
		"at 5000/8 0/48>40 0/100":              global.Then(OpLoad, 4).Choose(pointerAt(global, 40), Constant(0)),
		"at 5000/8 8/100, at 5000/8 900/100":   global.Choose(global.Plus(8), global.Plus(900)),
		"at 5000/8 8/100":                      Constant(1).Choose(global.Plus(8), global.Plus(900)),
		"at 5000/16 0/100, at 5000/16>8 0/100": global.Choose(global, pointerAt(Constant(5000), 8)),
		"at 5000/8":                            Constant(9000).Apply(Add, global.Apply(Multiply, Constant(8))),
	} {
		var tracer Tracer
		tracer.Trace(code, 100)
		if got := describe(tracer.Chains()); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestChainsInAFrame(t *testing.T) {
	const stack, heap = 70_000_000, 30_000_000
	f := &Frame{Memory: unwind.Memory{wordsAt(stack, heap, stack+16, 3), wordsAt(5000, ^uint64(63))}}
	f.Registers.Set(0, stack)
	f.Registers.Set(1, heap+64)
	sp, argument := Code{{OpRegister, 0}}, Code{{OpRegister, 1}}
	for want, code := range map[string]Code{
		"pointer 30000064 8/8 0/100":  pointerAt(argument, 8),
		"pointer 30000000 24/8 0/100": pointerAt(pointerAt(sp, 0), 24),
		"":                            pointerAt(sp, 8),
		"pointer 30000064 24/100":     pointerAt(sp, 16).Apply(Multiply, Constant(8)).Apply(Add, argument),
		"at 5000/8, thread -56/100":   ThreadPointer().Plus(8).Apply(Add, pointerAt(Constant(5000), 0)),
	} {
		tracer := Tracer{Frame: f, Stack: f.Memory.(unwind.Memory)[0]}
		tracer.Trace(code, 100)
		if got := describe(tracer.Chains()); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
