// Package trace gives exact answers where sampling cannot, by planting gdb's breakpoints in a
// process and all its descendants: every hit of chosen places, or every function that ran.
package trace

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// oldestGDB is the first version that tells a breakpoint's commands which location was hit, and
// that lets go of a child whose fork it has not followed yet.
const oldestGDB = 13

// Target says what to plant breakpoints in: Command, or else the running process PID.
type Target struct {
	// Command is started by the run, which changes its Path and Args. Afterwards the caller waits
	// for it, if it has a Process. It runs on, untraced, when the run ends first.
	Command *exec.Cmd
	PID     int
	// Duration, if positive, ends the run so long after the first breakpoints are in place.
	Duration time.Duration
	// GDB is the gdb to use; "" is $PMPROF_GDB, or else the one on PATH.
	GDB string
	// DebugDirs are searched for separate debug files, before the system's folder.
	DebugDirs []string
	// Started, if set, is called once gdb runs, with its pid and a function that gives any goroutine
	// the run so far. For Cover, the samples are the breakpoints that have fired.
	Started func(gdbPID int, info func() stacks.Info)
}

// check finds gdb and looks for what would keep it from attaching. It stops nothing.
func (t Target) check() (gdb.Program, error) {
	program, err := gdb.Find(t.GDB)
	switch {
	case err != nil:
		return program, err
	case program.Major < oldestGDB:
		return program, fmt.Errorf("check %s: gdb %d.%d is too old to follow breakpoints across processes, which takes %d or newer; install one and name it with --gdb",
			program.Path, program.Major, program.Minor, oldestGDB)
	}
	for _, dir := range t.DebugDirs {
		if stat, err := os.Stat(dir); err != nil || !stat.IsDir() {
			return program, fmt.Errorf("search %s for debug files: %w", dir, cmp.Or(err, errors.New("it is not a folder")))
		}
	}
	if t.Command != nil {
		if cause, ok := errors.AsType[*exec.Error](t.Command.Err); ok {
			return program, fmt.Errorf("run %s: %w", cause.Name, cause.Err)
		}
		return program, t.Command.Err
	}
	if err := proc.Check(t.PID); err != nil {
		return program, err
	}
	if status, _ := proc.ReadStatus(t.PID); status.State == 'T' {
		return program, fmt.Errorf("attach to %d: it is stopped, so it would meet no breakpoint; continue it first", t.PID)
	}
	return program, nil
}
