package driver

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"time"

	"pmprof/driver/internal/debugfile"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// Engine is a way to read stacks.
type Engine string

// The engines.
const (
	// Auto, like "", is the first of Kernel, Snapshot and GDB that can serve.
	Auto Engine = "auto"
	// Kernel stops nothing. It serves local 64-bit processes, given the right to use perf events and BPF.
	Kernel Engine = "kernel"
	// Snapshot stops a thread for microseconds, to copy its stack. It serves local 64-bit processes.
	Snapshot Engine = "snapshot"
	// GDB keeps gdb attached, which stops a thread for milliseconds. It serves wherever gdb does.
	GDB Engine = "gdb"
)

// The defaults and limits of Options.
const (
	DefaultRate     = 99
	DefaultMaxPause = 0.02
	MinRate         = 0.001
	MaxRate         = 10_000
)

// Options says what to sample, and how. Exactly one of PIDs, Follow, Cgroup, Unit, All, Command, Core
// and Remote is set; any other field may be left zero.
type Options struct {
	PIDs []int
	// Follow is the name of a process, as for FindProcess. The sampler waits for it, and carries on through
	// its restarts. While there is no such process, rounds have no samples.
	Follow string
	// Cgroup is the folder or the name of a control group, and Unit the name of a systemd unit. All stands for the
	// processes of this program's pid namespace. Each samples all its processes, present and future, with the kernel
	// engine. If this program is among them, it is left out with its descendants.
	Cgroup, Unit string
	All          bool
	// AwaitGroup waits for a control group or unit that does not exist yet.
	AwaitGroup bool
	// Command is started by Open. Wait for it only after Close.
	Command *exec.Cmd
	// Core is a core file, which gives one round. Remote is the HOST:PORT of a gdbserver.
	Core, Remote string
	// Executable is the program of Core or Remote, if that is not at the path that it ran from.
	Executable string
	// Exited, unless it is nil, is told when one of PIDs, the command or the followed process ends, or the last process
	// of a control group. It is called between two rounds, and must not block.
	Exited func(stacks.Process)
	// FellBack, unless it is nil, is told by Open why the kernel engine cannot serve a program that has the privilege for it.
	FellBack func(to Engine, cause error)
	// Children adds the processes' descendants, present and future.
	Children bool
	// Goroutines adds the goroutines of a Go program that are on no thread, as samples whose Thread is a
	// stacks.Goroutine. They are read once, so Rounds must be 1.
	Goroutines bool

	Selection stacks.Selection
	Captures  []stacks.Capture
	// ReadOnlyRounds promises that Run's function changes no sample. That spares a copy of all samples in each round.
	ReadOnlyRounds bool
	// NoKernelFrames leaves Sample.Kernel nil. That spares reading the kernel's symbols.
	NoKernelFrames bool

	// Rate is in rounds a second. Duration and Rounds end the run.
	Rate     float64
	Duration time.Duration
	Rounds   int
	// MaxPause is the share of its time that a thread may lose on average; the rate drops to keep
	// to it. 1 lifts it.
	MaxPause float64

	Engine Engine
	// IgnoreSeccomp lets an engine stop the threads of a process with a seccomp filter even where it cannot
	// keep them from calling restart_syscall. A filter that does not allow that call kills the process.
	IgnoreSeccomp bool
	// GDB is the gdb to run, in place of $PMPROF_GDB or the one on PATH. With "none", or where there is no
	// gdb 12 or newer, names come from symbol tables alone.
	GDB string
	// DebugDirs are searched for separate debug files.
	DebugDirs []string
	// Debuginfod lets gdb fetch debug files from the servers in $DEBUGINFOD_URLS.
	Debuginfod bool
}

// ErrOptions is in the chain of an error from Open when the options make no sense.
var ErrOptions = errors.New("senseless options")

type optionsError struct{ error }

func (optionsError) Is(target error) bool { return target == ErrOptions }

// FindProcess returns the one process with a name: its short name, program or first argument. With
// tree set, matching children of a match do not count.
func FindProcess(name string, tree bool) (pid int, err error) { return proc.Find(name, tree) }

func (o *Options) foreign() bool { return o.Core != "" || o.Remote != "" }

func (o *Options) check() error {
	targets := 0
	for _, given := range []bool{len(o.PIDs) > 0, o.Follow != "", o.Cgroup != "", o.Unit != "", o.All, o.Command != nil, o.Core != "", o.Remote != ""} {
		if given {
			targets++
		}
	}
	switch {
	case targets != 1:
		return errors.New("name one thing to sample: processes, a control group, a unit, the host, a command, a core file or a gdbserver")
	case !(o.Rate >= MinRate && o.Rate <= MaxRate):
		return fmt.Errorf("a rate of %v Hz makes no sense; give one from %v to %v, such as %v", o.Rate, MinRate, MaxRate, DefaultRate)
	case !(o.MaxPause > 0 && o.MaxPause <= 1):
		return fmt.Errorf("a pause of %v%% makes no sense; give more than 0%% and at most 100%%", o.MaxPause*100)
	case o.Duration < 0 || o.Rounds < 0:
		return errors.New("a negative duration or number of rounds makes no sense")
	case o.Goroutines && o.Rounds != 1:
		return errors.New("goroutines are read only for a single round")
	case o.Engine != Auto && o.Engine != Kernel && o.Engine != Snapshot && o.Engine != GDB:
		return fmt.Errorf("there is no engine %q; choose auto, kernel, snapshot or gdb", o.Engine)
	case o.hasGroup() && o.Engine != Auto && o.Engine != Kernel:
		return errors.New("only the kernel engine samples a control group, a unit or the host")
	case o.Debuginfod && len(debugfile.Servers()) == 0:
		return errors.New("debuginfod needs a server; set DEBUGINFOD_URLS")
	}
	for _, capture := range o.Captures {
		if err := gdb.CheckExpression(capture.Expression); err != nil {
			return fmt.Errorf("capture %s: %w", capture.Name, err)
		}
	}
	return o.checkForeign()
}

// address keeps out all else that gdb would take for a remote target, such as a command to run.
var address = regexp.MustCompile(`^[\w\[][\w.:%\]-]*:\d+$`)

func (o *Options) checkForeign() error {
	_, _, err := net.SplitHostPort(o.Remote)
	switch {
	case !o.foreign():
		return nil
	case o.Remote != "" && (err != nil || !address.MatchString(o.Remote)):
		return fmt.Errorf("%q is no address of a gdbserver; give HOST:PORT", o.Remote)
	case o.Engine != Auto && o.Engine != GDB:
		return errors.New("only the gdb engine reads a core file or a gdbserver")
	case o.Children || o.Selection.State != stacks.Unknown:
		return errors.New("a core file or a gdbserver tells neither of children nor of which threads are on a CPU")
	}
	return nil
}
