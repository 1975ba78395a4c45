package driver

import (
	"cmp"
	"debug/elf"
	"fmt"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/engine/attach"
	"pmprof/driver/internal/engine/snapshot"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/threads"
)

// localEngine is an engine for the processes of this host.
type localEngine struct {
	name Engine
	// obstacle says why the engine cannot serve the options, if it cannot.
	obstacle func(o *Options) error
	// traces says that it uses ptrace, and so cannot serve a process that has a tracer.
	traces bool
	// open returns an engine that must be closed even after an error.
	open func(shared engine.Shared, roster *threads.Roster) (engine.Engine, error)
}

// localEngines lists the engines from the best to the last resort.
var localEngines = []localEngine{
	{
		name:     Snapshot,
		obstacle: func(o *Options) error { return cmp.Or(checkNative(o.PIDs), snapshot.Check(), checkChildren(o)) },
		traces:   true,
		open:     func(s engine.Shared, r *threads.Roster) (engine.Engine, error) { return snapshot.Open(s, r) },
	},
	{
		name:     GDB,
		obstacle: func(o *Options) error { return cmp.Or(attach.Check(), checkChildren(o)) },
		traces:   true,
		open:     func(s engine.Shared, r *threads.Roster) (engine.Engine, error) { return attach.Open(s, r) },
	},
}

// chooseEngine returns the engine that was asked for, or for Auto the first that serves. passedOver says
// what keeps each better one from serving.
func chooseEngine(o *Options) (chosen localEngine, passedOver []error, err error) {
	for _, candidate := range localEngines {
		if o.Engine != Auto && o.Engine != candidate.name {
			continue
		}
		obstacle := candidate.obstacle(o)
		if obstacle == nil {
			return candidate, passedOver, nil
		}
		err = fmt.Errorf("the %s engine cannot serve: %w", candidate.name, obstacle)
		passedOver = append(passedOver, err)
	}
	return localEngine{}, passedOver, err
}

// checkNative says whether the walk knows the code of all processes.
func checkNative(pids []int) error {
	if arch.Host.ELF == elf.EM_NONE {
		return fmt.Errorf("it does not know %s machines; use the gdb engine", arch.Host.Name)
	}
	for _, pid := range pids {
		if proc.Is32Bit(pid) {
			return fmt.Errorf("process %d is a 32-bit one; use the gdb engine", pid)
		}
	}
	return nil
}

func checkChildren(o *Options) error {
	if !o.Children {
		return nil
	}
	return proc.CheckChildrenFile()
}
