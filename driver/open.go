// Package driver samples processes: a process in, rounds of named stacks out. It keeps the schedule
// and the pause budget, over one of two engines. It never writes to a process or runs code in it, and
// however the program ends, the process runs on, untraced.
//
// The gdb engine runs the calling program a second time, as a guard that outlives it. That happens
// in an init function of this package, before main.
package driver

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"pmprof/driver/internal/attach"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/round"
	"pmprof/driver/internal/snapshot"
)

// Open makes every check that can be made without stopping a thread. Close the sampler afterwards.
func Open(o Options) (*Sampler, error) {
	o.Rate, o.MaxPause, o.Engine = cmp.Or(o.Rate, DefaultRate), cmp.Or(o.MaxPause, DefaultMaxPause), cmp.Or(o.Engine, Auto)
	if err := o.check(); err != nil {
		return nil, optionsError{err}
	}
	o.PIDs = slices.Compact(slices.Sorted(slices.Values(o.PIDs)))
	for _, pid := range o.PIDs {
		if err := proc.Check(pid); err != nil {
			return nil, err
		}
	}
	if err := checkTIDs(o); err != nil {
		return nil, err
	}
	debugger, err := debuggerOptions(o)
	if err != nil {
		return nil, err
	}
	s := &Sampler{options: o, meter: &round.Meter{}}
	if o.foreign() {
		if o.Core != "" {
			s.options.Rounds = 1
		}
		s.options.Engine = GDB
		s.source = attach.NewForeign(attach.Place{Core: o.Core, Executable: o.Executable, Remote: o.Remote}, o.Selection, debugger, o.Captures, s.meter)
		return s, nil
	}
	if o.Command != nil {
		if err := o.Command.Start(); err != nil {
			return nil, fmt.Errorf("start the command: %w", err)
		}
		s.options.PIDs = []int{o.Command.Process.Pid}
	}
	if err := s.openLocal(debugger); err != nil {
		return nil, err
	}
	return s, nil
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
	if debugger.Program, err = gdb.Find(o.GDB); err == nil && o.Debuginfod && debugger.Program.Lacks("debuginfod") {
		err = fmt.Errorf("use debuginfod: %s was built without it; name another gdb with --gdb", debugger.Program.Path)
	}
	return debugger, err
}

func (s *Sampler) openLocal(debugger gdb.Options) error {
	o := &s.options
	obstacle := snapshotObstacle(o.PIDs)
	r := &roster{selection: o.Selection, children: o.Children, meter: s.meter, members: map[int]*member{}}
	switch {
	case o.Engine == Snapshot && obstacle != "":
		return fmt.Errorf("the snapshot engine cannot serve: %s; use the gdb engine", obstacle)
	case o.Engine == GDB || obstacle != "":
		o.Engine, r.engine, r.traced = GDB, attach.New(debugger, o.Captures, s.meter), true
	default:
		o.Engine, r.engine = Snapshot, snapshot.New(debugger, o.Captures, s.meter)
	}
	for _, pid := range o.PIDs {
		if err := r.add(pid); err != nil {
			r.Close()
			return fmt.Errorf("attach to %d: %w", pid, err)
		}
	}
	r.addDescendants(o.PIDs)
	s.source = r
	return nil
}

// snapshotObstacle says why the snapshot engine cannot serve, or "".
func snapshotObstacle(pids []int) string {
	if runtime.GOARCH != "amd64" {
		return "this machine is " + runtime.GOARCH + ", not x86-64"
	}
	for _, pid := range pids {
		tid, _ := proc.LiveThread(pid)
		if program, err := elf.Open(proc.Path(tid, "exe")); err == nil {
			if _ = program.Close(); program.Class != elf.ELFCLASS64 {
				return fmt.Sprintf("process %d is a 32-bit one", pid)
			}
		}
	}
	return ""
}
