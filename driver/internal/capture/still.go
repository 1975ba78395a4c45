package capture

// A plan cannot foresee every address: an index may change between two copies, and a plan has only so many chains.
// This file reads such memory from a thread that stands still, for the engines that can make it do so.

import (
	"slices"
	"time"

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

// Attached is what the gdb engine keeps for each process. That engine has its own gdb evaluate the captures, but for
// those that gdb cannot read or would read in the wrong place. The zero value is ready.
type Attached struct {
	process
	// forGDB holds the captures that are left to gdb, and moved the variables of theirs that the loader has moved.
	forGDB []stacks.Capture
	moved  map[string]gdb.Moved
}

// Read returns the captures of a thread that a gdb has stopped. patience is how long that gdb may evaluate them.
func (a *Attached) Read(c *Capturer, space *module.Space, session *gdb.Session, thread string, frames []gdb.Frame, patience time.Duration) (*Sample, error) {
	s := &Sample{capturer: c}
	if mappings := space.Mappings(); !a.isCurrent(mappings) {
		a.compile(c, mappings)
	}
	var f *bytecode.Frame
	for i, p := range a.layout.globals {
		if p == nil {
			continue
		}
		if f == nil {
			pointer := session.ThreadPointer(max(patience, time.Minute), thread)
			f = &bytecode.Frame{ThreadPointer: pointer, Memory: &liveMemory{space: space, bringsIn: space.Memory != nil}}
		}
		if value, err := p.fetch(f); err != nil {
			s.Miss(c.captures[i].Name, err.Error())
		} else if text, formatted := p.format(value); formatted {
			s.Give(c.captures[i].Name, text)
		}
	}
	byGDB, err := session.Capture(time.Now().Add(patience), thread, frames, a.forGDB, a.moved)
	s.Add(byGDB)
	return s, err
}

func (a *Attached) compile(c *Capturer, mappings []*module.Mapping) {
	*a = Attached{process: process{mappings, &layout{globals: make(programs, len(c.captures))}}, moved: map[string]gdb.Moved{}}
	for i, capture := range c.captures {
		if need := needOf(capture); need == cexpr.NoGDB || need == cexpr.NeverGDB {
			if p := c.compileWithoutGDB(mappings, capture.Expression); p.missing == "" || need == cexpr.NeverGDB {
				a.layout.globals[i] = p
				continue
			}
		}
		a.forGDB = append(a.forGDB, capture)
		for _, name := range gdb.Names(capture.Expression) {
			if moved, found := (processSymbols{c, mappings}).moved(name); found {
				a.moved[name] = moved
			}
		}
	}
}
