package module

import (
	"bytes"
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/perfmap"
	"pmprof/driver/internal/unwind"
	"pmprof/stacks"
)

// maxJITSites bounds the sites of generated code that are kept for one process.
const maxJITSites = 1 << 17

// jitSites holds the sites of a process's code that has no module. All addresses in a function share one site.
type jitSites struct {
	names perfmap.Map
	// round is when the perf map was last read.
	round int
	rows  unwind.InferredRows
	sites stacks.Cache[stacks.Frame, *Site]
}

// jitSite returns the site at an address of a mapping without a module.
func (s *Space) jitSite(m *Mapping, address uint64) *Site {
	if s.jit.round != s.round {
		s.jit.round = s.round
		s.jit.names.Update(s.TID)
	}
	name, start := s.jit.names.At(address)
	newSite := func(frame stacks.Frame) *Site {
		place := unwind.Place{Generated: m.path == jit, Probe: m.path == uprobes, InferredRows: &s.jit.rows}
		place.AlwaysFramed = place.Generated && s.jit.names.AlwaysFramed
		place.LacksPrologue = name != "" && !place.AlwaysFramed && !s.setsFramePointer(start)
		return &Site{Frame: frame, Place: place}
	}
	return s.jit.sites.Load(stacks.Frame{Module: m.path, Name: name}, newSite, maxJITSites)
}

// setsFramePointer says whether the first instructions of a function point the frame pointer into its frame.
func (s *Space) setsFramePointer(function uint64) bool {
	var code [128]byte
	s.Read(function, code[:])
	return slices.ContainsFunc(arch.Host.SetFramePointer, func(instruction []byte) bool { return bytes.Contains(code[:], instruction) })
}
