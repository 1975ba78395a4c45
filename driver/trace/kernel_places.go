package trace

// This file turns places into uprobes.

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"pmprof/driver/internal/capture"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/gdb/offline"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/symtab"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/trace/internal/code"
	"pmprof/driver/trace/internal/uprobe"
	"pmprof/stacks"
)

// location is an address of a module that a place means.
type location struct {
	place     *place
	address   uint64
	semaphore uint64
	// function is the one that is meant among those inlined there, or "" for the outermost.
	function string
}

// located is the locations of a module.
type located struct {
	locations []location
	// pltNames counts the entries of kernelTracer.pltNames that have been looked for.
	pltNames int
}

// pltName is the PLT entry of an ifunc that a place means. Any module may have it.
type pltName struct {
	place *place
	name  string
}

// locate returns the locations of all places in a module.
func (k *kernelTracer) locate(m *module.Module) (locations []location, err error) {
	if m.Path == "[vdso]" { // A uprobe needs a file.
		return nil, nil
	}
	known := k.located[m]
	add := func(p *place, found []offline.Location, failure error) {
		err = cmp.Or(err, failure)
		for _, l := range found {
			known.locations = append(known.locations, location{place: p, address: l.Address, function: l.Function})
		}
	}
	if known == nil {
		known = &located{}
		k.located[m] = known
		file := k.file(m)
		for _, p := range k.places {
			for _, usdt := range file.USDTs(p.usdt) {
				known.locations = append(known.locations, location{place: p, address: usdt.Address, semaphore: usdt.Semaphore})
			}
			found, err := k.locateIn(p, file)
			add(p, found, err)
		}
	}
	for _, plt := range k.pltNames[known.pltNames:] {
		found, err := k.namer.Locate(m, []string{atFunction(plt.name)})
		add(plt.place, found, err)
	}
	known.pltNames = len(k.pltNames)
	return known.locations, err
}

// locateIn asks gdb if the module has debug info. gdb then finds lines and inlined copies, and skips the prologue
// of a function whose arguments cannot be read before its end.
func (k *kernelTracer) locateIn(p *place, file *code.File) (found []offline.Location, err error) {
	var names, locations []string
	for _, name := range k.namesIn(p, file) {
		if !strings.HasSuffix(name, "@plt") {
			names = append(names, name)
			locations = append(locations, atFunction(name))
		} else if plt := (pltName{p, name}); !slices.Contains(k.pltNames, plt) {
			k.pltNames = append(k.pltNames, plt)
		}
	}
	if p.location != "" {
		locations = append(locations, p.location)
	}
	if file.HasDWARF && len(locations) > 0 {
		found, err = k.namer.Locate(file.Module, locations)
		// gdb falls back on the PLT entry of a function whose library it has not seen.
		return slices.DeleteFunc(found, func(l offline.Location) bool { return file.PLTAt(l.Address) != nil }), err
	}
	for _, s := range file.Module.Functions(k.target.DebugDirs) {
		_, listed := slices.BinarySearch(names, s.Name)
		if s.Kind != symtab.Indirect && (listed || !p.isPattern() && p.means(s)) {
			found = append(found, offline.Location{Address: s.Start})
		}
	}
	return found, nil
}

// entryProbe is what to do at a location, in the processes that have its module at one address.
type entryProbe struct {
	uprobe.Probe
	place *place
	// pc is the location's address in the process, and site its site.
	pc   uint64
	site *module.Site
	// frames are those at the site, from the place's own function outwards. hidden counts those inside of it.
	frames []gdb.Frame
	hidden int
	// slowCondition is set if gdb has to evaluate the condition.
	slowCondition *capture.Condition
	// followed says that its calls are followed to their ends, and result what they return.
	followed bool
	result   gdb.Type
}

// probeKey tells an entryProbe from all others of a process. Places that share one make one hit.
type probeKey struct {
	placed
	address uint64
	hidden  int
}

