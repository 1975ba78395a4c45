package trace

import (
	"debug/elf"
	"errors"
	"fmt"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
	"pmprof/driver/trace/internal/uprobe"
)

// Engine is a way to catch hits.
type Engine string

// The engines.
const (
	// Auto is Kernel where that can serve, and otherwise GDB.
	Auto Engine = ""
	// Kernel uses uprobes, which cost microseconds a hit and go when pmprof ends. It needs root.
	Kernel Engine = "kernel"
	// GDB uses gdb's breakpoints, which cost milliseconds a hit.
	GDB Engine = "gdb"
)

// oldestGDB is the first version that tells a breakpoint's commands which location was hit, and
// that lets go of a child whose fork it has not followed yet.
const oldestGDB = 13

// needs is what a run asks of its engine, beyond the usual.
type needs struct {
	// manyProbes says that it has a probe in every function.
	manyProbes bool
	// expressions says that it has a condition or captures that take a gdb under either engine.
	expressions bool
}

// chooseEngine loads the kernel engine's programs into r.uprobes if that engine is to serve.
func (r *run) chooseEngine(n needs) error {
	t := r.target
	program, lacking := gdb.Find(t.GDB)
	if _, merelyAbsent := errors.AsType[*gdb.LackError](lacking); lacking != nil && (!merelyAbsent || n.expressions) {
		return lacking
	}
	r.gdbOptions = gdb.Options{Program: program, Lacking: lacking, DebugDirs: t.DebugDirs}
	var passedOver error
	if t.Engine != GDB {
		if passedOver = r.loadUprobes(n); passedOver == nil {
			return nil
		}
		passedOver = fmt.Errorf("the kernel engine cannot serve: %w", passedOver)
	}
	var refusal error
	switch {
	case t.Engine == Kernel:
		return passedOver
	case t.Children:
		refusal = errors.New("only the kernel engine takes the children that a process has already")
	case t.RefuseGDB != nil:
		refusal = t.RefuseGDB
	case lacking != nil:
		refusal = lacking
	case program.Major < oldestGDB:
		refusal = fmt.Errorf("check %s: gdb %d.%d is too old to follow breakpoints across processes, which takes %d or newer; install one and name it with --gdb",
			program.Path, program.Major, program.Minor, oldestGDB)
	default:
		return nil
	}
	return errors.Join(passedOver, refusal)
}

var errNoMainThread = errors.New("its main thread has exited, by which the kernel knows the process of a uprobe")

func (r *run) loadUprobes(n needs) (err error) {
	t := r.target
	if t.Command == nil && proc.Is32Bit(t.PID) || t.Command != nil && is32BitProgram(t.Command.Path) {
		return errors.New("the program is a 32-bit one")
	}
	if status, _ := proc.ReadStatus(t.PID); t.Command == nil && status.Dead() {
		return errNoMainThread
	}
	if err := t.checkLockedProcesses(); err != nil {
		return err
	}
	if r.uprobes, err = uprobe.Load(t.Command == nil); err != nil {
		return err
	}
	if n.manyProbes && !r.uprobes.AttachesMany && t.Engine == Auto {
		r.uprobes.Close()
		r.uprobes = nil
		return errors.New("this kernel takes minutes to remove thousands of probes; Linux 6.10 and newer do it at once")
	}
	return nil
}

func is32BitProgram(path string) bool {
	file, err := elf.Open(path)
	if err != nil { // It may be a script.
		return false
	}
	defer file.Close()
	return file.Class == elf.ELFCLASS32
}

// Engine returns the engine that was chosen.
func (r *run) Engine() Engine {
	if r.uprobes != nil {
		return Kernel
	}
	return GDB
}
