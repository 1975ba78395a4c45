package module

import (
	"pmprof/driver/internal/unwind"
)

// Peek answers a walk's questions while a thread is held, and so reads no file. Unlike a Lookup with
// OnlyKnown, it gets past a new address, provided that the module's CFI has been read.
// It implements unwind.Code, and any goroutine may use it.
type Peek struct {
	Mappings []*Mapping
	// Space is used only to read memory.
	Space *Space
}

// generated is the site of all code that no file backs.
var generated = &Site{Place: unwind.Place{Generated: true}}

// Site returns the site of a frame, or nil. For a new address it makes one up that lasts only as long as
// the caller keeps it, and has just the CFI's row and the function's start.
func (p *Peek) Site(pc unwind.PC) *Site {
	mapping := Find(p.Mappings, pc.Within())
	switch {
	case mapping == nil:
		return nil
	case mapping.Module == nil:
		return generated
	}
	m := mapping.Module
	pc.Address -= mapping.Bias
	if site := m.site(pc, true); site != nil {
		return site
	}
	if location := m.rules.Peek(pc); location.Row != nil {
		return m.newSite(location)
	}
	return nil
}

// Place implements unwind.Code.
func (p *Peek) Place(pc unwind.PC) *unwind.Place {
	if site := p.Site(pc); site != nil {
		return &site.Place
	}
	return nil
}

// Bytes implements unwind.Code.
func (p *Peek) Bytes(address uint64, into []byte) bool {
	return p.Space.Read(address, into) == len(into)
}

// FrameSize implements unwind.Code.
func (p *Peek) FrameSize(pc unwind.PC) (size uint64, fixed bool) {
	site := p.Site(pc)
	if site == nil || site.frameSize.Load() == nil {
		return 0, false
	}
	measured := site.frameSize.Load()
	return measured.size, measured.fixed
}
