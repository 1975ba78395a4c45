// Package framerules says how to get from a frame at some address of a module to its caller. It goes by the call
// frame information (CFI), by Go's table of functions, by well-known pieces of code, or by the instructions themselves.
package framerules

import (
	"debug/elf"
	"sync"
	"sync/atomic"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/gotable"
	"pmprof/driver/internal/symtab"
	"pmprof/driver/internal/unwind"
)

// Code is the code of one module. It reads its tables at their first use. Any goroutine may use it.
type Code struct {
	// GoTable returns nil for a module without Go code.
	GoTable func() *gotable.Table

	file       *elffile.File
	tables     func() []*cfi.Table
	tablesRead atomic.Bool
	goLayout   func() goLayout
	symbols    *symtab.Index
}

// New returns the code of a module's file.
func New(file *elffile.File, symbols *symtab.Index) *Code {
	c := &Code{file: file, symbols: symbols}
	c.GoTable = sync.OnceValue(func() *gotable.Table { return gotable.Read(file.ELF()) })
	c.goLayout = sync.OnceValue(c.readGoLayout)
	c.tables = sync.OnceValue(func() []*cfi.Table {
		defer c.tablesRead.Store(true)
		return file.ReadCFI()
	})
	return c
}

// Location is what the code says of a frame.
type Location struct {
	unwind.Place
	// Address is where to look up the frame's name.
	Address uint64
	// Function is where the function starts. If that is not known, it equals Address.
	Function uint64
}

// Inspect returns the location of a frame. It reads the file, and at first all its CFI, so it can be slow.
func (c *Code) Inspect(pc unwind.PC) Location {
	switch {
	case c.inSignalTrampoline(pc):
		return Location{Place: unwind.Place{Row: unwind.SignalRow}, Address: pc.Within()}
	case c.returnsToCoroutineRoot(pc): // No call precedes this address, so the byte before it is another function's.
		return Location{unwind.Place{Root: true}, pc.Address, pc.Address}
	case c.startsWith(pc.Address, arch.Host.ThreadExit):
		return Location{unwind.Place{Root: true}, pc.Within(), pc.Within()}
	}
	l := c.byCFI(pc)
	if l.Row != nil && l.Row.Signal {
		return l
	}
	l.Root = l.Root || c.returnsToFiberRoot(pc)
	l.Cloning = l.Row == nil && c.followsClone(pc)
	if c.isGo() {
		c.inspectGo(&l, pc)
	} else if l.Row == nil && c.returnsToEntryPoint(pc) {
		l.Root = true
	}
	keepsFramePointers := c.isGo() && c.file.IsAMD64() // Such code does not keep C's conventions either.
	if l.Row == nil && !l.Root && c.file.IsNative() && !keepsFramePointers {
		l.Inferred = unwind.InferRow(c.file.Read, pc)
	}
	return l
}

// Peek is Inspect by the CFI alone, and reads no file. It finds no row until Inspect has read the CFI.
func (c *Code) Peek(pc unwind.PC) Location {
	if !c.tablesRead.Load() {
		return Location{}
	}
	return c.byCFI(pc)
}

func (c *Code) byCFI(pc unwind.PC) Location {
	l := Location{Address: pc.Within(), Function: pc.Within()}
	for _, table := range c.tables() {
		if l.Row = table.Row(l.Address); l.Row != nil {
			l.Function, _ = table.Function(l.Address)
			l.IntoFunction = pc.Address - l.Function
			l.Root = l.Row.Root()
			break
		}
	}
	return l
}

// HasCFI says whether a fair part of the module's code has call frame information. Even one that was
// built without has some, from the start-up code and libgcc.
func (c *Code) HasCFI() bool {
	if c.GoTable() != nil && c.file.IsAMD64() { // Go's own table stands in for it.
		return true
	}
	var covered, code uint64
	for _, table := range c.tables() {
		covered += table.Covered()
	}
	for _, section := range c.file.ELF().Sections {
		if section.Flags&elf.SHF_EXECINSTR != 0 {
			code += section.Size
		}
	}
	const small = 512 // the size of start-up code
	return covered+small >= code/4
}
