package capture

// This file keeps the programs that were compiled, so that each is compiled once.

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/capture/cexpr"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/gdb/offline"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// maxSites bounds the sites that a layout knows.
const maxSites = 1 << 17

// layout is a set of modules at their addresses, with the programs that were compiled for it. Programs hold
// addresses, so only processes that have forked from one another share them.
type layout struct {
	key      string
	mappings []*module.Mapping
	// users counts the processes that have it.
	users int

	// globals has the programs of the captures without a function, once they are compiled, and plan their chains.
	globals programs
	plan    readplan.Plan
	// sites has the programs of the other captures. A site in none of their functions has nil.
	sites stacks.Cache[*module.Site, programs]
	// latestGuess is the plan that a thread has last guessed. Threads without one of their own start from it.
	latestGuess readplan.Plan
}

// programs has an entry for each capture, which is nil if the capture does not apply.
type programs []*program

// of returns the program of a capture, or nil.
func (p programs) of(capture int) *program {
	if p == nil {
		return nil
	}
	return p[capture]
}

// process is what a Capturer knows of one.
type process struct {
	// mappings are those that the layout was chosen for.
	mappings []*module.Mapping
	layout   *layout
}

// isCurrent relies on a space replacing its slice of mappings whenever they change.
func (p *process) isCurrent(mappings []*module.Mapping) bool {
	return p.layout != nil && len(mappings) == len(p.mappings) && (len(mappings) == 0 || &mappings[0] == &p.mappings[0])
}

// layoutOf returns the layout that a process has at present.
func (c *Capturer) layoutOf(p *walk.Process) *layout {
	c.mu.Lock()
	defer c.mu.Unlock()
	mappings := p.Mappings()
	known := c.processes[p]
	if known != nil && known.isCurrent(mappings) {
		return known.layout
	}
	key := layoutKey(mappings)
	l := c.layouts[key]
	if l == nil {
		l = &layout{key: key, mappings: mappings}
		c.layouts[key] = l
	}
	l.users++
	if known != nil {
		c.release(known.layout)
	}
	c.processes[p] = &process{mappings, l}
	return l
}

func layoutKey(mappings []*module.Mapping) string {
	var key strings.Builder
	for _, m := range mappings {
		if m.Module != nil {
			fmt.Fprintf(&key, "%p %x ", m.Module, m.Bias)
		}
	}
	return key.String()
}

// release takes a user from a layout. mu must be held.
func (c *Capturer) release(l *layout) {
	l.users--
	if l.users == 0 {
		delete(c.layouts, l.key)
	}
}

// knownGlobals returns nil until the globals are compiled.
func (c *Capturer) knownGlobals(l *layout) programs {
	c.mu.Lock()
	defer c.mu.Unlock()
	return l.globals
}

