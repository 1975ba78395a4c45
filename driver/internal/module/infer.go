package module

import (
	"bytes"
	"debug/elf"
	"slices"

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

// returnsIntoCoroutineEntry says whether a return address is the one that glibc's makecontext sets up, where
// that code is too common to be known by itself. It must also start a function, and follow no call.
func (m *Module) returnsIntoCoroutineEntry(pc unwind.PC) bool {
	signature := arch.Host.CoroutineEntry
	if !pc.Return || !m.IsNative() || len(signature) == 0 {
		return false
	}
	startsThere := func(table *cfi.Table) bool {
		start, found := table.Function(pc.Address)
		return found && start == pc.Address
	}
	before := make([]byte, arch.Host.CallSize)
	code := make([]byte, len(arch.Host.BranchTarget)+len(signature))
	if !slices.ContainsFunc(m.tables(), startsThere) || !m.Read(pc.Address-uint64(len(before)), before) || !m.Read(pc.Address, code) {
		return false
	}
	_, direct, indirect := arch.Host.CallBefore(before)
	return !direct && !indirect && bytes.Contains(code, signature)
}
