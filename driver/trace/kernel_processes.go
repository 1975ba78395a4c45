package trace

// This file keeps the uprobes of each process in step with its modules.

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/walk"
	"pmprof/driver/trace/internal/code"
	"pmprof/driver/trace/internal/uprobe"
)

// image is a process under the kernel engine, while it runs one program.
type image struct {
	*process
	// code is replaced whenever the modules change, and program is the path of the main one.
	code    *walk.Process
	program string
	// sharesMemory says that it is the child of a vfork.
	sharesMemory bool
	attachments  []*attachment
	// watched holds the modules that have been searched for the loader's hook.
	watched map[placed]bool
}

// placed is a module at an address.
type placed struct {
	module *module.Module
	bias   uint64
}

func placeOf(m *module.Mapping) placed { return placed{m.Module, m.Bias} }

// attachment is some uprobes in one module of one process.
type attachment struct {
	*uprobe.Group
	placed
	// onHit takes each hit, and onDetach, unless it is nil, is called when the module or the process is gone.
	onHit    func(h *uprobe.Hit)
	onDetach func()
}

// update reads a process's modules, and brings its probes up to date.
func (s *kernelSession) update(p *image) error {
	tid, alive := proc.LiveThread(p.PID)
	if s.shared.ctx.Err() != nil || !alive {
		return nil
	}
	space := s.shared.modules.NewSpace(tid)
	space.Reload()
	if p.code != nil && slices.Equal(modulesOf(space), modulesOf(p.code.Space)) || len(space.Mappings()) == 0 {
		space.Close()
		return nil
	}
	s.dropCode(p)
	p.code = walk.NewProcess(space)
	p.program = proc.Program(tid)
	present := modulesOf(space)
	s.detach(p, func(a *attachment) bool { return !slices.Contains(present, a.placed) })
	maps.DeleteFunc(p.watched, func(at placed, _ bool) bool { return !slices.Contains(present, at) })
	var err error
	if proc.Is32Bit(p.PID) {
		s.shared.note("%s is a 32-bit program, which was not traced; use --engine gdb", p.program)
		return nil
	}
	for _, m := range space.Mappings() {
		if m.Module != nil && !p.watched[placeOf(m)] {
			p.watched[placeOf(m)] = true
			p.modules[m.Module] = true
			err = errors.Join(err, s.watchLoader(p, m))
		}
	}
	if err = errors.Join(err, s.observer.addProbes(p)); err != nil && s.shared.Begun() {
		s.shared.note("%v", err) // What was gathered so far is worth more than this process.
		return nil
	}
	return err
}

func modulesOf(space *module.Space) (modules []placed) {
	for _, m := range space.Mappings() {
		if m.Module != nil {
			modules = append(modules, placeOf(m))
		}
	}
	return modules
}

// loaderHook is the function that the loaders of glibc and musl call for debuggers, before and after each
// change to the libraries. No code of a new library has run by then.
const loaderHook = "_dl_debug_state"

// watchLoader holds a process at its loader's hook, if the module has that.
func (s *kernelSession) watchLoader(p *image, m *module.Mapping) error {
	address := s.loaderHooks.Load(m.Module, func(m *module.Module) uint64 {
		for _, symbol := range m.OwnSymbols() {
			if symbol.Name == loaderHook {
				return symbol.Start
			}
		}
		return 0
	}, maxCached)
	if address == 0 {
		return nil
	}
	_, err := s.attach(p, m, []uprobe.Probe{{Address: address, Hold: true}}, func(*uprobe.Hit) { s.libraryChanged(p) })
	return err
}

// attach puts probes into one module of a process. It returns nil if the process has gone, or the run has ended.
func (s *kernelSession) attach(p *image, m *module.Mapping, probes []uprobe.Probe, onHit func(*uprobe.Hit)) (*attachment, error) {
	if len(probes) == 0 {
		return nil, nil
	}
	if status, _ := proc.ReadStatus(p.PID); status.Dead() && status.Threads > 1 {
		return nil, fmt.Errorf("put probes into process %d: %w; use --engine gdb", p.PID, errNoMainThread)
	}
	// A module may be an image that pmprof has rebuilt, while this is the very file that is mapped. But it lasts only
	// as long as the mapping does.
	path := proc.Path(p.code.TID, fmt.Sprintf("map_files/%x-%x", m.Start, m.End))
	if _, err := os.Stat(path); err != nil || sameFile(path, m.Module.OpenPath()) {
		path = m.Module.OpenPath()
	}
	group, err := s.shared.uprobes.Attach(p.PID, path, m.Module.File, probes)
	if err != nil {
		if _, alive := proc.LiveThread(p.PID); !alive || s.shared.ctx.Err() != nil {
			return nil, nil
		}
		return nil, fmt.Errorf("put probes into %s: %w", m.Module.Path, err)
	}
	for _, refused := range group.Refused {
		s.shared.noteUnprobed(m.Module, probes[refused].Address)
	}
	s.hasProbes = s.hasProbes || probes[0].Stack || probes[0].Once
	a := &attachment{Group: group, placed: placeOf(m), onHit: onHit}
	p.attachments = append(p.attachments, a)
	s.attachments[group.ID] = a
	return a, nil
}

// detach removes some of a process's attachments.
func (s *kernelSession) detach(p *image, which func(*attachment) bool) {
	p.attachments = slices.DeleteFunc(p.attachments, func(a *attachment) bool {
		if !which(a) {
			return false
		}
		a.Detach()
		delete(s.attachments, a.ID)
		if a.onDetach != nil {
			a.onDetach()
		}
		return true
	})
}

func (s *kernelSession) dropCode(p *image) {
	if p.code != nil {
		s.observer.forgetCode(p.code)
		p.code.Close()
	}
}

// forget drops a process that has exited or has run exec, if it is known.
func (s *kernelSession) forget(pid int, at time.Time) {
	if p := s.images[pid]; p != nil {
		s.observer.ended(p, at)
		s.detach(p, func(*attachment) bool { return true })
		s.dropCode(p)
		delete(s.images, pid)
	}
}

// uprobeFor returns where the uprobe for an address of a module goes, and warns if there is no safe place.
func (r *run) uprobeFor(m *module.Module, address uint64) (probed code.Uprobe, safe bool) {
	probed, safe = r.file(m).UprobeFor(address)
	if !safe {
		r.noteUnprobed(m, address)
	}
	return probed, safe
}

func (r *run) noteUnprobed(m *module.Module, address uint64) {
	name, offset := m.Symbol(address)
	r.note("the kernel cannot probe the instruction at %s+%d in %s, so it is never seen to run; --engine gdb can", name, offset, m.Path)
}
