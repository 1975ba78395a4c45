package unwind

import (
	"bytes"
	"encoding/binary"

	"pmprof/driver/internal/cfi"
)

// The rows of a function that keeps a frame pointer: before its push of rbp, after it, and once
// rbp is set.
var (
	entryRow  = pointerRow(RSP, 8, returnRule)
	pushedRow = pointerRow(RSP, 16, pointerRule, returnRule)
	bodyRow   = pointerRow(RBP, 16, pointerRule, returnRule)

	returnRule  = cfi.Rule{Kind: cfi.AtOffset, Column: RIP, Offset: -8}
	pointerRule = cfi.Rule{Kind: cfi.AtOffset, Column: RBP, Offset: -16}
)

func pointerRow(base uint8, offset int64, rules ...cfi.Rule) *cfi.Row {
	return &cfi.Row{CFA: cfi.Rule{Kind: cfi.InRegister, Register: base, Offset: offset}, Rules: rules}
}

const (
	// maxFrameSize is the distance from rsp beyond which rbp is taken for no frame pointer.
	maxFrameSize = 1 << 20
	// maxFramelessSize is how long a function without a frame is taken to be.
	maxFramelessSize = 4096
)

// guessRow returns the row for code without CFI, if what it leads to bears it out: the return
// address must follow a call, and not a call of some function that has CFI. Else rbp is a
// leftover from further up, and following it would skip frames.
func (w *Walk) guessRow(pc PC, generated bool) *cfi.Row {
	w.End = LacksRules
	row := bodyRow
	if !pc.Return {
		row = w.interruptedRow(pc.Address)
	}
	base, ok := w.Register(row.CFA.Register)
	if !ok || base-w.registers.SP() > maxFrameSize {
		return nil
	}
	if row == bodyRow && !generated && w.ownedElsewhere(base) {
		return nil
	}
	returnAddress, ok := w.Word(base + uint64(row.CFA.Offset) - 8)
	if !ok {
		return nil
	}
	caller := w.code.Place(PC{returnAddress, true})
	switch target, called := callBefore(w.code, returnAddress); {
	case caller == nil:
		w.End, w.Missing = LacksCode, returnAddress
	case caller.Root || caller.Row != nil && caller.Row.Signal: // entered without a call
		return row
	case called && (target == 0 || !w.hasCFI(target)):
		return row
	}
	return nil
}

// ownedElsewhere says that rbp may have been set by a function further up, and left alone since: then
// a return address into that function lies below where rbp points. Compiled code without CFI, such as
// musl, often keeps no frame pointer; JITs do.
func (w *Walk) ownedElsewhere(bp uint64) bool {
	for address := w.registers.SP(); address < bp; address += 8 {
		word, _ := w.memory.Word(address)
		if place := w.code.Place(PC{word, true}); place != nil && place.Row != nil && (place.Row.CFA.Register == RBP || place.Row.CFA.Kind == cfi.IsExpression) {
			if _, called := callBefore(w.code, word); called {
				return true
			}
		}
	}
	return false
}

func (w *Walk) hasCFI(address uint64) bool {
	place := w.code.Place(PC{Address: address})
	return place != nil && place.Row != nil
}

// interruptedRow tells whether code that was stopped at any instruction has its frame set up.
func (w *Walk) interruptedRow(pc uint64) *cfi.Row {
	const pushRBP, ret, retAndPop = 0x55, 0xc3, 0xc2
	var code [4]byte // from the byte before pc
	if w.code.Bytes(pc-1, code[:]) {
		switch {
		case code[1] == pushRBP || code[1] == ret || code[1] == retAndPop:
			return entryRow
		case bytes.Equal(code[:], []byte{pushRBP, 0x48, 0x89, 0xe5}), bytes.Equal(code[:], []byte{pushRBP, 0x48, 0x8b, 0xec}):
			return pushedRow
		}
	}
	if top, ok := w.memory.Word(w.registers.SP()); ok {
		if target, called := callBefore(w.code, top); called && target != 0 && pc-target < maxFramelessSize {
			return entryRow
		}
	}
	return bodyRow
}

// callBefore says whether the instruction that ends at an address is a call, and for a direct
// call returns its target.
func callBefore(code Code, address uint64) (target uint64, called bool) {
	var before [7]byte
	if !code.Bytes(address-uint64(len(before)), before[:]) {
		return 0, false
	}
	if before[2] == 0xe8 {
		target = address + uint64(int32(binary.LittleEndian.Uint32(before[3:])))
		if code.Bytes(target, make([]byte, 1)) {
			return target, true
		}
	}
	for start := range len(before) - 1 {
		if indirectCallLength(before[start:]) == len(before)-start {
			return 0, true
		}
	}
	return 0, false
}

// indirectCallLength returns the length of the instruction FF /2 that code starts with, or 0.
func indirectCallLength(code []byte) int {
	mode, register, operand := code[1]>>6, code[1]>>3&7, code[1]&7
	if code[0] != 0xff || register != 2 {
		return 0
	}
	length := 2 + [4]int{0, 1, 4, 0}[mode]
	if mode != 3 && operand == 4 { // a scale-index-base byte follows, and holds the base
		if length++; len(code) > 2 {
			operand = code[2] & 7
		}
	}
	if mode == 0 && operand == 5 {
		length += 4
	}
	return length
}
