package framerules

import (
	"bytes"
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/unwind"
)

// This file recognises the pieces of code at which stacks begin or signals return, which often have no CFI.

// startsWith says whether the code at an address is one of the pieces in arch.Host.
func (c *Code) startsWith(address uint64, signature []byte) bool {
	var code [16]byte
	c.file.Read(address, code[:])
	return c.file.IsNative() && len(signature) > 0 && bytes.HasPrefix(bytes.TrimPrefix(code[:], arch.Host.BranchTarget), signature)
}

// inSignalTrampoline says whether a frame is in the code that a signal handler returns to. A leaf can be
// before either of its two instructions, or after them while the kernel carries out the system call.
func (c *Code) inSignalTrampoline(pc unwind.PC) bool {
	trampoline := arch.Host.SignalReturn
	switch {
	case c.startsWith(pc.Address, trampoline):
		return true
	case pc.Return:
		return false
	case c.startsWith(pc.Address-uint64(len(trampoline)), trampoline):
		return !c.startsFunction(pc.Address)
	}
	return c.startsWith(pc.Address-arch.Host.SignalReturnCall, trampoline)
}

func (c *Code) startsFunction(address uint64) bool {
	if l := c.byCFI(unwind.PC{Address: address}); l.Row != nil {
		return l.Function == address
	}
	name, offset := c.symbols.Symbol(address)
	return name != "" && offset == 0
}

// returnsToCoroutineRoot says whether an address is the one that glibc's makecontext makes a coroutine return to.
// Where that code is too common to be known by itself, it must also start a function and follow no call.
func (c *Code) returnsToCoroutineRoot(pc unwind.PC) bool {
	signature := arch.Host.CoroutineEntry
	if !pc.Return || !c.file.IsNative() || len(signature) == 0 {
		return c.startsWith(pc.Address, arch.Host.CoroutineRoot)
	}
	before := make([]byte, arch.Host.CallSize)
	code := make([]byte, len(arch.Host.BranchTarget)+len(signature))
	if !c.file.Read(pc.Address-uint64(len(before)), before) || !c.file.Read(pc.Address, code) {
		return false
	}
	_, direct, indirect := arch.Host.CallBefore(before)
	return !direct && !indirect && bytes.Contains(code, signature) && c.startsFunction(pc.Address)
}

func (c *Code) returnsToFiberRoot(pc unwind.PC) bool {
	return pc.Return && c.startsWith(pc.Address-arch.Host.FiberRootReturn, arch.Host.FiberRoot)
}

func (c *Code) followsClone(pc unwind.PC) bool {
	return !pc.Return && slices.ContainsFunc(arch.Host.AfterCloneCall, func(offset uint64) bool {
		return c.startsWith(pc.Address-offset, arch.Host.CloneCall)
	})
}

// returnsToEntryPoint says whether a frame has made the one call that follows a program's entry point.
func (c *Code) returnsToEntryPoint(pc unwind.PC) bool {
	const maxDistance = 64
	entry := c.file.ELF().Entry
	return pc.Return && entry != 0 && pc.Within()-entry < maxDistance
}
