package framerules

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"

	"pmprof/driver/internal/arch"
)

// This file searches a module's code for calls. A walk needs that to find the caller that a return probe hides.

// CallsIn returns the return addresses of what may be calls, in the function that starts at an address.
func (c *Code) CallsIn(function uint64) (calls []uint64) {
	const maxFunction = 1 << 20
	var size uint64
	for _, table := range c.tables() {
		if start, found := table.Function(function); found && start == function {
			size = min(table.Size(function), maxFunction)
		}
	}
	callSize := uint64(arch.Host.CallSize)
	code := make([]byte, callSize+size)
	if !c.file.IsNative() || !c.file.Read(function-callSize, code) {
		return nil
	}
	for offset := uint64(1); offset <= size; offset++ {
		if _, direct, indirect := arch.Host.CallBefore(code[offset:][:callSize]); direct || indirect {
			calls = append(calls, function+offset)
		}
	}
	return calls
}

// CallsOf returns the return addresses of the direct calls of an x86-64 function. It returns none if anything else in
// the file may refer to the function: a jump, a pointer, or an exported symbol.
func (c *Code) CallsOf(function uint64) (calls []uint64) {
	const directCall, shortJump = 0xe8, 0xeb
	if !c.file.IsAMD64() {
		return nil
	}
	pointer := binary.LittleEndian.AppendUint32(nil, uint32(function))
	for _, load := range c.file.Loads {
		data, err := io.ReadAll(load.Open())
		if err != nil || bytes.Contains(data, pointer) {
			return nil
		}
		for at := 1; at+4 <= len(data) && load.Flags&elf.PF_X != 0; at++ {
			address := load.Vaddr + uint64(at)
			far := address + 4 + uint64(int32(binary.LittleEndian.Uint32(data[at:])))
			near := address + 1 + uint64(int8(data[at]))
			switch {
			case far == function && data[at-1] == directCall:
				calls = append(calls, address+4)
			case far == function, near == function && data[at-1] == shortJump:
				return nil
			}
		}
	}
	return calls
}
