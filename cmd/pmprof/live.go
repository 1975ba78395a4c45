package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"pmprof/driver"
	"pmprof/internal/message"
	"pmprof/internal/pipeline"
)

// sampleInto is the whole of a live command: it opens the outputs and the sampler, runs until
// something ends the run, and writes whatever was sampled, with its summary.
func sampleInto(sampling *samplingFlags, options *pipeline.Options) error {
	target := &sampling.options
	options.Inputs = append(commandInputs(target.Command), target.Core, target.Executable)
	options.OnCPU = sampling.onCPU
	pipe, err := options.Open()
	if err != nil {
		return err
	}
	defer pipe.Abort()
	target.ReadOnlyRounds = pipe.OnlyReads()
	target.NoKernelFrames = pipe.IgnoresKernelFrames()
	sampler, err := sampling.open(pipe.Captures())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	var launched *os.Process
	if sampling.options.Command != nil {
		launched = sampling.options.Command.Process
	}
	handleSignals(sampler, launched, cancel)
	if options.OnlyToStdout() {
		go watchStdout(cancel)
	}
	memory := watchMemory(sampling.maxMemory, sampler, cancel, pipe.Interrupt)
	defer memory.Stop()

	pipe.Begin(sampler.Info)
	stopProgress := message.ShowLine(func() string { return message.Progress(sampler.Info()) })
	runErr := sampler.Run(ctx, pipe.Add)
	sampler.Close()
	stopProgress()
	return cmp.Or(finishRun(pipe, sampler, runErr), memory.Err())
}

// finishRun writes the result and the summary, unless the run failed before its first round.
func finishRun(pipe *pipeline.Pipeline, sampler *driver.Sampler, runErr error) error {
	info := sampler.Info()
	if runErr != nil && info.Rounds == 0 {
		return runErr
	}
	closeErr := pipe.Close(info)
	message.Summarize(info)
	return errors.Join(runErr, closeErr)
}

// commandInputs returns the files that a launched command is known to read: its program and stdin.
func commandInputs(command *exec.Cmd) []string {
	if command == nil {
		return nil
	}
	return []string{command.Path, "-"}
}

// watchMemory ends a live run that takes more than the limit, whether gdb or a rule is the cause.
func watchMemory(limit pipeline.MemoryLimit, sampler *driver.Sampler, cancel context.CancelCauseFunc, interruptRule func(error)) *pipeline.MemoryWatch {
	return limit.Watch(sampler, func(cause error) {
		cancel(errors.New("memory ran out"))
		sampler.Abandon()
		interruptRule(cause)
	})
}

// handleSignals ends the run at a first signal, and stops waiting for names at a second. Ctrl-Z
// lets go of the process first. A launched command gets the terminal's signals by itself, and a
// SIGTERM through us.
func handleSignals(sampler *driver.Sampler, launched *os.Process, cancel context.CancelCauseFunc) {
	endAtSignals(endingSignals, launched != nil, cancel, func(count int, received syscall.Signal) {
		if launched != nil && received == syscall.SIGTERM {
			_ = launched.Signal(received)
		}
		if count > 1 {
			sampler.Abandon()
		}
	})
	jobControl := make(chan os.Signal, 4)
	signal.Notify(jobControl, syscall.SIGTSTP)
	go func() {
		for range jobControl {
			resume := sampler.Hold()
			suspend()
			resume()
		}
	}()
}

// endingSignals are those that end a run.
var endingSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP}

// endAtSignals ends the run at the first of the signals, and then calls each for every one. The third ends
// pmprof itself, unless it has a command to wait for: a rule or the output must be stuck, and the process is
// safe whenever pmprof ends.
func endAtSignals(signals []os.Signal, launched bool, cancel context.CancelCauseFunc, each func(count int, received syscall.Signal)) {
	endings := make(chan os.Signal, 4)
	for _, ending := range signals {
		if ending != syscall.SIGHUP || !signal.Ignored(ending) { // nohup ignores it.
			signal.Notify(endings, ending)
		}
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // A closed stdout is then an error like any other.
	go func() {
		for count := 1; ; count++ {
			received := (<-endings).(syscall.Signal)
			cancel(errors.New("pmprof got " + unix.SignalName(received)))
			if count > 2 && !launched {
				os.Exit(128 + int(received))
			}
			each(count, received)
		}
	}()
}

// suspend stops pmprof, and returns when it is continued.
func suspend() {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	<-continued
}

// watchStdout ends the run once nobody reads the output any more.
func watchStdout(cancel context.CancelCauseFunc) {
	fds := []unix.PollFd{{Fd: 1}}
	for {
		if _, err := unix.Poll(fds, -1); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	if fds[0].Revents != 0 {
		cancel(errors.New("stdout was closed"))
	}
}
