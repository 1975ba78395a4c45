package module

import (
	"sync/atomic"

	"pmprof/driver/internal/epilogue"
	"pmprof/driver/internal/framerules"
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
	// Named holds the site's frames, innermost first, once they are known. Only the namer uses it. It is stored here
	// so that it is freed along with the module.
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
func (m *Module) Inspect(pc unwind.PC) *Site { return m.newSite(m.rules.Inspect(pc)) }

func (m *Module) newSite(l framerules.Location) *Site {
	frame := stacks.Frame{Module: m.Path, BuildID: m.BuildID, Offset: l.Function}
	if l.Row != nil && l.Row.Signal {
		frame.Name = stacks.SignalHandler
		frame.Offset = 0
	}
	return &Site{Place: l.Place, Module: m, Address: l.Address, Frame: frame}
}
