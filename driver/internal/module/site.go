package module

import (
	"bytes"
	"sync/atomic"

	"pmprof/driver/internal/arch"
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
	// DeadEnds counts the times in a row that gdb, too, could not get past this site.
	DeadEnds atomic.Int32
	// Named holds the site's frames, innermost first, once they are known. It is the namer's, and lies here
	// so that it goes when the module does.
	Named []*stacks.Frame

	frameSize atomic.Pointer[frameSize]
}

// site returns the one site of an address. With onlyKnown it reads no file, and may return nil.
func (m *Module) site(pc unwind.PC, onlyKnown bool) *Site {
	m.mu.Lock()
	site := m.sites[pc]
	m.mu.Unlock()
	if site != nil || onlyKnown {
		return site
	}
	site = m.Inspect(pc)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sites[pc] = site
	return site
}

// snippetSize is as much as a walk asks for in order to see whether an instruction is a call.
const snippetSize = 8

// snippet returns the code at an address. With onlyKnown it reads no file, and may not know it.
func (m *Module) snippet(address uint64, onlyKnown bool) (code []byte, known bool) {
	m.mu.Lock()
	code, known = m.snippets[address]
	m.mu.Unlock()
	if known || onlyKnown {
		return code, known
	}
	code = make([]byte, snippetSize)
	for len(code) > 0 && !m.Read(address, code) {
		code = code[:len(code)-1]
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.snippets[address] = code
	return code, true
}

// frameSize is what a function's instructions say of its frame.
type frameSize struct {
	size  uint64
	fixed bool
}

// measureFrame follows the site's function from its start to the PC, once.
func (s *Site) measureFrame(pc uint64) *frameSize {
	if s.frameSize.Load() == nil {
		var measured frameSize
		if s.Module.IsAMD64() && s.Row != nil {
			measured.size, measured.fixed = epilogue.FrameSize(s.Module.Read, pc-s.IntoFunction, pc)
		}
		s.frameSize.Store(&measured)
	}
	return s.frameSize.Load()
}

// Inspect returns a new site for one of the module's addresses. Any goroutine may call it. It reads
// the file, and at first all its CFI, so it can be slow.
func (m *Module) Inspect(pc unwind.PC) *Site {
	s := &Site{Module: m, Address: pc.Within(), Frame: stacks.Frame{Module: m.Path, BuildID: m.BuildID}}
	switch {
	case m.inSignalTrampoline(pc):
		s.Row = unwind.SignalRow
		s.Frame.Name = stacks.SignalHandler
		return s
	case m.startsWith(pc.Address, arch.Host.CoroutineRoot), m.returnsIntoCoroutineEntry(pc):
		s.Root = true
		s.Address = pc.Address
		s.Frame.Offset = pc.Address
		return s
	case m.startsWith(pc.Address, arch.Host.ThreadExit):
		s.Root = true
		s.Frame.Offset = s.Address
		return s
	}
	s.Frame.Offset = s.Address
	for _, table := range m.tables() {
		s.Row = table.Row(s.Address)
		if s.Row != nil {
			s.Frame.Offset, _ = table.Function(s.Address)
			s.IntoFunction = pc.Address - s.Frame.Offset
			s.Root = s.Row.Root()
			break
		}
	}
	if s.Row != nil && s.Row.Signal {
		s.Frame.Name = stacks.SignalHandler
		s.Frame.Offset = 0
		return s
	}
	m.inspectStart(s, pc)
	switch {
	case m.isGo():
		m.inspectGo(s, pc)
	case s.Row == nil:
		s.Root = s.Root || pc.Return && m.elf.Entry != 0 && s.Address-m.elf.Entry < entrySize
	}
	if s.Row == nil && !s.Root {
		s.Inferred = m.inferRow(pc)
	}
	return s
}

// startsWith says whether the code at an address is a known piece of this machine's code.
func (m *Module) startsWith(address uint64, signature []byte) bool {
	var code [16]byte
	m.Read(address, code[:])
	return m.IsNative() && len(signature) > 0 && bytes.HasPrefix(bytes.TrimPrefix(code[:], arch.Host.BranchTarget), signature)
}

// inSignalTrampoline says whether a frame is in the code that a signal handler returns to. A leaf can be
// before either of its two instructions, or after them while the kernel carries out the system call.
func (m *Module) inSignalTrampoline(pc unwind.PC) bool {
	trampoline := arch.Host.SignalReturn
	switch {
	case m.startsWith(pc.Address, trampoline):
		return true
	case pc.Return:
		return false
	case m.startsWith(pc.Address-uint64(len(trampoline)), trampoline):
		return !m.startsFunction(pc.Address)
	}
	return m.startsWith(pc.Address-arch.Host.SignalReturnCall, trampoline)
}

func (m *Module) startsFunction(address uint64) bool {
	for _, table := range m.tables() {
		if start, found := table.Function(address); found {
			return start == address
		}
	}
	name, offset := m.Symbol(address)
	return name != "" && offset == 0
}

// entrySize is how far past a program's entry point its one call lies, at most.
const entrySize = 64

func (m *Module) isGo() bool { return m.elf.Section(".go.buildinfo") != nil }
