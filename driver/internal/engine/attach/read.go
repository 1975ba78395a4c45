package attach

import (
	"pmprof/driver/internal/capture"
	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// stop is what must be read while a thread is stopped.
type stop struct {
	backtrace *gdb.Backtrace
	// walked replaces a backtrace that is not complete, unless it is nil.
	walked *walk.Addresses
	// captured is nil in a run without captures.
	captured *capture.Sample
	// at is set for a thread that was asleep. recognisable says that the same sleep can later be identified by slots.
	at           *proc.Syscall
	slots        []walk.Slot
	recognisable bool
}

// read reads a stopped thread's stack and captured values. sites are those that gdb knows.
func (d *debugger) read(shared engine.Shared, thread string, sites gdb.Sites, w *walker) (s stop, err error) {
	s.backtrace, err = d.Backtrace(patience, thread, sites, func() bool {
		s.walked, s.slots = w.walkStopped(d, thread)
		return s.walked != nil
	})
	if err == nil && shared.Capturer != nil {
		s.captured, err = w.captures.Read(shared.Capturer, w.code.Space, d.Session, thread, s.backtrace.Levels(), gdb.CapturePatience)
	}
	return s, err
}

// result gets the full names for a stop. The thread may be running again.
func (d *debugger) result(s stop) rounds.Result {
	result := rounds.Result{Addresses: s.walked}
	if s.captured != nil {
		result.Captured = s.captured
	}
	if s.walked != nil {
		return result
	}
	var err error
	result.Named, err = d.Named(s.backtrace.Frames) // The next command meets a failure again.
	if !s.backtrace.Complete || err != nil {
		result.Named = append(result.Named, walk.Truncated.Frame)
	}
	return result
}

func (p *process) readStopped(tid int, id string, asleep bool) (stop, error) {
	p.code.Tick()
	s, err := p.debugger.Load().read(p.Shared, id, p.siteInGDB, &p.walker)
	if err != nil {
		return s, err
	}
	if asleep {
		s.at = proc.SyscallOf(tid)
	}
	s.recognisable = s.at != nil && (s.captured == nil || !s.captured.Applies())
	if s.recognisable && s.walked == nil {
		s.slots, s.recognisable = findSlots(p.code, s.at, s.backtrace.Returns)
	}
	return s, nil
}

// siteInGDB is like site, but also nil where gdb's module is not the one that the process has now.
func (p *process) siteInGDB(pc unwind.PC) *module.Site {
	if m := module.Find(p.code.Mappings(), pc.Within()); m == nil || !p.debugger.Load().Layout.Has(m) {
		return nil
	}
	return p.site(pc)
}

// resultOf turns a stop into a result, and remembers the sleep. The thread may be running again.
func (p *process) resultOf(tid int, s stop) rounds.Result {
	if len(s.backtrace.Frames) == 0 && !proc.Alive(tid) {
		return rounds.Result{}
	}
	result := p.debugger.Load().result(s)
	if s.recognisable {
		p.known.learn(tid, s.at, s.slots, result)
	}
	return result
}

// readUnstopped reads a thread that gdb cannot stop. If that sleeps, the result is the whole stack where
// the walk can do with what /proc shows, and otherwise just the innermost function.
func (p *process) readUnstopped(tid int) rounds.Result {
	call := proc.SyscallOf(tid)
	if call == nil {
		return rounds.Result{Addresses: walk.Unknown}
	}
	if p.canWalk() {
		addresses, _ := p.walk(call.Registers())
		if still := proc.SyscallOf(tid); addresses != nil && still != nil && *still == *call {
			return rounds.Result{Addresses: addresses}
		}
	}
	var frames []stacks.Frame
	if site := p.siteInGDB(unwind.PC{Address: call.PC}); site != nil {
		name, _ := p.debugger.Load().Symbol(patience, call.PC)
		frames = append(frames, site.Finish(site.Join(stacks.Frame{Name: name}), p.GDB.DebugDirs))
	}
	return rounds.Result{Named: append(frames, walk.Truncated.Frame)}
}
