package testproc

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// patience bounds every wait for something that must happen. It is long, for crowded machines.
const patience = 30 * time.Second

// Process is a target that a test started.
type Process struct {
	PID   int
	t     testing.TB
	stdin io.Writer
	lines chan string
	ends  bool
}

// Start runs a program and waits until it prints a line, by convention "ready". When the test is
// over the process must be running and untraced, unless Ends was called; then it is killed, with
// its process group.
func Start(t testing.TB, path string, args ...string) *Process {
	t.Helper()
	p := StartCommand(t, exec.Command(path, args...))
	p.Line()
	return p
}

// StartCommand is Start for a prepared command, and waits for no line.
func StartCommand(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	// In an emulator, a few spinning threads would leave gdb too little time to answer.
	if os.Getenv("PMPROF_NICE_TARGETS") != "" {
		_ = syscall.Setpriority(syscall.PRIO_PGRP, cmd.Process.Pid, 19) // It may have ended already.
	}
	p := &Process{PID: cmd.Process.Pid, t: t, stdin: stdin, lines: make(chan string, 4096)}
	go func() {
		defer close(p.lines)
		for scanner := bufio.NewScanner(stdout); scanner.Scan(); {
			p.lines <- scanner.Text()
		}
	}()
	t.Cleanup(func() {
		defer func() {
			_ = syscall.Kill(-p.PID, syscall.SIGKILL)
			_ = cmd.Wait()
		}()
		if !p.ends {
			p.AssertUnharmed()
		}
	})
	return p
}

// Ends says that the test expects the process to be dead or stopped at its end.
func (p *Process) Ends() { p.ends = true }

// Line returns the next line that the process prints.
func (p *Process) Line() string {
	p.t.Helper()
	select {
	case line, ok := <-p.lines:
		if !ok {
			p.t.Fatalf("process %d closed its output", p.PID)
		}
		return line
	case <-time.After(patience):
		p.t.Fatalf("process %d does not answer: %v", p.PID, Harm(p.PID))
		return ""
	}
}

// Tell sends the process a line.
func (p *Process) Tell(line string) {
	p.t.Helper()
	_, err := fmt.Fprintln(p.stdin, line)
	check(p.t, err)
}

// Ask sends the process a line and returns its answer.
func (p *Process) Ask(line string) string {
	p.t.Helper()
	p.Tell(line)
	return p.Line()
}

// AssertUnharmed fails the test unless the process is running and untraced. A tracer that was just
// killed may take a while to go, but it must not keep a thread stopped for as long as a second.
func (p *Process) AssertUnharmed() {
	p.t.Helper()
	if err := awaitRecovery(p.PID); err != nil {
		p.t.Errorf("process %d: %v", p.PID, err)
	}
}

// maxFreeze is measured in looks at the process and not by the clock, so that a pause of the whole
// machine does not count.
const maxFreeze = 750 * time.Millisecond

func awaitRecovery(pid int) error {
	var harm error
	var frozen time.Duration
	poll(10*time.Second, func() bool {
		harm = Harm(pid)
		if errors.Is(harm, errStopped) {
			frozen += pollInterval
		}
		return harm == nil || frozen >= maxFreeze
	})
	return harm
}

var (
	stopped = regexp.MustCompile(`(?m)^State:\s+[Tt].*$`)
	traced  = regexp.MustCompile(`(?m)^TracerPid:\s+[1-9].*$`)
	alive   = regexp.MustCompile(`(?m)^State:\s+[RSD]`)

	errStopped = errors.New("a thread is stopped")
)

// Harm returns an error if the process is dead, or has a stopped or traced thread.
func Harm(pid int) error {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	living := false
	var harm error
	for _, file := range files {
		status, _ := os.ReadFile(file) // a thread may end at any time
		if line := stopped.Find(status); line != nil {
			return fmt.Errorf("%w: %s has %s", errStopped, file, line)
		}
		if line := traced.Find(status); line != nil {
			harm = fmt.Errorf("%s has %s", file, line)
		}
		living = living || alive.Match(status)
	}
	if !living {
		return fmt.Errorf("process %d is dead", pid)
	}
	return harm
}

// Eventually waits until the condition holds, and fails the test if it never does.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	if !poll(patience, condition) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

const pollInterval = 5 * time.Millisecond

func poll(limit time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(limit); !condition(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Counts asks victim.c for its counts, after it has loaded a library.
func (p *Process) Counts() map[string]int {
	p.t.Helper()
	return ParseCounts(p.Ask("load"))
}

// ParseCounts reads a line such as "work=12 lost=0".
func ParseCounts(line string) map[string]int {
	counts := map[string]int{}
	for _, field := range strings.Fields(line) {
		name, number, _ := strings.Cut(field, "=")
		counts[name], _ = strconv.Atoi(number)
	}
	return counts
}

// FreePort returns a loopback port on which nothing listens.
func FreePort(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}
