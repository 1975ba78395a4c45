// Package driver samples processes: a process in, rounds of named stacks out. It keeps the schedule
// and the pause budget, over one of its engines. It runs no code in a process, and however the program
// ends, the process runs on, untraced.
//
// # What it changes in the calling program
//
// The snapshot engine changes two of the signal handlers that Go has installed, for good. It adds
// SA_NOCLDSTOP to that of SIGCHLD, so a child that stops raises no signal any more. It takes SA_RESTART
// from that of signal 62, which it aims at its own thread to end a wait; do not use that signal.
//
// The gdb engine runs the calling program a second time, as a guard that outlives it. That happens
// in an init function of this package, before main.
package driver

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"pmprof/driver/internal/capture"
	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/engine/attach"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/symbols"
	"pmprof/driver/internal/threads"
)

// Open makes every check that can be made without stopping a thread. Close the sampler afterwards.
func Open(o Options) (*Sampler, error) {
	o.Rate = cmp.Or(o.Rate, DefaultRate)
	o.MaxPause = cmp.Or(o.MaxPause, DefaultMaxPause)
	o.Engine = cmp.Or(o.Engine, Auto)
	if err := o.check(); err != nil {
		return nil, optionsError{err}
	}
	o.PIDs = slices.Compact(slices.Sorted(slices.Values(o.PIDs)))
	for _, pid := range o.PIDs {
		if err := proc.CheckReadable(pid); err != nil {
			return nil, fmt.Errorf("attach to %d: %w", pid, err)
		}
	}
	awaitUnlocked(o.PIDs)
	if err := checkTIDs(o); err != nil {
		return nil, err
	}
	debugger, err := debuggerOptions(o)
	if err != nil {
		return nil, err
	}
	counts := &meter.Meter{}
	library := module.NewCache()
	library.Note = counts.Note
	noteLackOfGDB(debugger, counts.Note)
	s := &Sampler{options: o, shared: engine.Shared{
		Modules: library, Namer: symbols.New(debugger, counts.Note), Meter: counts,
		GDB: debugger, Rate: o.Rate, MaxPause: o.MaxPause, IgnoreSeccomp: o.IgnoreSeccomp, EngineNamed: o.Engine != Auto,
	}}
	if len(o.Captures) > 0 {
		s.shared.Capturer = capture.New(o.Captures, s.shared.Namer, counts, debugger.Lacking == nil)
		s.shared.Extractors = append(s.shared.Extractors, s.shared.Capturer)
	}
	if o.foreign() {
		s.openForeign()
	} else if err := s.openLocal(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Sampler) openForeign() {
	o := &s.options
	if o.Core != "" {
		o.Rounds = 1
	}
	o.Engine = GDB
	s.engine = attach.NewForeign(s.shared, attach.Place{Core: o.Core, Executable: o.Executable, Remote: o.Remote}, o.Selection)
}

func (s *Sampler) openLocal() error {
	o := &s.options
	targets := threads.Targets{Follow: o.Follow, Children: o.Children, Selection: o.Selection, Exited: o.Exited}
	var err error
	if targets.Group, err = o.group(); err != nil {
		return err
	}
	if targets.Group != nil {
		o.Engine = Kernel
		o.Children = false
		targets.Children = false // The group alone says which children count.
		s.shared.Modules.OpenOnDemand()
		allowManyFiles()
	}
	roster := threads.NewRoster(targets, s.shared.Modules, s.shared.Meter)
	s.addRuntimes(roster)
	// An engine takes a moment to create, so that is done before a command starts.
	chosen, err := chooseEngine(o, s.shared, roster)
	if err != nil && targets.Group != nil {
		return fmt.Errorf("only the kernel engine samples a control group, a unit or the host, and %w", err)
	} else if err != nil {
		return err
	}
	if o.Command != nil {
		if err := o.Command.Start(); err != nil {
			chosen.engine.Close()
			return fmt.Errorf("start the command: %w", err)
		}
		o.PIDs = []int{o.Command.Process.Pid}
		if chosen.obstacle(o) != nil { // Only now is it known what kind of program that is.
			chosen.engine.Close()
			if chosen, err = chooseEngine(o, s.shared, roster); err != nil {
				return err
			}
		}
	}
	o.Engine = chosen.name
	s.engine = chosen.engine
	if s.shared.Capturer != nil {
		s.shared.Capturer.NeverStops = !chosen.traces
	}
	if chosen.traces {
		err = checkUntraced(o.PIDs)
	}
	if err == nil {
		err = roster.Open(o.PIDs, chosen.engine)
	}
	if err != nil {
		s.Close()
	}
	return err
}

// awaitUnlocked waits up to a second for processes whose address spaces are locked. That outlasts a large
// fork or munmap, and so a single round still gets their stacks.
func awaitUnlocked(pids []int) {
	deadline := time.Now().Add(time.Second)
	for slices.ContainsFunc(pids, proc.ProbeLock) && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
}

func checkUntraced(pids []int) error {
	for _, pid := range pids {
		if err := proc.CheckUntraced(pid); err != nil {
			return fmt.Errorf("attach to %d: %w", pid, err)
		}
	}
	return nil
}

func checkTIDs(o Options) error {
	if len(o.PIDs) == 0 || o.Children {
		return nil
	}
	for _, tid := range o.Selection.TIDs {
		if status, err := proc.ReadStatus(tid); err != nil || !slices.Contains(o.PIDs, status.TGID) {
			return fmt.Errorf("select thread %d: it is no thread of process %v; list them with ps -L -p %d", tid, o.PIDs[0], o.PIDs[0])
		}
	}
	return nil
}

func debuggerOptions(o Options) (gdb.Options, error) {
	debugger := gdb.Options{Debuginfod: o.Debuginfod}
	for _, dir := range o.DebugDirs {
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return debugger, fmt.Errorf("search %s for debug files: %w", dir, cmp.Or(err, errors.New("it is not a folder")))
		}
		absolute, _ := filepath.Abs(dir)
		debugger.DebugDirs = append(debugger.DebugDirs, absolute)
	}
	var err error
	debugger.Program, err = gdb.Find(o.GDB)
	if lack, ok := errors.AsType[*gdb.LackError](err); ok {
		debugger.Lacking = lack
		if need := o.needForGDB(); need != "" {
			return debugger, fmt.Errorf("%s: %w", need, lack)
		}
		return debugger, nil
	}
	if err == nil && o.Debuginfod && debugger.Program.Lacks("debuginfod") {
		err = fmt.Errorf("use debuginfod: %s was built without it; name another gdb with --gdb", debugger.Program.Path)
	}
	return debugger, err
}

// needForGDB says what of the options cannot be done without gdb, or "".
func (o *Options) needForGDB() string {
	switch {
	case o.foreign():
		return "read a core file or a gdbserver"
	case o.Engine == GDB:
		return "use the gdb engine"
	case slices.ContainsFunc(o.Captures, capture.NeedsGDB):
		return "capture values"
	case o.Debuginfod:
		return "use debuginfod"
	}
	return ""
}

// noteLackOfGDB says what a run without gdb misses, unless that is the user's wish.
func noteLackOfGDB(debugger gdb.Options, note func(format string, args ...any)) {
	if lack, ok := errors.AsType[*gdb.LackError](debugger.Lacking); ok && !lack.Chosen {
		note("names come from symbol tables alone, without inlined frames or lines: %v", lack)
	}
}
