package module

import (
	"cmp"
	"errors"
	"slices"
	"sort"
	"strings"
	"time"

	"pmprof/driver/internal/elffile"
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
	// checked is the last round in which the module was found in place.
	checked int
	// unloaded is when the process was first seen without the mapping. It is zero until then.
	unloaded time.Time
	// postponed says which file to open once a stack reaches the mapping. It is nil if that was done or cannot be.
	postponed *mappedFile
}

// mappedFile is a mapping of code, with that of the start of the same file if there is one.
type mappedFile struct {
	code  proc.Mapping
	first *proc.Mapping
}

// Postponed says that the mapping's module will be opened only when a walk reaches it.
func (m *Mapping) Postponed() bool { return m.postponed != nil }

// Path returns the path of the mapping's file, or a name in brackets.
func (m *Mapping) Path() string {
	if m.Module != nil {
		return m.Module.Path
	}
	return m.path
}

// Inspect returns a new site for an address of the mapping. Any goroutine may call it. It does not read the perf map.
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

	cache *Cache
	// mappings is sorted by address, and replaced, not changed, so it may be handed out.
	mappings []*Mapping
	// held has an entry for each hold that the space has on a module of the cache.
	held []*Module
	// hasUnloaded says that some of the mappings are of libraries which the process has unloaded.
	hasUnloaded bool
	jit         jitSites
	// round counts the calls of Tick, and reloadDebt is how far reloads are over their share of time.
	round      int
	reloaded   time.Time
	reloadDebt time.Duration
	header     [elffile.MaxHeader]byte
}

// reloadShare keeps reloads to one part in so many of the time, after a first burst. Reading maps
// holds up the process's own mmap calls.
const (
	reloadShare = 20
	reloadBurst = 20 * time.Millisecond
)

// reloadCost returns how much of a reload's time counts. What goes beyond the work for so many mappings was spent waiting,
// for a CPU or for an exec to finish, and must not hold off the reload that finds the new program.
func reloadCost(took time.Duration, mappings int) time.Duration {
	const mostAtAll, mostForMapping = time.Millisecond, 20 * time.Microsecond
	return min(took, mostAtAll+time.Duration(mappings)*mostForMapping)
}

// NewSpace returns the space of the process that has the thread. It is empty until Reload.
func (c *Cache) NewSpace(tid int) *Space {
	return &Space{Memory: proc.NewMemory(tid), cache: c, round: 1}
}

// NewForeignSpace returns the space of a process in a core file or on another host. It is empty until SetMappings.
func (c *Cache) NewForeignSpace(read func(address uint64, into []byte) int) *Space {
	return &Space{foreign: read, cache: c}
}

// SetMappings takes over mappings, which must be sorted by address. It is the only way to change them,
// since it also tells the cache which modules the space needs.
func (s *Space) SetMappings(mappings []*Mapping) {
	var needed []*Module
	s.hasUnloaded = false
	for _, m := range mappings {
		if m.Module != nil {
			needed = append(needed, m.Module)
		}
		s.hasUnloaded = s.hasUnloaded || !m.unloaded.IsZero()
	}
	s.cache.changeHolds(needed, s.held)
	s.held = needed
	s.mappings = mappings
}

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
	s.cache.changeHolds(nil, s.held)
	s.held = nil
	if s.Memory != nil {
		s.Memory.Close()
	}
}

// Mappings returns the mappings by address. The slice does not change.
func (s *Space) Mappings() []*Mapping { return s.mappings }

// Tick makes the next InPlace look at the process again, and lets go of the libraries that it unloaded a
// while ago. Call it once a round.
func (s *Space) Tick() {
	s.round++
	expired := func(m *Mapping) bool { return !m.unloaded.IsZero() && time.Since(m.unloaded) > graceTime }
	if s.hasUnloaded && slices.ContainsFunc(s.mappings, expired) {
		s.SetMappings(slices.DeleteFunc(slices.Clone(s.mappings), expired))
	}
}

