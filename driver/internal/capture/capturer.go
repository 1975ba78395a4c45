// Package capture reads the values of expressions from the copies of threads.
//
// Each expression is first compiled into bytecode: by gdb, once for each address at which it is needed, or by package
// cexpr if it needs no debug info. The bytecode then serves twice. Running it on a copy gives the value, in the frame
// that unwinding this very copy has found, so a value always belongs to its stack. Tracing it gives the chains of
// pointers for the thread's next read plan. If a plan has guessed wrong, the bytecode finds no memory and the value is
// missing.
//
// gdb takes milliseconds for a new address. A copy that needs it is kept, and is finished by the goroutine that names
// the frames, so sampling goes on meanwhile.
package capture

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"weak"

	"pmprof/driver/internal/capture/cexpr"
	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/symbols"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Capturer reads the captures of a run. It implements read.Extractor.
type Capturer struct {
	// NeverStops says that the engine cannot hold a thread for gdb. Set it before Prepare.
	NeverStops bool

	captures []stacks.Capture
	namer    *symbols.Namer
	meter    *meter.Meter
	hasGDB   bool

	// mu guards the rest, all layouts, and each thread's guesses. It is never held while gdb works.
	mu        sync.Mutex
	processes map[*walk.Process]*process
	layouts   map[string]*layout
	// latestPlan is the plan for the globals of the last layout that had any. It stands in for that of a layout which
	// is not compiled yet, since that most often differs only by a library.
	latestPlan readplan.Plan
	// symbols holds those of each module that the expressions name.
	symbols stacks.Cache[weak.Pointer[module.Module], symbolsByName]
}

// New returns a capturer. Without gdb, no capture may be one that NeedsGDB.
func New(captures []stacks.Capture, namer *symbols.Namer, meter *meter.Meter, hasGDB bool) *Capturer {
	return &Capturer{
		captures: captures, namer: namer, meter: meter, hasGDB: hasGDB,
		processes: map[*walk.Process]*process{}, layouts: map[string]*layout{},
	}
}

// NeedsGDB says whether a capture cannot be read without gdb.
func NeedsGDB(capture stacks.Capture) bool { return needOf(capture) == cexpr.OnlyGDB }

func needOf(capture stacks.Capture) cexpr.Need {
	if !isGlobal(capture) {
		return cexpr.OnlyGDB
	}
	return cexpr.NeedOf(capture.Expression)
}

func isGlobal(capture stacks.Capture) bool { return capture.Function == "" }

// Prepare compiles the globals, which can take gdb seconds. For an engine that never stops, it refuses the
// captures that would have no value at all.
func (c *Capturer) Prepare(ctx context.Context, processes []*walk.Process) error {
	prepared := map[*layout]bool{}
	for _, p := range processes {
		l := c.layoutOf(p)
		if prepared[l] || ctx.Err() != nil {
			continue
		}
		prepared[l] = true
		c.compileGlobals(l)
		globals := c.knownGlobals(l)
		c.planGlobals(l, globals, &liveMemory{space: p.Space, bringsIn: true})
		entries := c.compileAtEntries(l)
		if !c.NeverStops {
			continue
		}
		for i, capture := range c.captures {
			for _, p := range []*program{globals.of(i), entries.of(i)} {
				if p != nil && p.untranslated != "" {
					return fmt.Errorf("capture %s: the kernel engine cannot read %s (%s); use --engine snapshot", capture.Name, capture.Expression, p.untranslated)
				}
			}
		}
		if chains := len(c.Plan(p, new(any))); chains > readplan.MaxChains {
			return fmt.Errorf("the captures follow %d chains of pointers, and the kernel engine can follow %d; use --engine snapshot", chains, readplan.MaxChains)
		}
	}
	return nil
}

// Plan returns the chains of the globals, and then the guesses for what else the thread's next copy will need.
func (c *Capturer) Plan(p *walk.Process, notes *any) readplan.Plan {
	l := c.layoutOf(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	fixed := l.plan
	if l.globals == nil {
		fixed = c.latestPlan
	}
	guessed := l.latestGuess
	if g, _ := (*notes).(*guesses); g != nil && g.plan != nil {
		guessed = g.plan
	}
	room := max(readplan.MaxChains-len(fixed), 0)
	return slices.Concat(fixed, guessed[:min(len(guessed), room)])
}

// Extract gives the result a *Sample.
func (c *Capturer) Extract(walked *read.Walked, result *rounds.Result) read.Request {
	if *walked.Notes == nil {
		*walked.Notes = &guesses{}
	}
	s := c.newSample(walked, result.Addresses)
	result.Captured = s
	s.evaluate()
	switch {
	case !s.hasSlowWork():
		s.dropCopy()
	case walked.Wait != nil:
		walked.Wait(s.doSlowWork)
	default:
		s.keepCopy()
	}
	return read.Request{Short: s.betterNextTime, Volatile: s.unfinished || s.Applies()}
}

// Forget drops a process, and the programs that no other process can use.
func (c *Capturer) Forget(p *walk.Process) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.processes[p]; known != nil {
		c.release(known.layout)
		delete(c.processes, p)
	}
}
