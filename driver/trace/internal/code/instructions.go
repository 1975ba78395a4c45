package code

import (
	"debug/elf"
	"iter"
	"slices"

	"golang.org/x/arch/arm64/arm64asm"
	"golang.org/x/arch/x86/x86asm"

	"pmprof/driver/internal/symtab"
)

// maxFunctionSize bounds the code that is read of one function.
const maxFunctionSize = 4 << 20

// bytesOf returns the code of a function, or nil.
func (f *File) bytesOf(function symtab.Symbol) []byte {
	code := make([]byte, min(function.Size, maxFunctionSize))
	if !f.Read(function.Start, code) {
		return nil
	}
	return code
}

// x86Instructions yields the instructions of a function, each with its address. It skips bytes that x86asm
// cannot decode, such as the first of an endbr64, and soon falls into step again.
func (f *File) x86Instructions(function symtab.Symbol) iter.Seq2[uint64, x86asm.Inst] {
	code := f.bytesOf(function)
	mode := map[elf.Class]int{elf.ELFCLASS32: 32, elf.ELFCLASS64: 64}[f.ELF().Class]
	return func(yield func(uint64, x86asm.Inst) bool) {
		for at := 0; at < len(code); {
			inst, err := x86asm.Decode(code[at:], mode)
			if err == nil && !yield(function.Start+uint64(at), inst) {
				return
			}
			at += max(inst.Len, 1)
		}
	}
}

// jump is a direct jump.
type jump struct{ from, to uint64 }

// jumpsAround returns the jumps of the function that holds an address.
func (f *File) jumpsAround(address uint64) []jump {
	jumps, known := f.jumps[address]
	if known {
		return jumps
	}
	switch aliases := f.Functions.At(address); {
	case len(aliases) == 0:
	case f.ELF().Machine == elf.EM_X86_64, f.ELF().Machine == elf.EM_386:
		jumps = f.x86Jumps(aliases[0])
	case f.ELF().Machine == elf.EM_AARCH64:
		jumps = f.arm64Jumps(aliases[0])
	}
	f.jumps[address] = jumps
	return jumps
}

func (f *File) x86Jumps(function symtab.Symbol) (jumps []jump) {
	for address, inst := range f.x86Instructions(function) {
		if distance, direct := inst.Args[0].(x86asm.Rel); direct && inst.Op != x86asm.CALL {
			jumps = append(jumps, jump{address, address + uint64(inst.Len) + uint64(distance)})
		}
	}
	return jumps
}

func (f *File) arm64Jumps(function symtab.Symbol) (jumps []jump) {
	const size = 4
	branches := []arm64asm.Op{arm64asm.B, arm64asm.CBZ, arm64asm.CBNZ, arm64asm.TBZ, arm64asm.TBNZ}
	address := function.Start
	for word := range slices.Chunk(f.bytesOf(function), size) {
		inst, _ := arm64asm.Decode(word) // What it cannot decode has no arguments.
		for _, argument := range inst.Args {
			if distance, direct := argument.(arm64asm.PCRel); direct && slices.Contains(branches, inst.Op) {
				jumps = append(jumps, jump{address, address + uint64(distance)})
			}
		}
		address += size
	}
	return jumps
}

// IsLoopHead says whether a function jumps to an address of its own, as to its start if it begins with a loop.
func (f *File) IsLoopHead(address uint64) bool {
	return slices.ContainsFunc(f.jumpsAround(address), func(j jump) bool { return j.to == address })
}