// knownAt returns the programs for a site, and whether that has been compiled.
func (c *Capturer) knownAt(l *layout, site *module.Site) (compiled programs, known bool) {
	if site.Module == nil {
		return nil, true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	compiled, known = l.sites[site]
	return compiled, known
}

// compileGlobals returns the programs of the captures that have no function. It may wait for gdb.
func (c *Capturer) compileGlobals(l *layout) programs {
	if known := c.knownGlobals(l); known != nil {
		return known
	}
	compiled := make(programs, len(c.captures))
	forGDB := map[stacks.Capture]bool{}
	for i, capture := range c.captures {
		need := needOf(capture)
		if need == cexpr.NoGDB || need == cexpr.NeverGDB || need == cexpr.BetterWithGDB && !c.hasGDB {
			compiled[i] = c.compileWithoutGDB(l.mappings, capture.Expression)
		}
		// gdb may find in the debug info a variable that the symbol tables lack.
		failed := compiled[i] == nil || compiled[i].missing != ""
		if isGlobal(capture) && failed && c.hasGDB && need != cexpr.NeverGDB {
			forGDB[capture] = true
		}
	}
	if len(forGDB) > 0 && !c.compileByGDB(l, 0, compiled, func(capture stacks.Capture) bool { return forGDB[capture] }) {
		return compiled // The next gdb may do better.
	}
	c.planGlobals(l, compiled, nil)
	return compiled
}

// planGlobals gives a layout its globals, and their chains. The process's memory, unless it is nil, supplies what
// only the loader knows, such as the place of a library's thread-local variables.
func (c *Capturer) planGlobals(l *layout, globals programs, memory bytecode.Memory) {
	var tracer bytecode.Tracer
	if memory != nil {
		tracer.Frame = &bytecode.Frame{Memory: memory}
	}
	for _, p := range globals {
		if p != nil {
			p.trace(&tracer)
		}
	}
	plan := tracer.Plan()
	c.mu.Lock()
	defer c.mu.Unlock()
	l.globals = globals
	l.plan = plan
	if len(plan) > 0 {
		c.latestPlan = plan
	}
}

// compileAt returns the programs of the captures whose functions are at a site, or nil. It may wait for gdb.
func (c *Capturer) compileAt(l *layout, site *module.Site) programs {
	if compiled, known := c.knownAt(l, site); known {
		return compiled
	}
	frames := c.namer.Name(&walk.Addresses{Sites: []*module.Site{site}})
	mayBeHere := func(capture stacks.Capture) bool { return mayBeOn(frames, capture) }
	mapping := slices.IndexFunc(l.mappings, func(m *module.Mapping) bool {
		return m.Module == site.Module && m.Start <= site.Address+m.Bias && site.Address+m.Bias < m.End
	})
	var compiled programs
	if mapping >= 0 && slices.ContainsFunc(c.captures, mayBeHere) {
		compiled = make(programs, len(c.captures))
		if !c.compileByGDB(l, site.Address+l.mappings[mapping].Bias, compiled, mayBeHere) {
			return compiled // The next gdb may do better.
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	l.sites.Put(site, compiled, maxSites)
	return compiled
}

// mayBeOn says whether a frame of the stack may be that of a capture's function.
func mayBeOn(stack *stacks.Stack, capture stacks.Capture) bool {
	for ; stack != nil && !isGlobal(capture); stack = stack.Parent() {
		if gdb.MayBe(stack.Leaf().Name, capture.Function) {
			return true
		}
	}
	return false
}

// dependsOnPlace matches the reasons for a failed translation that need not hold at another address of the function.
var dependsOnPlace = regexp.MustCompile(`register|DWARF|is computed|not in memory`)

// compileAtEntries has gdb read the symbols before sampling starts. For an engine that never stops, it also returns the
// program at the start of each capture's function, unless the translation failed for a reason that holds only there.
func (c *Capturer) compileAtEntries(l *layout) programs {
	if !slices.ContainsFunc(c.captures, func(capture stacks.Capture) bool { return !isGlobal(capture) }) {
		return nil
	}
	compiled := make(programs, len(c.captures))
	alive := c.withGDB(l.mappings, func(evaluator *offline.Evaluator) {
		for i, capture := range c.captures {
			if isGlobal(capture) || !c.NeverStops {
				continue
			}
			if p := compileAtEntry(evaluator, l.mappings, capture); p != nil && !dependsOnPlace.MatchString(p.untranslated) {
				compiled[i] = p
			}
		}
	})
	if !alive {
		return nil
	}
	return compiled
}

// compileByGDB fills in the programs of the wanted captures at an address, and says whether gdb lived to the end.
func (c *Capturer) compileByGDB(l *layout, pc uint64, compiled programs, wanted func(stacks.Capture) bool) (alive bool) {
	alive = c.withGDB(l.mappings, func(evaluator *offline.Evaluator) {
		for i, capture := range c.captures {
			if wanted(capture) {
				compiled[i] = compile(evaluator, l.mappings, pc, capture)
			}
		}
	})
	for i, capture := range c.captures {
		if !alive && wanted(capture) {
			compiled[i] = &program{missing: gdbFailed}
		}
	}
	return alive
}

// withGDB runs work on a gdb that knows a process's modules, and says whether that lived to the end.
func (c *Capturer) withGDB(mappings []*module.Mapping, work func(*offline.Evaluator)) (alive bool) {
	evaluator := c.namer.Reserve(mappings)
	if evaluator == nil {
		return false
	}
	work(evaluator)
	return evaluator.Done()
}
