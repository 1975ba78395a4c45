package module

import (
	"bytes"
	"slices"

	"pmprof/driver/internal/epilogue"
	"pmprof/driver/internal/unwind"
	"pmprof/stacks"
)

// Site is a place in code at which a frame was seen. All processes that map a module share its
// sites, so a *Site is the key under which a name is looked up once.
type Site struct {
	unwind.Place
	// Module is nil for code that no ELF file backs; then Frame is all there is to know.
	Module *Module
	// Address is the module's address to look the name up at.
	Address uint64
	// Frame holds what is known without gdb.
	Frame stacks.Frame
}

// Code that is known by the instructions at a frame's address.
var (
	// signalReturn is "mov $15, %rax; syscall".
	signalReturn = []byte{0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05}
	// contextStart is glibc's root of a makecontext coroutine: "mov %rbx, %rsp; mov (%rsp), %rdi".
	contextStart = []byte{0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24}
	// threadExit follows the call of a thread's function in musl's clone, which has no CFI.
	threadExit   = []byte{0x89, 0xc7, 0x31, 0xc0, 0xb0, 0x3c, 0x0f, 0x05}
	branchTarget = []byte{0xf3, 0x0f, 0x1e, 0xfa}
)

// Inspect returns a new site for one of the module's addresses. Any goroutine may call it. It reads
// the file, and at first all its CFI, so it can be slow.
func (m *Module) Inspect(pc unwind.PC) *Site {
	s := &Site{Module: m, Address: pc.Within(), Frame: stacks.Frame{Module: m.Path, BuildID: m.BuildID}}
	var code [16]byte
	if m.IsAMD64() {
		m.Read(pc.Address, code[:])
		const moveSize = 7 // a thread can also be between the trampoline's two instructions
		if before := make([]byte, len(signalReturn)); !pc.Return && m.Read(pc.Address-moveSize, before) && bytes.Equal(before, signalReturn) {
			copy(code[:], before)
		}
	}
	switch start := bytes.TrimPrefix(code[:], branchTarget); {
	case bytes.HasPrefix(start, signalReturn):
		s.Row, s.Frame.Name = unwind.SignalRow, stacks.SignalHandler
		return s
	case bytes.HasPrefix(start, contextStart):
		s.Root, s.Address, s.Frame.Offset = true, pc.Address, pc.Address
		return s
	case bytes.HasPrefix(start, threadExit):
		s.Root, s.Frame.Offset = true, s.Address
		return s
	}
	s.Frame.Offset = s.Address
	for _, table := range m.tables() {
		if s.Row = table.Row(s.Address); s.Row != nil {
			s.Frame.Offset, _ = table.Function(s.Address)
			s.Root = s.Row.Root()
			break
		}
	}
	if s.Row != nil && s.Row.Signal {
		s.Frame.Name, s.Frame.Offset = stacks.SignalHandler, 0
		return s
	}
	switch {
	case m.isGo():
		s.Root = s.Root || slices.ContainsFunc(m.goRoots(), func(root span) bool { return s.Address-root.start < root.size })
	case s.Row == nil:
		s.Root = pc.Return && m.elf.Entry != 0 && s.Address-m.elf.Entry < entrySize
	}
	if s.Row == nil && !s.Root && m.IsAMD64() && !m.isGo() { // Go keeps frame pointers, and not C's conventions
		s.Inferred = epilogue.Row(m.Read, pc.Address, pc.Return)
	}
	return s
}

// entrySize is how far past a program's entry point its one call lies, at most.
const entrySize = 64

// Misnames says whether a symbol that gdb gives a site is merely the last one before it. gdb takes a
// symbol without a size, as hand-written code has, to reach to the next; in a stripped module, other
// functions lie between.
func (s *Site) Misnames(symbol string) bool {
	if s.Module == nil {
		return false
	}
	address, sizeless := s.Module.sizeless()[symbol]
	return sizeless && address != s.Frame.Offset
}

func (m *Module) readSizeless() map[string]uint64 {
	sizeless := map[string]uint64{}
	if !m.HasSection(".symtab") {
		symbols, _ := m.elf.DynamicSymbols()
		for _, symbol := range symbols {
			if symbol.Size == 0 && symbol.Value != 0 {
				sizeless[symbol.Name] = symbol.Value
			}
		}
	}
	return sizeless
}

func (m *Module) isGo() bool { return m.elf.Section(".go.buildinfo") != nil }
