package unwind

import "pmprof/driver/internal/arch"

// callBefore says whether the instruction that ends at an address is a call, and for a direct
// call returns its target.
func callBefore(code Code, address uint64) (target uint64, called bool) {
	before := make([]byte, arch.Host.CallSize)
	if !code.Bytes(address-uint64(len(before)), before) {
		return 0, false
	}
	distance, direct, indirect := arch.Host.CallBefore(before)
	if target := address + uint64(distance); direct && code.Bytes(target, before[:1]) {
		return target, true
	}
	return 0, indirect
}
