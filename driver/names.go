package driver

import (
	"errors"
	"slices"

	"pmprof/driver/internal/debugfile"
	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/symbols"
	"pmprof/stacks"
)

// FreeMemory ends the gdb that names frames, and says whether there was one. The run goes on with a new gdb, which
// is spared the largest debug info if need be.
func (s *Sampler) FreeMemory() bool { return s.shared.Namer.FreeMemory() }

// maxRenamed bounds the caches of a Renamer, which start anew when they are full.
const maxRenamed = 1 << 20

// Renamer is the stage that names recorded frames afterwards, from debug files that the run did not have.
// It needs neither the process nor its files. One goroutine uses it.
type Renamer struct {
	namer     *symbols.Namer
	notes     meter.Meter
	debugDirs []string
	// servers are the debuginfod servers to ask.
	servers []debugfile.Server
	// modules holds each module's debug file, or nil if it has none. A recording has few.
	modules map[debugfile.Identity]*module.Module

	table  stacks.Table
	frames stacks.Cache[*stacks.Frame, []*stacks.Frame]
	stacks stacks.Cache[*stacks.Stack, *stacks.Stack]
	// improved says that some frame has gained a name or a line.
	improved bool
}

// NewRenamer reads GDB, DebugDirs and Debuginfod of the options. Close the renamer afterwards.
func NewRenamer(o Options) (*Renamer, error) {
	var servers []debugfile.Server
	if o.Debuginfod {
		servers = debugfile.Servers()
		if len(servers) == 0 {
			return nil, optionsError{errors.New("debuginfod needs a server; set DEBUGINFOD_URLS")}
		}
	}
	debugger, err := debuggerOptions(Options{GDB: o.GDB, DebugDirs: o.DebugDirs})
	if err != nil {
		return nil, err
	}
	// gdb itself fetches only what a debug file refers to, as after dwz.
	debugger.Debuginfod = o.Debuginfod
	r := &Renamer{debugDirs: debugger.DebugDirs, servers: servers, modules: map[debugfile.Identity]*module.Module{}}
	noteLackOfGDB(debugger, r.notes.Note)
	r.namer = symbols.New(debugger, r.notes.Note)
	return r, nil
}

// Apply replaces the stacks of the round's samples.
func (r *Renamer) Apply(round *stacks.Round) {
	r.table.ForgetIfFull(maxRenamed)
	for i := range round.Samples {
		round.Samples[i].Stack = r.stack(round.Samples[i].Stack)
	}
}

func (r *Renamer) stack(recorded *stacks.Stack) *stacks.Stack {
	if recorded == nil || r.stacks[recorded] != nil {
		return r.stacks[recorded]
	}
	renamed := r.stack(recorded.Parent())
	for _, frame := range slices.Backward(r.frames.Load(recorded.Leaf(), r.framesFor, maxRenamed)) {
		renamed = r.table.Push(renamed, frame)
	}
	r.stacks.Put(recorded, renamed, maxRenamed)
	return renamed
}

// framesFor returns the frames that take a frame's place, innermost first.
func (r *Renamer) framesFor(recorded *stacks.Frame) []*stacks.Frame {
	unchanged := []*stacks.Frame{recorded}
	if recorded.File != "" || recorded.Inlined || recorded.Address == 0 || recorded.Kernel {
		return unchanged
	}
	m := r.module(debugfile.Identity{Path: recorded.Module, BuildID: recorded.BuildID})
	if m == nil {
		return unchanged
	}
	known := stacks.Frame{Module: recorded.Module, BuildID: recorded.BuildID, Offset: recorded.Offset}
	frames := r.namer.NameSite(&module.Site{Module: m, Address: recorded.Address, Frame: known})
	if frames[0].Name == "" {
		return unchanged
	}
	r.improved = r.improved || *frames[0] != *recorded
	return frames
}

// module returns a module's debug file, which stands in for the module, or nil.
func (r *Renamer) module(id debugfile.Identity) *module.Module {
	if m, known := r.modules[id]; known {
		return m
	}
	r.modules[id] = nil
	file, err := id.FindOrFetch(r.debugDirs, r.servers)
	r.notes.NoteIf(err != nil, "a debug file could not be fetched: %v", err)
	if file != nil {
		r.modules[id] = module.New(file)
	}
	return r.modules[id]
}

// Notes returns the warnings so far.
func (r *Renamer) Notes() []string {
	r.notes.NoteIf(!r.improved, "no frame gained a name or a line; that takes a recording that has addresses, and a debug file with the build id of one of its modules")
	var info stacks.Info
	r.notes.Fill(&info)
	return info.Notes
}

// Close ends gdb and frees the debug files.
func (r *Renamer) Close() {
	r.namer.Close()
	for _, m := range r.modules {
		if m != nil {
			m.Close()
		}
	}
}
