package trace

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"regexp"
	"slices"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/symtab"
	"pmprof/driver/trace/internal/code"
	"pmprof/stacks"
)

// CoverOptions says which functions to watch. Those of each process's program always are.
type CoverOptions struct {
	// Modules are libraries, by path or by file name, in which the ending may be left out.
	Modules []string
	// Match, if set, keeps only the functions whose names it matches.
	Match *regexp.Regexp
}

// Coverage says which functions ran.
type Coverage struct {
	// Functions are all that were watched, by module, file and line. A compiler's copies of a
	// function count as that function.
	Functions []*stacks.Frame
	// Processes are those that had a watched function, oldest first.
	Processes []ProcessCoverage
	Info      stacks.Info
	Engine    Engine
}

// ProcessCoverage is what a process ran of one program: after an exec it gets another.
type ProcessCoverage struct {
	stacks.Process
	// Ran and Missed are the watched functions of its modules, in the order of Coverage.Functions.
	Ran, Missed []*stacks.Frame
}

// Cover watches which functions run, until all processes have exited or the context ends. Once the
// target has begun to run, it returns what it saw even with an error.
func Cover(ctx context.Context, target Target, o CoverOptions) (*Coverage, error) {
	r, err := newRun(target, o.Modules, needs{manyProbes: true})
	if err != nil {
		return nil, err
	}
	defer r.close()
	c := &coverer{run: r, match: o.Match, watched: map[*module.Module]watched{}, ran: map[*process]map[*stacks.Frame]bool{}}
	engine := func() error { return newGDBCoverer(c).follow() }
	if r.Engine() == Kernel {
		engine = newKernelCoverer(c).follow
	}
	if err = r.execute(ctx, engine); err != nil && !r.Begun() {
		return nil, err
	}
	coverage := c.result()
	if len(coverage.Functions) == 0 && err == nil && r.Begun() {
		err = errors.New("cover: there was no function to watch; the program needs its symbol table, and a library must be named as a module")
	}
	return coverage, err
}

// coverer keeps track of which functions ran, whichever engine sees them.
type coverer struct {
	*run
	match   *regexp.Regexp
	watched map[*module.Module]watched
	ran     map[*process]map[*stacks.Frame]bool
	// processes holds the keys of ran, oldest first.
	processes []*process
	// lastResort is the first program, if that is stripped. It counts only if nothing else is watched, since it
	// is most often a shell. Its exports would take gdb too long.
	lastResort *module.Module
}

// watched is what is watched in a module.
type watched struct {
	// symbols has one symbol for each address, and functions holds the function that each address belongs to.
	symbols   symtab.Table
	functions map[uint64]*stacks.Frame
}

// watch returns what to watch in a process's program, or in one of its libraries.
func (c *coverer) watch(m *module.Module, program bool) watched {
	named := c.isNamed(m)
	if w, known := c.watched[m]; known || !program && !named {
		return w
	}
	file := c.file(m)
	switch {
	case file.Stripped && len(c.named) == 0 && len(c.files) == 1 && c.Engine() == Kernel:
		c.lastResort = m
	case file.Stripped && !named:
		c.noteSkipped(m)
		return watched{}
	case file.Stripped:
		c.noteOnlyExports(m)
	}
	w := watched{functions: map[uint64]*stacks.Frame{}}
	lines := file.FirstLines()
	type source struct{ name, file string } // A compiler's copies of a function have the same.
	bySource := map[source]*stacks.Frame{}
	for _, s := range file.Functions {
		if w.functions[s.Start] != nil || c.match != nil && !c.match.MatchString(code.ShortName(s)) {
			continue
		}
		line := lines[s.Start]
		key := source{code.Name(s), line.File}
		if bySource[key] == nil {
			bySource[key] = &stacks.Frame{Name: key.name, Module: m.Path, BuildID: m.BuildID, File: line.File, Line: line.Number}
		}
		bySource[key].Line = min(bySource[key].Line, line.Number)
		w.symbols = append(w.symbols, s)
		w.functions[s.Start] = bySource[key]
	}
	c.watched[m] = w
	return w
}

func (c *coverer) noteSkipped(m *module.Module) {
	c.note("%s is stripped, so its functions were not watched; --module would watch those that it exports", m.Path)
}

func (c *coverer) noteOnlyExports(m *module.Module) {
	c.note("%s is stripped, so only the functions that it exports were watched", m.Path)
}

// list adds a process to the result, unless it is there.
func (c *coverer) list(p *process) {
	if c.ran[p] == nil {
		c.ran[p] = map[*stacks.Frame]bool{}
		c.processes = append(c.processes, p)
	}
}

// reached notes that a listed process has run an address of a module, which need not be watched.
func (c *coverer) reached(p *process, m *module.Module, address uint64) {
	c.taken++
	c.meter.Delivered(1, 0)
	w := c.watched[m]
	for _, s := range w.symbols.At(address) {
		c.ran[p][w.functions[s.Start]] = true
	}
}

func (c *coverer) result() *Coverage {
	if m := c.lastResort; m != nil && len(c.watched) > 1 {
		delete(c.watched, m)
		c.noteSkipped(m)
	} else if m != nil {
		c.noteOnlyExports(m)
	}
	coverage := &Coverage{Functions: c.functionsOf(maps.Keys(c.watched)), Info: c.Info(), Engine: c.Engine()}
	for _, p := range c.processes {
		covered := ProcessCoverage{Process: p.Process}
		for _, f := range c.functionsOf(maps.Keys(p.modules)) {
			if c.ran[p][f] {
				covered.Ran = append(covered.Ran, f)
			} else {
				covered.Missed = append(covered.Missed, f)
			}
		}
		if len(covered.Ran)+len(covered.Missed) > 0 {
			coverage.Processes = append(coverage.Processes, covered)
		}
	}
	return coverage
}

func (c *coverer) functionsOf(modules iter.Seq[*module.Module]) []*stacks.Frame {
	var functions []*stacks.Frame
	for m := range modules {
		functions = slices.AppendSeq(functions, maps.Values(c.watched[m].functions))
	}
	slices.SortFunc(functions, func(a, b *stacks.Frame) int {
		return cmp.Or(cmp.Compare(a.Module, b.Module), cmp.Compare(a.BuildID, b.BuildID),
			cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(functions)
}
