package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"pmprof/driver/trace"
	"pmprof/stacks"
)

// breakpointFlags say what trace and cover plant their breakpoints in.
type breakpointFlags struct {
	pid       int
	allow     bool
	duration  durationFlag
	gdb       string
	debugDirs []string
}

func (f *breakpointFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SetInterspersed(false) // the command's flags are its own
	flags.IntVarP(&f.pid, "pid", "p", 0, "attach to the running process `PID`; needs --allow-breakpoints")
	flags.BoolVar(&f.allow, "allow-breakpoints", false, "accept the risk of breakpoints in a process that is already running")
	flags.VarP(&f.duration, "duration", "d", "remove the breakpoints after `TIME`, such as 30s (default: at the end, or at Ctrl-C)")
	flags.StringVar(&f.gdb, "gdb", "", "`PATH` of gdb (default: $PMPROF_GDB, or gdb on PATH)")
	flags.StringArrayVar(&f.debugDirs, "debug-dir", nil, "also look for debug files in `FOLDER`; repeatable")
}

func (f *breakpointFlags) target(args []string, resultToStdout bool) (trace.Target, error) {
	target := trace.Target{PID: f.pid, Duration: time.Duration(f.duration), GDB: f.gdb, DebugDirs: f.debugDirs}
	switch {
	case f.pid < 0:
		return target, misuse("-p %d: give the id of a process", f.pid)
	case f.pid == 0 && len(args) == 0:
		return target, misuse("give a command to run, after --")
	case f.pid != 0 && len(args) > 0:
		return target, misuse("give either -p or a command, not both")
	case f.pid == 0:
		target.Command = newLaunch(args, resultToStdout)
	case !f.allow:
		return target, misuse("attach to %d: this writes breakpoints into the process. Each hit stops a thread, so hot code slows to a crawl, "+
			"and if gdb is killed along with pmprof, the process dies at its next hit. "+
			"Add --allow-breakpoints to accept that, or use 'pmprof record', which writes nothing", f.pid)
	}
	return target, nil
}

// run calls work with a context that ends at a signal. It then waits for the target's
// command, if there is one, and returns what stands for its status.
func (f *breakpointFlags) run(target trace.Target, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	terminated := endAtSignals(cancel, target.Command != nil)
	err, command := work(ctx), target.Command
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
		if _ = command.Wait(); command.ProcessState != nil {
			status = commandStatus(command.ProcessState.Sys().(syscall.WaitStatus))
		}
	}
	return launchResult(status, err)
}

// endAtSignals ends the run at a first signal. The channel tells of each SIGTERM.
func endAtSignals(cancel context.CancelCauseFunc, launched bool) <-chan struct{} {
	endings, terminated := make(chan os.Signal, 4), make(chan struct{}, 1)
	for _, ending := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP} {
		if !signal.Ignored(ending) { // as under nohup, which a command must inherit
			signal.Notify(endings, ending)
		}
	}
	go func() {
		for count := 1; ; count++ {
			received := (<-endings).(syscall.Signal)
			cancel(errors.New("pmprof got " + unix.SignalName(received)))
			switch {
			case launched && received == syscall.SIGTERM && len(terminated) == 0:
				terminated <- struct{}{}
			case count > 2: // a rule or the output must be stuck; the guard removes any breakpoints
				os.Exit(128 + int(received))
			}
		}
	}()
	return terminated
}

// summarizeHits prints what came of a run with breakpoints, and its notes.
func summarizeHits(info stacks.Info, outcome string) {
	processes := "1 process"
	if len(info.Processes) != 1 {
		processes = fmt.Sprintf("%d processes", len(info.Processes))
	}
	warnf("%s in %s and %s; ended because %s", outcome, processes, brief(info.Duration), info.Ended)
	for _, note := range info.Notes {
		warnf("%s", note)
	}
}
