package main

import (
	"context"
	"errors"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"pmprof/driver/trace"
	"pmprof/internal/message"
	"pmprof/internal/pipeline"
)

// breakpointFlags say what trace and cover watch, and with which engine.
type breakpointFlags struct {
	pid       int
	children  bool
	engine    string
	allow     bool
	duration  durationFlag
	maxHold   durationFlag
	gdb       string
	debugDirs []string
	maxMemory pipeline.MemoryLimit
}

var breakpointEngines = []string{"auto", string(trace.Kernel), string(trace.GDB)}

func (f *breakpointFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SetInterspersed(false) // the command's flags are its own
	flags.IntVarP(&f.pid, "pid", "p", 0, "attach to the running process `PID`")
	flags.BoolVar(&f.children, "children", false, "with -p, also take the descendants that the process has already")
	flags.StringVar(&f.engine, "engine", "auto", "`ENGINE` that catches the hits: auto, kernel or gdb")
	_ = cmd.RegisterFlagCompletionFunc("engine", cobra.FixedCompletions(breakpointEngines, cobra.ShellCompDirectiveNoFileComp))
	flags.BoolVar(&f.allow, "allow-breakpoints", false, "let the gdb engine put breakpoints into a process that is already running")
	flags.VarP(&f.duration, "duration", "d", "remove the probes after `TIME`, such as 30s (default: at the end, or at Ctrl-C)")
	flags.Var(&f.maxHold, "max-hold", "with the kernel engine, end the run when a thread has waited `TIME` for pmprof (default: 2s with -p, or else 1m)")
	flags.StringVar(&f.gdb, "gdb", "", "`PATH` of gdb (default: $PMPROF_GDB, or gdb on PATH)")
	flags.StringArrayVar(&f.debugDirs, "debug-dir", nil, "also look for debug files in `FOLDER`; repeatable")
	registerMaxMemory(cmd, &f.maxMemory)
}

func (f *breakpointFlags) target(args []string, resultToStdout bool) (trace.Target, error) {
	target := trace.Target{PID: f.pid, Duration: time.Duration(f.duration), GDB: f.gdb, DebugDirs: f.debugDirs}
	target.MaxHold = time.Duration(f.maxHold)
	target.Children = f.children && f.pid != 0 // A command's descendants are all new.
	if f.engine != "auto" {
		target.Engine = trace.Engine(f.engine)
	}
	switch {
	case !slices.Contains(breakpointEngines, f.engine):
		return target, message.Misuse("there is no engine called %q here; choose auto, kernel or gdb", f.engine)
	case f.pid < 0:
		return target, message.Misuse("-p %d: give the id of a process", f.pid)
	case f.pid == 0 && len(args) == 0:
		return target, message.Misuse("give a command to run, after --")
	case f.pid != 0 && len(args) > 0:
		return target, message.Misuse("give either -p or a command, not both")
	case f.pid == 0:
		target.Command = newLaunch(args, resultToStdout)
	case !f.allow:
		target.RefuseGDB = message.Misuse("attach to %d: the gdb engine writes breakpoints into the process. Each hit stops a thread, so hot code slows to a crawl, "+
			"and if gdb is killed along with pmprof, the process dies at its next hit. "+
			"Add --allow-breakpoints to accept that, or use 'pmprof record', which writes nothing", f.pid)
	}
	return target, nil
}

// breakpointRun is a run of trace or cover, with what watches over it.
type breakpointRun struct {
	target    trace.Target
	cancel    context.CancelCauseFunc
	maxMemory pipeline.MemoryLimit
	// memory is nil until the engine has started.
	memory *pipeline.MemoryWatch
}

// watch returns the target for one run, during which the progress is shown. The memory is
// watched for longer, since a rule's report needs some too. interruptRule may be nil.
func (r *breakpointRun) watch(interruptRule func(error)) (target trace.Target, done func()) {
	target, stopProgress := r.target, func() {}
	target.Started = func(run trace.Progress) {
		stopProgress = message.ShowLine(func() string { return message.HitProgress(run.Info()) })
		r.memory = r.maxMemory.Watch(run, func(cause error) {
			r.cancel(errors.New("memory ran out")) // gdb is not killed: it must remove its breakpoints
			if interruptRule != nil {
				interruptRule(cause)
			}
		})
	}
	return target, func() { stopProgress() }
}

// run calls work with a context that ends at a signal. It then waits for the target's
// command, if there is one, and returns an error that carries its exit status.
func (f *breakpointFlags) run(args []string, resultToStdout bool, work func(context.Context, *breakpointRun) error) error {
	target, err := f.target(args, resultToStdout)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	r, command := &breakpointRun{target: target, cancel: cancel, maxMemory: f.maxMemory}, target.Command
	terminated := make(chan struct{}, 1)
	// The command has not started yet, and must inherit the signals that are ignored.
	endAtSignals(slices.DeleteFunc(slices.Clone(endingSignals), signal.Ignored), command != nil, cancel, func(_ int, received syscall.Signal) {
		if received == syscall.SIGTERM && len(terminated) == 0 {
			terminated <- struct{}{}
		}
	})
	err = work(ctx, r)
	if r.memory != nil {
		r.memory.Stop()
		if cause := r.memory.Err(); !errors.Is(err, cause) { // An interrupted rule returns the same error.
			err = errors.Join(err, cause)
		}
	}
	if command == nil {
		return err
	}
	status := 0
	if process := command.Process; process != nil {
		go func() { // the command gets the terminal's signals by itself, and a SIGTERM through us
			for range terminated {
				_ = process.Signal(syscall.SIGTERM)
			}
		}()
		status = waitForStatus(command)
	}
	return launchResult(status, err)
}
