package module

import (
	"debug/elf"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
	"pmprof/driver/internal/epilogue"
	"pmprof/driver/internal/epilogue/arm64"
	"pmprof/driver/internal/unwind"
)

// inferRow returns what the instructions of code without CFI say of its frame, or nil.
func (m *Module) inferRow(pc unwind.PC) *cfi.Row {
	switch {
	case !m.IsNative():
		return nil
	case m.elf.Machine == elf.EM_AARCH64:
		return arm64.Row(m.Read, pc.Address, pc.Return)
	case m.isGo(): // On x86-64, Go keeps frame pointers, and not C's conventions.
		return nil
	default:
		return epilogue.Row(m.Read, pc.Address, pc.Return)
	}
}

// returnsIntoRoot says whether a return address is the very start of a function that has no caller, with no
// call before it. glibc's makecontext sets up a coroutine so.
func (m *Module) returnsIntoRoot(pc unwind.PC) bool {
	if !pc.Return || !m.IsNative() {
		return false
	}
	for _, table := range m.tables() {
		if start, found := table.Function(pc.Address); !found || start != pc.Address {
			continue
		}
		before := make([]byte, arch.Host.CallSize)
		m.Read(pc.Address-uint64(len(before)), before)
		_, direct, indirect := arch.Host.CallBefore(before)
		row := table.Row(pc.Address + uint64(len(arch.Host.BranchTarget)))
		return !direct && !indirect && row != nil && row.Root()
	}
	return false
}
