package driver

import (
	"debug/elf"
	"errors"
	"fmt"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/engine/attach"
	"pmprof/driver/internal/engine/kernel"
	"pmprof/driver/internal/engine/snapshot"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/threads"
)

// engineKind is an engine for the processes of this host.
type engineKind struct {
	name Engine
	// walks says that it needs the walk to know the processes' code, and traces that it cannot serve a process that
	// has a tracer.
	walks, traces bool
	// create says what this host lacks for the engine, if anything. It touches no process.
	create func(engine.Shared, *threads.Roster) (engine.Local, error)
}

// engineKinds lists the engines from the best to the last resort.
var engineKinds = []engineKind{
	{name: Kernel, walks: true, create: creator(kernel.New)},
	{name: Snapshot, walks: true, traces: true, create: creator(snapshot.New)},
	{name: GDB, traces: true, create: creator(attach.New)},
}

func creator[E engine.Local](create func(engine.Shared, *threads.Roster) (E, error)) func(engine.Shared, *threads.Roster) (engine.Local, error) {
	return func(shared engine.Shared, roster *threads.Roster) (engine.Local, error) {
		return create(shared, roster)
	}
}

// obstacle says why the engine cannot serve the options on any host, if it cannot.
func (k engineKind) obstacle(o *Options) error {
	if k.walks {
		return checkNative(o.PIDs)
	}
	return nil
}

// choice is an engine that can serve. passedOver says what keeps each better one from serving.
type choice struct {
	engineKind
	engine     engine.Local
	passedOver []error
}

// chooseEngine creates the engine that was asked for, or for Auto the first that serves.
func chooseEngine(o *Options, shared engine.Shared, roster *threads.Roster) (chosen choice, err error) {
	if o.Children {
		if err := proc.CheckChildrenFile(); err != nil {
			return chosen, fmt.Errorf("find the children: %w", err)
		}
	}
	for _, kind := range engineKinds {
		if o.Engine != Auto && o.Engine != kind.name {
			continue
		}
		if err = kind.obstacle(o); err == nil {
			chosen.engine, err = kind.create(shared, roster)
		}
		if err == nil {
			chosen.engineKind = kind
			if len(chosen.passedOver) > 0 && o.FellBack != nil && !errors.Is(bpf.CheckPrivilege(), bpf.ErrUnprivileged) {
				o.FellBack(kind.name, chosen.passedOver[0])
			}
			return chosen, nil
		}
		err = fmt.Errorf("the %s engine cannot serve: %w", kind.name, err)
		chosen.passedOver = append(chosen.passedOver, err)
	}
	return choice{}, err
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
