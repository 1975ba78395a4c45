package module

import (
	"bytes"

	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/unwind"
)

// Lookup answers a walk's questions about a process's code. It implements unwind.Code.
type Lookup struct {
	Space *Space
	// OnlyKnown forbids all that could wait for a file. A question that would need that gets an empty
	// answer, and sets Missed.
	OnlyKnown bool
	Missed    bool
}

// Site returns the site of a frame, or nil where there is no code.
func (l *Lookup) Site(pc unwind.PC) *Site {
	s := l.Space
	m := Find(s.mappings, pc.Within())
	if m != nil && m.Postponed() && !l.OnlyKnown {
		m = s.openPostponed(m)
	}
	switch {
	case m == nil:
		return nil
	case m.Module == nil && l.OnlyKnown && (m.Postponed() || s.jit.round != s.round):
		l.Missed = true
		return nil
	case m.Module == nil:
		return s.jitSite(m, pc.Within())
	}
	pc.Address -= m.Bias
	site := m.Module.site(pc, l.OnlyKnown)
	l.Missed = l.Missed || site == nil
	return site
}

// Place implements unwind.Code.
func (l *Lookup) Place(pc unwind.PC) *unwind.Place {
	if site := l.Site(pc); site != nil {
		return &site.Place
	}
	return nil
}

// Bytes implements unwind.Code.
func (l *Lookup) Bytes(address uint64, into []byte) bool {
	switch m := Find(l.Space.mappings, address); {
	case m == nil:
		return false
	case m.Module == nil:
		return l.Space.Read(address, into) == len(into)
	case len(into) <= snippetSize:
		code, known := m.Module.snippet(address-m.Bias, l.OnlyKnown)
		l.Missed = l.Missed || !known
		return copy(into, code) == len(into)
	case l.OnlyKnown:
		l.Missed = true
		return false
	default:
		return m.Module.Read(address-m.Bias, into)
	}
}

// FrameSize implements unwind.Code.
func (l *Lookup) FrameSize(pc unwind.PC) (size uint64, fixed bool) {
	site := l.Site(pc)
	if site == nil || site.Module == nil {
		return 0, false
	}
	if l.OnlyKnown && site.frameSize.Load() == nil {
		l.Missed = true
		return 0, false
	}
	measured := site.measureFrame(pc.Address - Find(l.Space.mappings, pc.Within()).Bias)
	return measured.size, measured.fixed
}

// InPlace says whether the mapping's module is what the process has there now, since another library
// can be loaded at the same address. It looks once a round. Once the process has ended, nothing more
// is known.
func (l *Lookup) InPlace(m *Mapping) bool {
	s := l.Space
	if m.Module == nil || s.foreign != nil || m.checked == s.round {
		return true
	}
	header := s.header[:len(m.Module.Header)]
	length := s.Read(m.HeaderAddress, header)
	if length < len(header) && l.OnlyKnown {
		l.Missed = true
		return false
	}
	if length < len(header) { // A forked child has not touched the page yet.
		length = proc.ReadMemory(s.TID, m.HeaderAddress, header)
	}
	if bytes.Equal(header[:length], m.Module.Header) {
		m.checked = s.round
		return true
	}
	status, err := proc.ReadStatus(s.TID)
	return err != nil || status.Resident == 0
}
