package main

import (
	"flag"
	"math/rand/v2"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pmprof/internal/testproc"
)

var traceKills = flag.Int("trace-kills", 4, "how often TestKilledTraceHarmsNoProcess kills pmprof")

// The process forks, spawns and runs exec meanwhile. Every other time, the follower is killed too.
func TestKilledTraceHarmsNoProcess(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	t.Parallel()
	commands := []string{
		"trace --max-pause 100% --at work --returns",
		"cover",
		"trace --max-pause 100% --at work --capture count=spin:*(long*)count", // Each hit holds its thread.
	}
	p := testproc.Start(t, traceProgram(t, "busy.c"))
	random := rand.New(rand.NewPCG(1, 2))
	for kill := range *traceKills {
		args := append(strings.Fields(commands[kill%len(commands)]), "--engine", "kernel", "-p", strconv.Itoa(p.PID))
		cmd := exec.Command(testproc.Pmprof(t), args...)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		follower := 0
		testproc.Eventually(t, "pmprof has attached", func() bool { follower = tracerOfProcess(p.PID); return follower != 0 })
		killed := make(chan bool)
		time.AfterFunc(time.Duration(random.Int64N(int64(200*time.Millisecond))), func() {
			if kill%2 == 1 {
				_ = syscall.Kill(follower, syscall.SIGKILL)
			}
			_ = cmd.Process.Kill()
			close(killed)
		})
		for alive := true; alive; {
			if answers := p.Ask("fork") + p.Ask("spawn") + p.Ask("exec"); answers != "okokready" {
				t.Fatalf("kill %d: %s", kill, answers)
			}
			select {
			case <-killed:
				alive = false
			default:
			}
		}
		_ = cmd.Wait()
		testproc.Eventually(t, "the process is free", func() bool { return testproc.Harm(p.PID) == nil })
		if answer := p.Ask("rare"); answer != "ok" {
			t.Fatalf("after kill %d: %s", kill, answer)
		}
	}
	t.Logf("%d kills harmed no process", *traceKills)
}

func TestMinTimeKeepsTheStacksOfSlowCalls(t *testing.T) {
	t.Parallel()
	program := traceProgram(t, "returns.cc")
	got := run(t, "trace", "--at", "nap", "--returns", "--min-time", "25ms", "--from", "^main", "--", program, "values")
	if got.stdout != "main;nap 1\n" || !strings.Contains(got.stderr, "1 slow, up to ") || !strings.Contains(got.stderr, ";main;nap\n") {
		t.Errorf("%+v", got)
	}
	got = run(t, "trace", "--at", "nap", "--returns", "--min-time", "1h", "--", program, "values")
	if got.stdout != "" || !strings.Contains(got.stderr, "  nap\n") || !strings.Contains(got.stderr, "--min-time") {
		t.Errorf("%+v", got)
	}
}

func TestReplayShowsACaptureInTheCLibrary(t *testing.T) {
	t.Parallel()
	got := run(t, "trace", "--at", "write", "--capture", "fd=write:(int) $arg1", "-f", "calls", "--", "sh", "-c", "echo said")
	if !strings.Contains(got.stdout, "write(fd=1)\n") {
		t.Errorf("%+v", got)
	}
}
