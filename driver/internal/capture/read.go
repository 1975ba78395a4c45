package capture

import (
	"maps"
	"slices"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Result is the outcome of the captures that apply to one stack.
type Result struct {
	gdb.Captured
	// LacksMemory says that another moment would record more, and LacksRegisters that a stop would tell more
	// of a sleeping thread.
	LacksMemory, LacksRegisters bool

	// forGDB holds the captures that gdb could read only from a thread that stands still.
	forGDB []stacks.Capture
	// depth is the number of frames among which gdb has to look for their functions.
	depth int
}

// Applies says whether the stack has any capture, with a value or without.
func (r *Result) Applies() bool { return len(r.Values)+len(r.Reasons) > 0 }

// NeedsGDB says that ReadLive would get more values.
func (r *Result) NeedsGDB() bool { return len(r.forGDB) > 0 }

// SameCaptures says whether the same captures apply to two stacks.
func (r *Result) SameCaptures(other *Result) bool { return slices.Equal(r.names(), other.names()) }

func (r *Result) names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(r.Values)), maps.Keys(r.Reasons))
	slices.Sort(names)
	return names
}

func (r *Result) give(name, value string) {
	if r.Values == nil {
		r.Values = map[string]string{}
	}
	if _, given := r.Values[name]; !given { // Of several captures with one name, the first that has a value counts.
		r.Values[name] = value
	}
	delete(r.Reasons, name)
}

// miss records why a capture has no value, unless another of the same name has given one.
func (r *Result) miss(name, reason string) {
	if r.Reasons == nil {
		r.Reasons = map[string]string{}
	}
	if _, given := r.Values[name]; !given {
		r.Reasons[name] = reason
	}
}

// Read returns the values at a moment that was recorded, whose stack has the addresses. It may wait for gdb.
func (c *Capturer) Read(m *Moment, addresses *walk.Addresses) *Result {
	space := m.code.Space
	m.code.Mappings = space.Mappings() // The walk may have found new ones.
	result := &Result{}
	globals := c.globals(space)
	var untranslated []stacks.Capture
	for i, capture := range c.captures {
		var p *program
		var site *module.Site
		switch {
		case capture.Function != "":
			p, site = c.innermost(space, addresses, i)
		case globals != nil:
			p = globals[i]
		}
		if p != nil && !c.run(m, p, site, capture.Name, result) || p == nil && c.liesBeyond(addresses, capture) {
			untranslated = append(untranslated, capture)
		}
	}
	if len(untranslated) > 0 {
		c.readByGDB(m, addresses, untranslated, result)
	}
	return result
}

// Complete is Read for a thread that seems not to have run since the moment, so that more of its memory may
// be read. The result counts only if it has still not run afterwards.
func (c *Capturer) Complete(m *Moment, addresses *walk.Addresses) *Result {
	m.live = true
	m.unreadable = m.unreadable[:0]
	return c.Read(m, addresses)
}

// innermost returns the program of a capture in the innermost frame of its function, and that frame's site.
func (c *Capturer) innermost(space *module.Space, addresses *walk.Addresses, capture int) (*program, *module.Site) {
	for _, site := range addresses.Sites {
		if compiled := c.programsAt(space, site); compiled != nil && compiled[capture] != nil {
			c.layoutOf(space).latest[functionOf(site)] = compiled
			return compiled[capture], site
		}
	}
	return nil, nil
}

// liesBeyond says whether a capture's function may be among the frames that only gdb can unwind to.
func (c *Capturer) liesBeyond(addresses *walk.Addresses, capture stacks.Capture) bool {
	return addresses.Unfinished != nil && capture.Function != "" && mayBeOn(c.name(addresses), capture)
}

// run adds a program's outcome to the result, or returns false if gdb has to take over. site is nil for a global.
func (c *Capturer) run(m *Moment, p *program, site *module.Site, name string, result *Result) bool {
	if p.missing != "" {
		result.miss(name, p.missing)
		return true
	}
	f, reached := m.frameAt(site)
	if !reached {
		return false
	}
	if p.clobberedByCalls && f.inCall {
		result.miss(name, gdb.Clobbered)
		return true
	}
	if p.untranslated != "" {
		c.meter.Note("capture %s is slow at some places, where it takes gdb and may hold the thread for milliseconds: %s", name, p.untranslated)
		return false
	}
	value, failed := p.fetch(f, m.text[:])
	switch failed.cause {
	case none:
		text, formatted := p.format(value)
		if formatted {
			result.give(name, text)
		}
		return formatted
	case lacksRegister:
		result.LacksRegisters = true
	case lacksMemory:
		if !m.wasUnreadable(failed.address) {
			result.LacksMemory = true
			result.miss(name, "no stop came to copy the memory that it needs")
			return true
		}
		result.LacksMemory = c.bringIn(m, failed.address) || result.LacksMemory
	}
	result.miss(name, failed.reason())
	return true
}

// bringIn has the kernel fetch a page of a module, such as that of a string which the process has not looked at
// itself, and says whether it did. Any other page may be one that a read would have to wait for without end.
func (c *Capturer) bringIn(m *Moment, address uint64) (present bool) {
	if moduleAt(m.code.Mappings, address) != nil {
		tid := m.code.Space.TID
		c.slowly(func() { present = proc.ReadMemory(tid, address, make([]byte, 1)) == 1 })
	}
	return present
}
