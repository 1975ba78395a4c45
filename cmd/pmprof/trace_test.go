package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"pmprof/internal/testproc"
)

func traceProgram(t testing.TB, name string) string {
	return testproc.Build(t, filepath.Join(testproc.Root(), "driver/trace/testdata", name))
}

func TestTraceWritesAProfileAndARecordingOfCalls(t *testing.T) {
	t.Parallel()
	recording := filepath.Join(t.TempDir(), "calls.pmprof")
	got := run(t, "trace", "--at", "fib", "--returns", "--from", "^fib", "--save", recording, "--", traceProgram(t, "returns.cc"), "recursion")
	if got.status != 0 || got.stdout != "fib 1\nfib;fib 2\nfib;fib;fib 2\n" || !strings.Contains(got.stderr, "5 hits in 1 process") {
		t.Fatalf("%+v", got)
	}
	if !regexp.MustCompile(`MEDIAN +P99 +LONGEST +FUNCTION\n.* 5( +\S+s){3}  fib\n`).MatchString(got.stderr) {
		t.Errorf("the summary lacks the times: %s", got.stderr)
	}
	replay := regexp.MustCompile(`(?m)^.* ms  `).ReplaceAllString(run(t, "report", "-f", "calls", recording).stdout, "")
	if !strings.Contains(replay, "CALL\nfib = 2\n  fib = 1\n    fib = 1\n    fib = 0\n  fib = 1\n") {
		t.Error(replay)
	}
}

func TestTraceHandlesOutputAndStatusAsRecordDoes(t *testing.T) {
	t.Parallel()
	got := run(t, "trace", "--at", "write", "--", "sh", "-c", "echo said; exit 3")
	if got.status != 3 || !strings.HasPrefix(got.stderr, "said\n") || !strings.HasSuffix(got.stdout, "write 1\n") {
		t.Errorf("%+v", got)
	}
	got = run(t, "trace", "--at", "write", "-o", filepath.Join(t.TempDir(), "a.folded"), "--", "sh", "-c", "echo said; kill -TERM $$")
	if got.status != 128+int(syscall.SIGTERM) || got.stdout != "said\n" {
		t.Errorf("%+v", got)
	}
}

func TestTraceWaitsForItsCommandAfterTheTimeIsUp(t *testing.T) {
	t.Parallel()
	script := `until grep -q 'TracerPid:.0' /proc/$$/status; do :; done; exit 5`
	got := run(t, "trace", "--at", "write", "-d", "1ms", "--", "sh", "-c", script)
	if got.status != 5 || !strings.Contains(got.stderr, "ended because the time was up") {
		t.Errorf("%+v", got)
	}
}

func TestTraceAndCoverRefuseMistakesBeforeRunningAnything(t *testing.T) {
	t.Parallel()
	mark := filepath.Join(t.TempDir(), "ran")
	for _, c := range []struct {
		line, says string
		status     int
	}{
		{"trace --at f --engine gdb -p SELF", "--allow-breakpoints", statusMisuse},
		{"cover --engine gdb -p SELF", "dies at its next hit", statusMisuse},
		{"cover --engine snapshot -- TOUCH", "auto, kernel or gdb", statusMisuse},
		{"trace --at f --engine gdb --children -p SELF", "only the kernel engine", 1},
		{"trace --at f", "give a command", statusMisuse},
		{"cover -p SELF --allow-breakpoints -- TOUCH", "not both", statusMisuse},
		{"trace -- TOUCH", "say where", statusOwnFailure},
		{"trace --at f --if n++ -- TOUCH", "may only read", statusOwnFailure},
		{"trace --at f --min-time 1ms -- TOUCH", "--returns", statusOwnFailure},
		{"trace --at f -o /nonexistent/a -- TOUCH", "/nonexistent/a", statusOwnFailure},
		{"trace --at f -- no-such-program", "run no-such-program: executable file not found", statusOwnFailure},
		{"cover -f html -- TOUCH", "text or lcov", statusOwnFailure},
		{"cover --match ( -- TOUCH", "--match", statusOwnFailure},
		{"cover --debug-dir /nonexistent -- TOUCH", "for debug files", statusOwnFailure},
	} {
		got := run(t, strings.Fields(strings.NewReplacer("TOUCH", "touch "+mark, "SELF", strconv.Itoa(os.Getpid())).Replace(c.line))...)
		if _, err := os.Stat(mark); err == nil || got.status != c.status || !strings.Contains(got.stderr, c.says) {
			t.Errorf("%s: %+v", c.line, got)
		}
	}
}

func tracerOfProcess(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "TracerPid:\t")
	line, _, _ := strings.Cut(rest, "\n")
	tracer, _ := strconv.Atoi(line)
	return tracer
}

