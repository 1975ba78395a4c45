// Package capture reads the values of expressions for the snapshot engine, with no gdb in the pause.
//
// gdb translates each expression into bytecode, once for each address at which it is needed. While a thread is
// stopped, Moment.Record runs the bytecode that there is so far, only to copy the memory that it reads. Once the
// thread runs again and its frames are named, Capturer.Read runs the right bytecode on that copy. So a value always
// belongs to its stack, and a stop waits for nothing. If the copy falls short, the result says what another try needs.
package capture

import (
	"context"
	"maps"
	"slices"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/gdb/offline"
	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/symbols"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Capturer reads the captures of a run. One goroutine uses it.
type Capturer struct {
	captures []stacks.Capture
	namer    *symbols.Namer
	meter    *meter.Meter
	// slowly runs work that may wait for gdb or for a file, and may call Moment.Record meanwhile.
	slowly func(work func())

	processes map[*module.Space]process
	layouts   map[string]*layout
	spare     []*Moment
}

// New returns a capturer.
func New(captures []stacks.Capture, namer *symbols.Namer, meter *meter.Meter, slowly func(work func())) *Capturer {
	return &Capturer{
		captures: captures, namer: namer, meter: meter, slowly: slowly,
		processes: map[*module.Space]process{}, layouts: map[string]*layout{},
	}
}

// Add makes a process known. Forget it once it has ended.
func (c *Capturer) Add(space *module.Space) { c.layoutOf(space) }

// Prepare has gdb start and read the symbols of the known processes, which can take seconds.
func (c *Capturer) Prepare(ctx context.Context) {
	for _, space := range slices.Collect(maps.Keys(c.processes)) {
		if ctx.Err() == nil {
			c.globals(space)
		}
	}
}

// globals returns the programs of the captures that have no function, or nil if gdb has failed.
func (c *Capturer) globals(space *module.Space) programs {
	l := c.layoutOf(space)
	if l.globals == nil {
		l.globals = c.compile(space, 0, func(capture stacks.Capture) bool { return capture.Function == "" })
	}
	return l.globals
}

// programsAt returns the programs of the captures whose functions are at a site, or nil.
func (c *Capturer) programsAt(space *module.Space, site *module.Site) programs {
	l := c.layoutOf(space)
	if compiled, known := l.sites[site]; known || site.Module == nil {
		return compiled
	}
	frames := c.name(&walk.Addresses{Sites: []*module.Site{site}})
	mayBeHere := func(capture stacks.Capture) bool { return mayBeOn(frames, capture) }
	mapping := slices.IndexFunc(space.Mappings(), func(m *module.Mapping) bool {
		return m.Module == site.Module && m.Start <= site.Address+m.Bias && site.Address+m.Bias < m.End
	})
	if mapping < 0 || !slices.ContainsFunc(c.captures, mayBeHere) {
		l.remember(site, nil)
		return nil
	}
	compiled := c.compile(space, site.Address+space.Mappings()[mapping].Bias, mayBeHere)
	if compiled != nil {
		l.remember(site, compiled)
	}
	return compiled
}

func (c *Capturer) name(addresses *walk.Addresses) (stack *stacks.Stack) {
	c.slowly(func() { stack = c.namer.Name(addresses) })
	return stack
}

// mayBeOn says whether a frame of the stack may be that of a capture's function.
func mayBeOn(stack *stacks.Stack, capture stacks.Capture) bool {
	for ; stack != nil && capture.Function != ""; stack = stack.Parent() {
		if gdb.MayBe(stack.Leaf().Name, capture.Function) {
			return true
		}
	}
	return false
}

// compile returns the programs of the wanted captures at an address, or nil if gdb has failed.
func (c *Capturer) compile(space *module.Space, pc uint64, wanted func(stacks.Capture) bool) programs {
	compiled := make(programs, len(c.captures))
	mappings := space.Mappings()
	alive := c.withGDB(mappings, func(evaluator *offline.Evaluator) {
		for i, capture := range c.captures {
			if wanted(capture) {
				compiled[i] = compile(evaluator, mappings, pc, capture)
			}
		}
	})
	if !alive {
		return nil
	}
	return compiled
}

// withGDB runs work on a gdb that knows a process's modules, and says whether that lived to the end.
func (c *Capturer) withGDB(mappings []*module.Mapping, work func(*offline.Evaluator)) (alive bool) {
	c.slowly(func() {
		if evaluator := c.namer.Reserve(mappings); evaluator != nil {
			work(evaluator)
			alive = evaluator.Done()
		}
	})
	return alive
}