// entryProbes returns the probes that a module of a process needs, the innermost of each address first. The
// kernel runs them in the reverse order.
func (k *kernelTracer) entryProbes(p *image, m *module.Mapping) (probes []*entryProbe, err error) {
	locations, err := k.locate(m.Module)
	state := k.states[p]
	for _, l := range locations {
		pc := l.address + m.Bias
		if pc < m.Start || pc >= m.End || err != nil {
			continue
		}
		l.place.found = true
		probe := &entryProbe{place: l.place, pc: pc, site: p.code.Site(unwind.PC{Address: pc})}
		k.nameLeaf(probe, l)
		key := probeKey{placeOf(m), l.address, probe.hidden}
		if state.prepared[key] == nil {
			var usable bool
			if usable, err = k.prepareProbe(p, probe, l); !usable {
				continue
			}
			state.prepared[key] = probe
		}
		l.place.usable = true
		if !state.attached[key] {
			state.attached[key] = true
			probes = append(probes, state.prepared[key])
		}
	}
	slices.SortStableFunc(probes, func(a, b *entryProbe) int { return cmp.Compare(a.hidden, b.hidden) })
	return probes, err
}

// nameLeaf fills in the frames of a probe.
func (k *kernelTracer) nameLeaf(probe *entryProbe, l location) {
	named := []*stacks.Frame{new(probe.site.Finish(probe.site.Frame, k.target.DebugDirs))}
	file := k.file(probe.site.Module)
	if file.HasDWARF || file.PLTAt(l.address) != nil {
		named = k.namer.NameSite(probe.site)
	}
	meant := (&stacks.Frame{Name: l.function}).ShortName()
	outermost := len(named) - 1
	switch isStart := len(file.Functions.At(l.address)) > 0 && file.Functions.At(l.address)[0].Start == l.address; {
	case l.place.usdt != "":
	case isStart && named[outermost].ShortName() == meant: // A recursive function can be inlined in itself.
		probe.hidden = outermost
	default:
		probe.hidden = slices.IndexFunc(named[:outermost], func(f *stacks.Frame) bool { return f.ShortName() == meant })
		if probe.hidden < 0 {
			probe.hidden = outermost
		}
	}
	for _, f := range named[probe.hidden:] {
		probe.frames = append(probe.frames, gdb.Frame{Frame: *f, Site: probe.site})
	}
}

// prepareProbe works out what the kernel is to do at a hit, and says whether the location can be traced.
func (k *kernelTracer) prepareProbe(p *image, probe *entryProbe, l location) (usable bool, err error) {
	leaf := probe.frames[0]
	at, safe := k.file(probe.site.Module).UprobeFor(l.address)
	readsValues := k.options.If != "" || len(k.options.Captures) > 0
	if !safe || readsValues && (at.ChangedRegisters || at.ChangedMemory) {
		k.noteUnprobed(probe.site.Module, l.address)
		l.place.usable = true // The condition is not to blame.
		return false, nil
	}
	probe.Probe = uprobe.Probe{Address: at.Address, Semaphore: l.semaphore, Stack: true}
	if k.options.If != "" {
		function := leaf.ShortName()
		if leaf.File == "" { // Without debug info it has no variables.
			function = ""
		}
		condition, err := k.capturer.Condition(p.code, probe.pc, function, k.options.If)
		// A library that is loaded later may still bring what the condition names.
		k.senseless[l] = leaf.Name
		if errors.Is(err, capture.ErrSenseless) {
			return false, nil
		}
		delete(k.senseless, l)
		if err != nil {
			return false, err
		}
		probe.Condition = condition.Code
		if condition.Code == nil || len(condition.Code) > uprobe.MaxInstructions {
			probe.Condition = nil
			probe.slowCondition = condition
			probe.Hold = true
			k.note("the condition is slow in %s, where each hit waits for gdb to evaluate it", leaf.Name)
		}
	}
	if len(k.options.Captures) > 0 {
		var sure bool
		probe.Plan, sure = k.capturer.PlanAt(p.code, probe.site)
		probe.Hold = probe.Hold || !sure
	}
	if l.place.entry && !leaf.Inlined && (k.options.Returns || k.isLoopHead(probe.site)) {
		k.prepareReturns(probe)
	}
	return true, nil
}
