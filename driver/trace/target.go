// Package trace gives exact answers where sampling cannot: every hit of chosen places, or every function that
// ran, in a process and all its descendants.
//
// Two engines catch the hits. The files kernel_*.go use uprobes, and the files gdb_*.go use gdb's breakpoints. The
// other files hold all that is the same for both.
package trace

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// DefaultMaxPause is higher than that of sampling, since a trace cannot lower its rate and has to end.
const DefaultMaxPause = 0.1

// The defaults of Target.MaxHold. A command gets longer, since it waits at its start while gdb reads its symbols.
const (
	processMaxHold = 2 * time.Second
	commandMaxHold = time.Minute
)

// Target says what to trace, which is Command or else the running process PID, and how.
type Target struct {
	// Command is started by the run, which changes its Path and Args. Afterwards the caller waits
	// for it, if it has a Process. It runs on, untraced, when the run ends first.
	Command *exec.Cmd
	PID     int
	// Children adds the descendants that PID has already. Those that it starts later are always traced.
	Children bool

	Engine Engine
	// RefuseGDB, unless it is nil, is the error that is returned in place of using the gdb engine.
	RefuseGDB error
	// MaxPause, if positive, ends the kernel engine's trace of PID when a thread loses more than this share of a second.
	MaxPause float64
	// MaxHold ends a run of the kernel engine when a thread has waited so long for pmprof. Unless it is positive, it
	// is 2 seconds for PID and a minute for Command.
	MaxHold time.Duration
	// Duration, if positive, ends the run so long after the first probes are in place.
	Duration time.Duration

	// GDB is the gdb to use; "" is $PMPROF_GDB, or else the one on PATH.
	GDB string
	// DebugDirs are searched for separate debug files, before the system's folder.
	DebugDirs []string
	// Started, if set, is called when the engine has started.
	Started func(Progress)
}

// Progress tells any goroutine of a run that is under way.
type Progress interface {
	// Info returns the run so far. For Cover, the samples are the functions that have been reached.
	Info() stacks.Info
	// Begun says that the first probes are in place.
	Begun() bool
	// Helpers returns the pids of the processes that work for the run, and KernelMemory the bytes that the kernel holds for it.
	Helpers() []int
	KernelMemory() int64
}

func (t Target) maxHold() time.Duration {
	switch {
	case t.MaxHold > 0:
		return t.MaxHold
	case t.Command != nil:
		return commandMaxHold
	}
	return processMaxHold
}

// check looks for what would keep an engine from attaching. It stops nothing.
func (t Target) check() error {
	for _, dir := range t.DebugDirs {
		if stat, err := os.Stat(dir); err != nil || !stat.IsDir() {
			return fmt.Errorf("search %s for debug files: %w", dir, cmp.Or(err, errors.New("it is not a folder")))
		}
	}
	if t.Command != nil {
		if cause, ok := errors.AsType[*exec.Error](t.Command.Err); ok {
			return fmt.Errorf("run %s: %w", cause.Name, cause.Err)
		}
		return t.Command.Err
	}
	if err := proc.Check(t.PID); err != nil {
		return err
	}
	if proc.State(t.PID) == 'T' {
		return fmt.Errorf("attach to %d: it is stopped, so it would meet no breakpoint; continue it first", t.PID)
	}
	return nil
}
