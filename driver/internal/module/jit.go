package module

import (
	"pmprof/driver/internal/perfmap"
	"pmprof/driver/internal/unwind"
	"pmprof/stacks"
)

// maxJITSites bounds the sites of generated code that are kept for one process.
const maxJITSites = 1 << 17

// jitSites holds the sites of a process's code that has no module. All addresses in a function share one site.
type jitSites struct {
	names perfmap.Map
	// period is that of the space when the perf map was last read.
	period int
	rows   unwind.InferredRows
	sites  stacks.Cache[stacks.Frame, *Site]
}

// jitSite returns the site at an address of a mapping without a module.
func (s *Space) jitSite(m *Mapping, address uint64) *Site {
	if s.jit.period != s.period {
		s.jit.period = s.period
		s.jit.names.Update(s.TID)
	}
	newSite := func(frame stacks.Frame) *Site {
		generated := m.path == jit
		return &Site{Frame: frame, Place: unwind.Place{
			Generated: generated, AlwaysFramed: generated && s.jit.names.AlwaysFramed, InferredRows: &s.jit.rows, Probe: m.path == uprobes,
		}}
	}
	return s.jit.sites.Load(stacks.Frame{Module: m.path, Name: s.jit.names.Name(address)}, newSite, maxJITSites)
}
