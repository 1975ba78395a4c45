package unwind

import "encoding/binary"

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