// Reload reads the process's mappings, and says whether it did. It declines if reloads have taken too much time lately.
func (s *Space) Reload() bool {
	start := time.Now()
	debt := max(0, s.reloadDebt-start.Sub(s.reloaded)/reloadShare)
	if debt > reloadBurst || s.foreign != nil {
		return false
	}
	all, err := proc.ReadMaps(s.TID)
	s.Reopen() // After an exec in between, the stale mappings cause another reload. A stale page table would not.
	if errors.Is(err, proc.ErrLocked) {
		return false
	}
	s.reloaded = start
	s.reloadDebt = debt + reloadCost(time.Since(start), len(all))
	if len(all) == 0 { // A process that has ended keeps its last mappings.
		return true
	}
	s.SetMappings(merge(s.code(all, false), asUnloaded(s.mappings, start)))
	return true
}

// asUnloaded returns copies of mappings that count as unloaded from a time on. The mappings themselves may
// be shared with a child's space.
func asUnloaded(mappings []*Mapping, since time.Time) []*Mapping {
	copies := make([]*Mapping, len(mappings))
	for i, m := range mappings {
		copies[i] = new(*m)
		if m.unloaded.IsZero() {
			copies[i].unloaded = since
		}
	}
	return copies
}

// code picks the executable mappings, and opens their modules. Those stay open until the next SetMappings.
// needed opens them even if the cache would wait for a stack to reach them.
func (s *Space) code(all []proc.Mapping, needed bool) []*Mapping {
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
		note(i)
		if !m.Executable {
			continue
		}
		mapping := s.open(mappedFile{m, firsts[m.Inode]}, needed)
		if mapping.Module == nil && !mapping.Postponed() {
			s.findMovedCode(mapping, all[max(i-1, 0):min(i+2, len(all))], firsts)
		}
		code = append(code, mapping)
	}
	return code
}

// open returns a mapping with its module, if it has one. needed says that a stack has reached it.
func (s *Space) open(file mappedFile, needed bool) *Mapping {
	code := file.code
	mapping := &Mapping{Start: code.Start, End: code.End, path: jit}
	if code.Path == "[vsyscall]" || code.Path == uprobes {
		mapping.path = code.Path
	}
	if code.Inode == 0 && code.Path != vdso {
		return mapping
	}
	found, err := s.cache.module(s.TID, code, file.first, needed)
	if found != nil {
		s.held = append(s.held, found)
		mapping.setModule(found, code.Offset, file.first)
		return mapping
	}
	if !strings.HasPrefix(code.Path, "/memfd:") && !strings.HasPrefix(code.Path, "/dev/") {
		mapping.path = code.Path
	}
	if err != nil {
		mapping.postponed = &file
	}
	if needed && err != nil && !errors.Is(err, errPostponed) {
		s.cache.note("stacks end at %s, which cannot be opened: %v; raise the limit with ulimit -n", code.Path, err)
	}
	return mapping
}

// openPostponed tries again to open a mapping's module, and returns the mapping that takes its place.
func (s *Space) openPostponed(old *Mapping) *Mapping {
	fresh := s.open(*old.postponed, true)
	if fresh.Postponed() {
		return old
	}
	mappings := slices.Clone(s.mappings)
	mappings[slices.Index(mappings, old)] = fresh
	s.SetMappings(mappings)
	return fresh
}

// setModule makes it the mapping of a module from an offset on, if the module has code there.
func (m *Mapping) setModule(module *Module, offset uint64, first *proc.Mapping) {
	bias, ok := module.Bias(m.Start, offset, m.End-m.Start)
	if !ok {
		return
	}
	m.Module = module
	m.Bias = bias
	m.HeaderAddress = bias + module.Start
	if first != nil {
		m.HeaderAddress = first.Start
	}
}

// merge adds to the fresh mappings those old ones that have neither moved nor been replaced. A copy that was taken
// just before a library was unloaded still needs its mapping. InPlace tells whether the library was there.
func merge(fresh, old []*Mapping) []*Mapping {
	merged := slices.Clone(fresh)
	current := map[*Module]bool{}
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

// FindModule returns a mapping of the module whose code or data has an address, or nil. Find knows only code.
func FindModule(mappings []*Mapping, address uint64) *Mapping {
	for _, m := range mappings {
		if m.Module != nil && m.Module.Start <= address-m.Bias && address-m.Bias < m.Module.End {
			return m
		}
	}
	return nil
}

// HasPerfMap says whether the process names its generated code.
func (s *Space) HasPerfMap() bool {
	s.jit.names.Update(s.TID)
	return !s.jit.names.Empty()
}

// Site returns the site of a frame, or nil where there is no code.
func (s *Space) Site(pc unwind.PC) *Site { return (&Lookup{Space: s}).Site(pc) }
