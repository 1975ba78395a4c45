package module

import (
	"cmp"
	"slices"
	"sort"
	"strings"
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/unwind"
	"pmprof/stacks"
)

// Mapping is a range of code in a process.
type Mapping struct {
	Start, End uint64
	// Module is nil for code that no ELF file backs, and Bias is what the process adds to its addresses.
	Module *Module
	Bias   uint64
	// HeaderAddress is where the process has the module's Header. Bias does not tell, if it has mapped
	// a part of the code a second time, as V8 does with its built-in functions.
	HeaderAddress uint64
	// path labels code without a module.
	path string
	// checked is the time of the last check that found the module in place.
	checked int
}

// Path returns the path of the mapping's file, or a name in brackets.
func (m *Mapping) Path() string {
	if m.Module != nil {
		return m.Module.Path
	}
	return m.path
}

// Inspect is Space.Site without the cache and the perf map, for any goroutine.
func (m *Mapping) Inspect(pc unwind.PC) *Site {
	if m.Module == nil {
		return &Site{Frame: stacks.Frame{Module: m.path}}
	}
	pc.Address -= m.Bias
	return m.Module.Inspect(pc)
}

// Space is the code and the memory of one process.
type Space struct {
	// Memory.TID is a live thread of the process, through which it is read. Keep it current.
	// Memory is nil for a process that /proc does not show.
	*proc.Memory
	// foreign reads the memory of such a process.
	foreign func(address uint64, into []byte) int

	library *Library
	// mappings is sorted by address, and replaced, not changed, so it may be handed out.
	mappings []*Mapping
	jit      perfMap
	// period counts the calls of Tick, and reloadDebt is how far reloads are over their share of time.
	period     int
	reloaded   time.Time
	reloadDebt time.Duration
	header     [pageSize]byte
}

// reloadShare keeps reloads to one part in so many of the time, after a first burst. Reading maps
// holds up the process's own mmap calls.
const (
	reloadShare = 20
	reloadBurst = 20 * time.Millisecond
)

// NewSpace returns the space of the process that has the thread. It is empty until Reload.
func (l *Library) NewSpace(tid int) *Space {
	return &Space{Memory: proc.NewMemory(tid), library: l, period: 1}
}

// NewForeignSpace returns the space of a process in a core file or on another host. It is empty until SetMappings.
func (l *Library) NewForeignSpace(read func(address uint64, into []byte) int) *Space {
	return &Space{foreign: read, library: l}
}

// SetMappings takes over a foreign process's mappings, which must be sorted by address.
func (s *Space) SetMappings(mappings []*Mapping) { s.mappings = mappings }

// Read copies those of the process's pages that can be had without waiting for it.
//
//go:nosplit
//go:norace
func (s *Space) Read(address uint64, into []byte) int {
	if s.foreign != nil {
		return s.foreign(address, into)
	}
	return s.Memory.Read(address, into)
}

// Close says that the process's modules are no longer needed for it.
func (s *Space) Close() {
	if s.Memory != nil {
		s.Memory.Close()
	}
}

// Mappings returns the mappings by address. The slice does not change.
func (s *Space) Mappings() []*Mapping { return s.mappings }

// Tick makes the next InPlace look at the process again. Call it once a round.
func (s *Space) Tick() { s.period++ }

// Reload reads the process's mappings, unless that was done too much of late, and says if it did.
func (s *Space) Reload() bool {
	start := time.Now()
	debt := max(0, s.reloadDebt-start.Sub(s.reloaded)/reloadShare)
	if debt > reloadBurst || s.foreign != nil {
		return false
	}
	s.Reopen()
	all, _ := proc.ReadMaps(s.TID) // A process that has ended keeps its last mappings.
	s.reloaded = start
	s.reloadDebt = debt + time.Since(start)
	s.mappings = merge(s.code(all), s.mappings)
	return true
}

// code picks the executable mappings, and opens their modules.
func (s *Space) code(all []proc.Mapping) []*Mapping {
	var code []*Mapping
	// firsts holds the start of each file: the nearest below, or else one above.
	firsts := map[uint64]*proc.Mapping{}
	note := func(i int) {
		// In a small file, later segments can start in the first page too.
		if m := &all[i]; m.Offset == 0 && (i == 0 || m.Inode == 0 || all[i-1].Inode != m.Inode) {
			firsts[m.Inode] = m
		}
	}
	for i := range slices.Backward(all) {
		note(i)
	}
	for i, m := range all {
		if note(i); !m.Executable {
			continue
		}
		mapping := &Mapping{Start: m.Start, End: m.End, path: jit}
		if m.Path == "[vsyscall]" || m.Path == "[uprobes]" {
			mapping.path = m.Path
		} else if m.Inode != 0 || m.Path == vdso {
			if found := s.library.module(s.TID, m, firsts[m.Inode]); found != nil {
				mapping.hold(found, m.Offset, firsts[m.Inode])
			} else if !strings.HasPrefix(m.Path, "/memfd:") && !strings.HasPrefix(m.Path, "/dev/") {
				mapping.path = m.Path
			}
		}
		code = append(code, mapping)
	}
	return code
}

// hold makes it the mapping of a module from an offset on, if the module has code there.
func (m *Mapping) hold(module *Module, offset uint64, first *proc.Mapping) {
	if bias, ok := module.bias(m.Start, offset, m.End-m.Start); ok {
		if m.Module, m.Bias, m.HeaderAddress = module, bias, bias+module.Start; first != nil {
			m.HeaderAddress = first.Start
		}
	}
}

// merge keeps the old modules that have not moved and that nothing has replaced: a copy taken just
// before a library was unloaded still needs it, and InPlace tells whether it was there.
func merge(fresh, old []*Mapping) []*Mapping {
	merged, current := slices.Clone(fresh), map[*Module]bool{}
	for _, m := range fresh {
		current[m.Module] = true
	}
	for _, m := range old {
		i := sort.Search(len(fresh), func(i int) bool { return fresh[i].End > m.Start })
		if m.Module != nil && !current[m.Module] && (i == len(fresh) || fresh[i].Start >= m.End) {
			merged = append(merged, m)
		}
	}
	slices.SortFunc(merged, func(a, b *Mapping) int { return cmp.Compare(a.Start, b.Start) })
	return merged
}

// Find returns the mapping that holds an address, or nil.
func Find(mappings []*Mapping, address uint64) *Mapping {
	i := sort.Search(len(mappings), func(i int) bool { return mappings[i].End > address })
	if i == len(mappings) || mappings[i].Start > address {
		return nil
	}
	return mappings[i]
}

// HasPerfMap says whether the process names its generated code.
func (s *Space) HasPerfMap() bool {
	s.jit.update(s.TID)
	return len(s.jit.pages) > 0
}

// Site returns the site of a frame, or nil where there is no code.
func (s *Space) Site(pc unwind.PC) *Site { return (&Lookup{Space: s}).Site(pc) }
