package watch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

const (
	// commandLimit is how long the command of --exec may run, and maxOutput how many bytes of its output are kept.
	commandLimit = 10 * time.Second
	maxOutput    = 256 << 10
	// maxListed keeps a list of ids within what the kernel allows for one variable.
	maxListed = 10_000
)

// command is one run of --exec.
type command struct {
	done   chan struct{}
	result stacks.ExecResult
}

// startCommand has a shell run a script, with some variables added to pmprof's own.
func startCommand(script string, variables []string, limit time.Duration) *command {
	c := &command{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.result = runScript(script, variables, limit)
	}()
	return c
}

// wait returns the result once there is one. It is nil for a nil command.
func (c *command) wait() *stacks.ExecResult {
	if c == nil {
		return nil
	}
	<-c.done
	return &c.result
}

func runScript(script string, variables []string, limit time.Duration) stacks.ExecResult {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	var output firstBytes
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script)
	cmd.Env = append(os.Environ(), variables...)
	cmd.Stdout, cmd.Stderr = &output, &output
	// In a session of its own it cannot ask for a password on our terminal, and all its processes can be ended together.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	err := cmd.Run()

	var failures []string
	switch {
	case err != nil && ctx.Err() != nil:
		failures = append(failures, fmt.Sprintf("it was ended after %v", limit))
	case errors.Is(err, exec.ErrWaitDelay):
		_ = cmd.Cancel()
		failures = append(failures, "it left a process in the background, which was ended")
	case err != nil:
		failures = append(failures, err.Error())
	}
	if output.dropped {
		failures = append(failures, fmt.Sprintf("its output was cut at %d KiB", maxOutput>>10))
	}
	return stacks.ExecResult{Output: string(output.kept), Failure: strings.Join(failures, ", and ")}
}

// firstBytes is a writer that keeps maxOutput bytes, and drops the rest.
type firstBytes struct {
	kept    []byte
	dropped bool
}

func (f *firstBytes) Write(p []byte) (int, error) {
	room := min(len(p), maxOutput-len(f.kept))
	f.kept = append(f.kept, p[:room]...)
	f.dropped = f.dropped || room < len(p)
	return len(p), nil
}

// factsOf returns the variables that tell a command about a trigger. A reason can hold text from the
// process, so it must never become part of the script.
func factsOf(trigger stacks.Incident, recording string, samples []stacks.Sample) []string {
	var classifier waiting.Classifier
	pids, waiters := map[int]bool{}, map[int]bool{}
	for i := range samples {
		s := &samples[i]
		pids[s.Thread.PID] = true
		if class := classifier.Class(s); classifier.HeldUp(s) && class != waiting.Idle {
			waiters[s.Thread.TID] = true
		}
	}
	return []string{
		"PMPROF_REASON=" + stacks.Printable(trigger.Reason),
		"PMPROF_TIME=" + trigger.Time.UTC().Format("2006-01-02T15:04:05.000Z"),
		"PMPROF_INCIDENT=" + recording,
		"PMPROF_PIDS=" + joinIDs(pids),
		"PMPROF_WAITERS=" + joinIDs(waiters),
	}
}

func joinIDs(set map[int]bool) string {
	var texts []string
	for _, id := range slices.Sorted(maps.Keys(set))[:min(len(set), maxListed)] {
		texts = append(texts, strconv.Itoa(id))
	}
	return strings.Join(texts, ",")
}
