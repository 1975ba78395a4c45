package attach

import (
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/round"
	"pmprof/driver/internal/unwind"
	"pmprof/stacks"
)

func (p *process) readStopped(tid int, id string, asleep bool) (stop, error) {
	p.space.Tick()
	s, err := p.link.Load().read(p.settings, id, p.siteInGDB, p.walker, p.image(tid))
	if err != nil {
		return s, err
	}
	if asleep {
		s.at = proc.WaitOf(tid)
	}
	if s.known = s.at != nil && len(s.captured.Values)+len(s.captured.Reasons) == 0; s.known && s.walked == nil {
		s.slots, s.known = findSlots(tid, s.at, s.backtrace.Returns)
	}
	return s, nil
}

func (p *process) image(tid int) image {
	return image{p.space.Mappings(), p.site, func(address uint64, size int) []byte {
		data := make([]byte, size)
		return data[:proc.ReadMemory(tid, address, data)]
	}}
}

// site is nil where the process has no code, or not the module that it had.
func (p *process) site(pc unwind.PC) *module.Site {
	if m := module.Find(p.space.Mappings(), pc.Within()); m == nil || !p.space.InPlace(m, nil) {
		return nil
	}
	return p.space.Site(pc)
}

// siteInGDB is also nil where gdb has another module than the process.
func (p *process) siteInGDB(pc unwind.PC) *module.Site {
	if m := module.Find(p.space.Mappings(), pc.Within()); m == nil || !p.layout.Has(m) {
		return nil
	}
	return p.site(pc)
}

// name turns a stop into a reading, and remembers the wait. The thread may be running again.
func (p *process) name(tid int, s stop) reading {
	if len(s.backtrace.Frames) == 0 {
		if _, err := proc.ReadStatus(tid); err != nil {
			return reading{}
		}
	}
	trace := p.link.Load().trace(s, &p.table)
	if s.known {
		p.memory.learn(tid, s.at, s.slots, trace)
	}
	return reading{trace, s.captured.Values}
}

// unread is the trace of a thread that gdb cannot stop. If that sleeps, it is the whole stack where the
// walk can do with what /proc shows, and else just the innermost function.
func (p *process) unread(tid int) round.Trace {
	wait := proc.WaitOf(tid)
	if wait == nil {
		return round.Named{Known: round.Build(&p.table, nil, false)}
	}
	if isAMD64(p.space.Mappings()) {
		trace, _ := p.walker.from(ptrace.WaitRegisters(wait), p.image(tid))
		if still := proc.WaitOf(tid); trace != nil && still != nil && *still == *wait {
			return trace
		}
	}
	var frames []stacks.Frame
	if site := p.siteInGDB(unwind.PC{Address: wait.PC}); site != nil {
		name, _ := p.link.Load().Symbol(patience, wait.PC)
		frames = append(frames, gdb.Merge(site, stacks.Frame{Name: name}))
	}
	return round.Named{Known: round.Build(&p.table, frames, false)}
}