// The process forks and execs while it is traced, since gdb is apt to kill what it has seen exec.
func TestEveryEndingRemovesTheBreakpoints(t *testing.T) {
	testproc.SkipIfShort(t, "several seconds")
	t.Parallel()
	for _, c := range []struct {
		command string
		ending  syscall.Signal
	}{
		{"trace --engine gdb --allow-breakpoints --at work --returns", syscall.SIGINT},
		{"trace --engine gdb --allow-breakpoints --at work", syscall.SIGTERM},
		{"trace --engine gdb --allow-breakpoints --at work --at rare --returns", syscall.SIGKILL},
		{"trace --engine gdb --allow-breakpoints --at work", syscall.SIGSTOP},
		{"cover --engine gdb --allow-breakpoints", syscall.SIGHUP},
		{"cover --engine gdb --allow-breakpoints", syscall.SIGKILL},
		{"trace --engine kernel --max-pause 100% --max-hold 1m --at work --returns", syscall.SIGTERM},
		{"trace --engine kernel --max-pause 100% --max-hold 1m --at work", syscall.SIGSTOP},
	} {
		t.Run(c.command+" "+c.ending.String(), func(t *testing.T) {
			t.Parallel()
			p := testproc.Start(t, traceProgram(t, "busy.c"))
			var stdout bytes.Buffer
			cmd := exec.Command(testproc.Pmprof(t), append(strings.Fields(c.command), "-p", strconv.Itoa(p.PID))...)
			cmd.Stdout = &stdout
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
			testproc.Eventually(t, "pmprof has attached", func() bool { return tracerOfProcess(p.PID) != 0 })
			if answers := p.Ask("fork") + p.Ask("exec") + p.Ask(""); answers != "okreadyok" {
				t.Fatal(answers)
			}
			if tracer := tracerOfProcess(p.PID); c.ending == syscall.SIGTERM && tracer != 0 { // as from a service manager
				_ = syscall.Kill(tracer, c.ending)
			}
			_ = cmd.Process.Signal(c.ending)
			if c.ending != syscall.SIGKILL && c.ending != syscall.SIGSTOP {
				if err := cmd.Wait(); err != nil || !strings.Contains(stdout.String(), "work") {
					t.Errorf("%v, with the output %q", err, &stdout)
				}
			}
			testproc.Eventually(t, "the process is free", func() bool { return testproc.Harm(p.PID) == nil })
			if answers := p.Ask("rare") + p.Ask("fork"); answers != "okok" {
				t.Error(answers)
			}
		})
	}
}

func TestTracedCommandOutlivesAKilledPmprof(t *testing.T) {
	t.Parallel()
	p := testproc.StartCommand(t, exec.Command(testproc.Pmprof(t), "trace", "--engine", "gdb", "--at", "work", "-o", os.DevNull, "--", traceProgram(t, "busy.c")))
	p.Ends()
	if answers := p.Line() + p.Ask(""); answers != "readyok" {
		t.Fatal(answers)
	}
	children, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", p.PID))
	command := 0
	for _, file := range children {
		list, _ := os.ReadFile(file)
		for _, word := range strings.Fields(string(list)) {
			if child, _ := strconv.Atoi(word); tracerOfProcess(child) != 0 {
				command = child
			}
		}
	}
	_ = syscall.Kill(p.PID, syscall.SIGKILL)
	testproc.Eventually(t, "the command is free", func() bool { return testproc.Harm(command) == nil })
	if answer := p.Ask("fork"); answer != "ok" {
		t.Error(answer)
	}
}

func TestTraceAndCoverEndAtTheMemoryLimitAndFreeTheProcess(t *testing.T) {
	testproc.SkipIfShort(t, "5 seconds")
	t.Parallel()
	p := testproc.Start(t, traceProgram(t, "busy.c"))
	for _, command := range []string{"trace --engine gdb --at work", "cover --engine gdb", "trace --engine kernel --at work"} {
		got := run(t, append(strings.Fields(command), "--max-memory", "16M", "--allow-breakpoints", "-p", strconv.Itoa(p.PID))...)
		if got.status != 1 || !strings.Contains(got.stderr, "more than 16MiB") {
			t.Errorf("%s: %+v", command, got)
		}
		if p.AssertUnharmed(); p.Ask("rare") != "ok" {
			t.Errorf("%s left the process wrong", command)
		}
	}
}

// The third signal ends pmprof at once, and leaves the rest to the guard.
func TestSignalsDuringTheAttachLeaveTheProcessFree(t *testing.T) {
	t.Parallel()
	p := testproc.Start(t, traceProgram(t, "busy.c"))
	for _, endings := range [][]syscall.Signal{{syscall.SIGINT}, {syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT}} {
		cmd := exec.Command(testproc.Pmprof(t), "trace", "--engine", "gdb", "--at", "work", "--allow-breakpoints", "-p", strconv.Itoa(p.PID))
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		testproc.Eventually(t, "gdb has begun to attach", func() bool { return tracerOfProcess(p.PID) != 0 })
		for _, ending := range endings {
			_ = cmd.Process.Signal(ending)
		}
		_ = cmd.Wait() // its status depends on how far it got
		testproc.Eventually(t, "the process is free", func() bool { return testproc.Harm(p.PID) == nil })
		if answer := p.Ask("fork"); answer != "ok" {
			t.Errorf("after %v: %s", endings, answer)
		}
	}
}
