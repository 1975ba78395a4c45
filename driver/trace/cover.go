package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"pmprof/driver/internal/module"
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
	c := &coverer{
		options: o, modules: newModuleSet(o.Modules),
		watched: map[*module.Module]*watched{}, ran: map[*process]map[*stacks.Frame]bool{},
	}
	var err error
	if c.session, err = newSession(target, c); err != nil {
		return nil, err
	}
	c.namesOnly = true
	if err = c.run(ctx); err != nil && !c.begun {
		return nil, err
	}
	c.modules.noteUnseen(c.session)
	coverage := c.result()
	if len(coverage.Functions) == 0 && err == nil && c.begun {
		err = errors.New("cover: there was no function to watch; the program needs its symbol table, and a library must be named as a module")
	}
	return coverage, err
}

type coverer struct {
	*session
	options CoverOptions
	modules moduleSet
	watched map[*module.Module]*watched
	ran     map[*process]map[*stacks.Frame]bool
	// order holds the keys of ran, oldest first.
	order []*process
}

// watched is the symbols of a module that get breakpoints, and the function that each belongs to.
type watched struct {
	symbols   []symbol
	functions []*stacks.Frame
}

func (c *coverer) prepare() error {
	if err := c.gdb.Set("$forking = 0"); err != nil || len(c.options.Modules) == 0 {
		return err
	}
	return c.stopAtLibraries()
}

func (c *coverer) plant(m *module.Module, program bool) ([]string, error) {
	named := c.modules.has(m)
	if !program && !named {
		return nil, nil
	}
	w := c.read(m, named)
	if w == nil {
		return nil, nil
	}
	names := make([]string, len(w.symbols))
	for i, s := range w.symbols {
		names[i] = s.linkName
	}
	slices.Sort(names)
	numbers, err := c.insertAll(m, "", slices.Compact(names))
	if err != nil {
		return numbers, err
	}
	c.watched[m] = w
	// A temporary breakpoint would go from all processes at once. gdb must pick the location
	// itself, at the hit, since their numbers change with each fork.
	for _, number := range numbers {
		c.gdb.Send(fmt.Sprintf(`-break-commands %s "if !$forking" "disable %[1]s.$_hit_locno" "end"`, number))
	}
	return numbers, nil
}

// read returns the functions to watch in a module, or nil.
func (c *coverer) read(m *module.Module, named bool) *watched {
	if w := c.watched[m]; w != nil {
		return w
	}
	source, done := openSymbols(m, c.target.DebugDirs)
	defer done()
	symbols, _, stripped := readSymbols(source.ELF())
	switch {
	case stripped && !named:
		c.note("%s is stripped, so its functions were not watched", m.Path)
		return nil
	case stripped:
		c.note("%s is stripped, so only the functions that it exports were watched", m.Path)
	}
	if match := c.options.Match; match != nil {
		symbols = slices.DeleteFunc(symbols, func(s symbol) bool { return !match.MatchString(s.shortName()) })
	}
	w := &watched{symbols: slices.CompactFunc(symbols, func(a, b symbol) bool { return a.address == b.address })}
	places := readPlaces(source.ELF(), w.symbols)
	functions := map[[2]string]*stacks.Frame{}
	for _, s := range w.symbols {
		at := places[s.address]
		key := [2]string{s.name(), at.file}
		if functions[key] == nil {
			functions[key] = &stacks.Frame{Name: key[0], Module: m.Path, BuildID: m.BuildID, File: at.file, Line: at.line}
		}
		functions[key].Line = min(functions[key].Line, at.line)
		w.functions = append(w.functions, functions[key])
	}
	return w
}

func (c *coverer) stopped(t *thread, stop event) error {
	// A vfork's child shares its parent's breakpoints, so what it runs counts for the parent.
	ran := c.meet(c.hostOf(t.process))
	if stop.because("fork") {
		c.meet(c.newborns[int(stop.Uint("newpid"))])
		return c.resumeFork(t)
	}
	if stop.because("breakpoint-hit") {
		c.update(func(info *stacks.Info) { info.Samples++ })
		// The name may also be that of a function in a module that is not watched.
		address := stop.Get("frame").Uint("addr")
		if m := module.Find(c.spaceOf(t).Mappings(), address); m != nil && c.watched[m.Module] != nil {
			if i, ok := symbolAt(c.watched[m.Module].symbols, address-m.Bias); ok {
				ran[c.watched[m.Module].functions[i]] = true
			}
		}
	}
	return c.resume(t, 0, "continue")
}

// resumeFork has all breakpoints enabled when the child gets its places, since it may run at once.
// Meanwhile a hit by another thread must not disable one.
func (c *coverer) resumeFork(parent *thread) error {
	c.gdb.Send("-gdb-set $forking = 1")
	defer c.gdb.Send("-gdb-set $forking = 0")
	var numbers []string
	for m := range parent.process.modules {
		numbers = append(numbers, c.planted[m]...)
	}
	c.revive(numbers)
	return c.resume(parent, 0, "continue")
}

// meet returns the set of functions that a process has run.
func (c *coverer) meet(p *process) map[*stacks.Frame]bool {
	if c.ran[p] == nil {
		c.ran[p] = map[*stacks.Frame]bool{}
		c.order = append(c.order, p)
	}
	return c.ran[p]
}

func (c *coverer) left(*thread, time.Time) {}

func (c *coverer) result() *Coverage {
	coverage := &Coverage{Functions: c.functionsOf(slices.Collect(maps.Keys(c.watched))), Info: c.snapshot()}
	for _, p := range c.order {
		covered := ProcessCoverage{Process: p.Process}
		for _, f := range c.functionsOf(slices.Collect(maps.Keys(p.modules))) {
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

func (c *coverer) functionsOf(modules []*module.Module) []*stacks.Frame {
	var functions []*stacks.Frame
	for _, m := range modules {
		if w := c.watched[m]; w != nil {
			functions = append(functions, w.functions...)
		}
	}
	slices.SortFunc(functions, func(a, b *stacks.Frame) int {
		return cmp.Or(cmp.Compare(a.Module, b.Module), cmp.Compare(a.BuildID, b.BuildID),
			cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(functions)
}
