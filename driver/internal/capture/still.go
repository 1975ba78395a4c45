package capture

// A plan cannot foresee every address: an index may change between two copies, and a plan has only so many chains.
// This file reads such memory from a thread that stands still, for the engines that can make it do so.

import (
	"slices"

	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/capture/cexpr"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/gdb/offline"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Completer adds to a copy all the memory that its captures read.
type Completer struct {
	capturer *Capturer
	layout   *layout
	code     module.Peek
	// evaluator is nil unless gdb is to read what it lacked in an earlier sample.
	evaluator *offline.Evaluator
	earlier   *Sample
}

// NewCompleter returns a completer for one copy of a process's thread.
func (c *Capturer) NewCompleter(p *walk.Process) *Completer {
	return &Completer{capturer: c, layout: c.layoutOf(p), code: module.Peek{Mappings: p.Mappings(), Space: p.Space}}
}

// NeedsLiveGDB says that gdb asked for more than the copy holds.
func (s *Sample) NeedsLiveGDB() bool { return len(s.forGDB) > 0 }

// ReserveGDB waits until gdb is free, if an earlier sample needs it, so that no thread is held for that wait.
// Call Close afterwards.
func (c *Completer) ReserveGDB(earlier *Sample) {
	if earlier.NeedsLiveGDB() {
		c.earlier = earlier
		c.evaluator = c.capturer.namer.Reserve(c.layout.mappings)
	}
}

// Close frees gdb for others. It may wait for it.
func (c *Completer) Close() {
	if c.evaluator != nil {
		c.evaluator.Done()
	}
}

// Read returns a copy's planned memory and all else that the captures read. The thread must not have run since the copy
// was made. Read reads no file, and waits for gdb no longer than gdb.CapturePatience.
func (c *Completer) Read(copied walk.Copy) unwind.Memory {
	live := &liveMemory{space: c.code.Space, recorded: slices.Concat(copied.Memory, copied.Planned)}
	// left says of each capture that no inner frame has served it.
	left := slices.Repeat([]bool{true}, len(c.capturer.captures))
	run := func(compiled programs, f *frame) {
		f.Memory = live
		for i, p := range compiled {
			if p != nil && left[i] {
				left[i] = false
				_, _ = p.fetch(&f.Frame) // The sample of this copy meets any failure again.
			}
		}
	}
	run(c.capturer.knownGlobals(c.layout), leafOf(copied))
	eachFrame(copied, &c.code, func(site *module.Site, f *frame) bool {
		if site != nil {
			compiled, _ := c.capturer.knownAt(c.layout, site)
			run(compiled, f)
		}
		return slices.Contains(left, true)
	})
	if c.evaluator != nil {
		memory := &memoryForGDB{memory: live}
		evaluate(c.evaluator, memory.view(copied.Registers), gdb.CapturePatience, c.earlier.depth, c.earlier.forGDB)
		memory.close()
	}
	return live.recorded[len(copied.Memory):]
}

// Finished returns the sample for values that the gdb engine has read.
func (c *Capturer) Finished(captured gdb.Captured) *Sample {
	return &Sample{Captured: captured, capturer: c}
}

// Attached is what the gdb engine keeps for each process. That engine has its own gdb evaluate the captures, but for
// those that gdb cannot read or would read in the wrong place. The zero value is ready.
type Attached struct {
	process
	// ForGDB holds the captures that Read leaves to gdb, and Moved the variables of theirs that the loader has moved.
	ForGDB []stacks.Capture
	Moved  map[string]gdb.Moved
}

// Read returns the values of a stopped thread that need no gdb. threadPointer is called only if there are any.
func (a *Attached) Read(c *Capturer, space *module.Space, threadPointer func() uint64) (captured gdb.Captured) {
	if mappings := space.Mappings(); !a.isCurrent(mappings) {
		a.compile(c, mappings)
	}
	var f *bytecode.Frame
	for i, p := range a.layout.globals {
		if p == nil {
			continue
		}
		if f == nil {
			f = &bytecode.Frame{ThreadPointer: threadPointer(), Memory: &liveMemory{space: space, bringsIn: space.Memory != nil}}
		}
		if value, err := p.fetch(f); err != nil {
			captured.Miss(c.captures[i].Name, err.Error())
		} else if text, formatted := p.format(value); formatted {
			captured.Give(c.captures[i].Name, text)
		}
	}
	return captured
}

func (a *Attached) compile(c *Capturer, mappings []*module.Mapping) {
	*a = Attached{process: process{mappings, &layout{globals: make(programs, len(c.captures))}}, Moved: map[string]gdb.Moved{}}
	for i, capture := range c.captures {
		if need := needOf(capture); need == cexpr.NoGDB || need == cexpr.NeverGDB {
			if p := c.compileWithoutGDB(mappings, capture.Expression); p.missing == "" || need == cexpr.NeverGDB {
				a.layout.globals[i] = p
				continue
			}
		}
		a.ForGDB = append(a.ForGDB, capture)
		for _, name := range gdb.Names(capture.Expression) {
			if moved, found := (processSymbols{c, mappings}).moved(name); found {
				a.Moved[name] = moved
			}
		}
	}
}
