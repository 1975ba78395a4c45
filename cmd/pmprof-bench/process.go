package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// target is a program that answers each line of input with a line.
type target struct {
	cmd *exec.Cmd
	pid string
	in  io.Writer
	out *bufio.Reader
}

func (b *bench) start(cmd *exec.Cmd) {
	check(cmd.Start())
	b.started = append(b.started, cmd)
}

func end(cmd *exec.Cmd) { _, _ = cmd.Process.Kill(), cmd.Wait() }

func (b *bench) target(name string, args ...string) *target {
	cmd := exec.Command(b.path(name), args...)
	in, err := cmd.StdinPipe()
	check(err)
	out, err := cmd.StdoutPipe()
	check(err)
	b.start(cmd)
	t := &target{cmd, strconv.Itoa(cmd.Process.Pid), in, bufio.NewReader(out)}
	t.line()
	return t
}

func (t *target) line() string {
	line, err := t.out.ReadString('\n')
	if err != nil {
		check(fmt.Errorf("%s has ended: %w", t.cmd, err))
	}
	return line
}

func (t *target) ask() string {
	_, err := io.WriteString(t.in, "quick\n")
	check(err)
	return t.line()
}

// number returns the number that the pattern's group matches, or 0.
func number(text, pattern string) (n float64) {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
		n, _ = strconv.ParseFloat(match[1], 64)
	}
	return n
}

// recorder is a pmprof record that runs until it is stopped.
type recorder struct {
	*exec.Cmd
	output, summary bytes.Buffer
}

func (b *bench) record(pid string, args ...string) *recorder {
	r := &recorder{Cmd: exec.Command(b.path("pmprof"), append([]string{"record", "-p", pid}, args...)...)}
	r.Stdout = &r.output
	r.Stderr = &r.summary
	b.start(r.Cmd)
	return r
}

func (r *recorder) signal(signal syscall.Signal) { check(r.Process.Signal(signal)) }

// stop returns the achieved rate.
func (r *recorder) stop() float64 {
	r.signal(syscall.SIGINT)
	if err := r.Wait(); err != nil {
		check(fmt.Errorf("%s: %w\n%s", r.Cmd, err, &r.summary))
	}
	return achievedRate(r.summary.String())
}

func achievedRate(summary string) float64 { return number(summary, `\(([\d.]+) Hz\)`) }

// usage returns the CPU time and the resident memory of a process and its living descendants.
func usage(pid int) (cpu time.Duration, memory int64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	memory = int64(number(string(status), `VmRSS:\s+(\d+)`)) << 10
	tasks, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, task := range tasks {
		schedstat, _ := os.ReadFile(task + "/schedstat")
		cpu += time.Duration(number(string(schedstat), `^(\d+)`))
		children, _ := os.ReadFile(task + "/children")
		for _, field := range strings.Fields(string(children)) {
			child, _ := strconv.Atoi(field)
			childCPU, childMemory := usage(child)
			cpu += childCPU
			memory += childMemory
		}
	}
	return cpu, memory
}

// cost is what commands took, with their children.
type cost struct {
	cpu    time.Duration
	memory int64
}

// run runs a command to its end, and returns what it printed on stderr.
func (c *cost) run(cmd *exec.Cmd) (string, error) {
	var messages bytes.Buffer
	cmd.Stderr = &messages
	if err := cmd.Start(); err != nil {
		return "", err
	}
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case <-time.After(500 * time.Millisecond):
			_, memory := usage(cmd.Process.Pid)
			c.memory = max(c.memory, memory)
		case err := <-done:
			c.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			c.memory = max(c.memory, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss<<10)
			return messages.String(), err
		}
	}
}
