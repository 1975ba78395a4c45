package code

// This file finds the addresses at which the kernel's uprobes can go.

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/arch/arm64/arm64asm"
	"golang.org/x/arch/x86/x86asm"
)

// USDT is one place of a probe that the program's authors have put in.
type USDT struct {
	Address uint64
	// Semaphore is the address of a counter that must be raised for the program to reach the probe, or 0.
	Semaphore uint64
}

// USDTs returns the places of a probe, which is named PROVIDER:NAME or NAME.
func (f *File) USDTs(probe string) (found []USDT) {
	section := f.ELF().Section(".note.stapsdt")
	if section == nil || !f.IsNative() {
		return nil
	}
	notes, _ := section.Data() // A part of it still serves.
	// A note has its sizes, its type and the owner "stapsdt". Its description follows: three addresses, and
	// then the provider, the name and the arguments as C strings.
	type header struct {
		OwnerSize, Size, Type    uint32
		Owner                    [8]byte
		Address, Base, Semaphore uint64
	}
	const descriptionStart = 20
	for {
		var h header
		stringsStart, err := binary.Decode(notes, f.ELF().ByteOrder, &h)
		end := descriptionStart + int(h.Size)
		if err != nil || end < stringsStart || end > len(notes) {
			return found
		}
		provider, rest, _ := strings.Cut(string(notes[stringsStart:end]), "\x00")
		name, _, _ := strings.Cut(rest, "\x00")
		if probe == name || probe == provider+":"+name {
			found = append(found, USDT{h.Address, h.Semaphore})
		}
		notes = notes[min((end+3)&^3, len(notes)):]
	}
}

// x86At decodes one instruction, and says whether a uprobe can be put on it.
//
// The kernel refuses an instruction with a lock prefix or with one for an unused segment. It takes one with an AVX
// prefix, but overlooks that prefix when it looks for jumps to emulate. So it would take vpbroadcastb, with which
// memset can begin, for a jp, and never run it.
func (f *File) x86At(address uint64) (inst x86asm.Inst, probeable bool) {
	const lock, cs, ds, es, ss, vex3, vex2, evex = 0xf0, 0x2e, 0x3e, 0x26, 0x36, 0xc4, 0xc5, 0x62
	code := make([]byte, 15) // That is the longest instruction.
	f.Read(address, code)    // The last instructions of a segment fill only a part of it.
	inst, _ = x86asm.Decode(code, 64)
	afterOperandSize := bytes.TrimLeft(code, "\x66")
	return inst, len(afterOperandSize) > 0 && !slices.Contains([]byte{lock, cs, ds, es, ss, vex3, vex2, evex}, afterOperandSize[0])
}

// Uprobe is where the uprobe for an address goes.
type Uprobe struct {
	Address uint64
	// If it lies behind some instructions, these say what those may have changed.
	ChangedRegisters, ChangedMemory bool
}

// UprobeFor moves a uprobe behind the instructions that cannot have one. That is not safe if they branch, or
// if the function jumps there.
func (f *File) UprobeFor(address uint64) (u Uprobe, safe bool) {
	exchanges := []x86asm.Op{x86asm.XADD, x86asm.XCHG, x86asm.CMPXCHG, x86asm.CMPXCHG8B, x86asm.CMPXCHG16B}
	for u.Address = address; f.IsAMD64(); {
		inst, probeable := f.x86At(u.Address)
		if probeable {
			break
		}
		u.Address += uint64(inst.Len)
		_, relative := inst.Args[0].(x86asm.Rel)
		if relative || slices.Contains([]x86asm.Op{0, x86asm.JMP, x86asm.CALL, x86asm.RET}, inst.Op) || f.IsLoopHead(u.Address) {
			return u, false
		}
		register, toRegister := inst.Args[0].(x86asm.Reg)
		_, toMemory := inst.Args[0].(x86asm.Mem)
		u.ChangedRegisters = u.ChangedRegisters || toRegister && register <= x86asm.R15 || slices.Contains(exchanges, inst.Op)
		u.ChangedMemory = u.ChangedMemory || toMemory && inst.Op != x86asm.NOP
	}
	return u, true
}

// KeepsFloatResult says whether the instruction at a return address surely leaves a floating-point result in
// its register. A thread runs that one instruction before a uprobe can hold it.
func (f *File) KeepsFloatResult(address uint64) bool {
	if f.IsAMD64() {
		inst, probeable := f.x86At(address)
		return inst.Op != 0 && probeable && inst.Args[0] != x86asm.X0
	}
	code := make([]byte, 4)
	f.Read(address, code)
	inst, err := arm64asm.Decode(code)
	if err != nil || strings.HasPrefix(inst.Op.String(), "ST") {
		return err == nil
	}
	written := inst.Args[:1]
	if strings.HasPrefix(inst.Op.String(), "LD") { // It may load a pair.
		written = inst.Args[:2]
	}
	return !slices.ContainsFunc(written, func(a arm64asm.Arg) bool { return a != nil && firstVector.MatchString(a.String()) })
}

// firstVector matches arm64's names for its first floating-point register, and any list of registers.
var firstVector = regexp.MustCompile(`^[BHSDQV]0\b|^\{`)
