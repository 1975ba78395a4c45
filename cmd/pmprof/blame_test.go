package main

import (
	"flag"
	"math"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

var blameProof = flag.Bool("blame-proof", false, "have TestBlameAgreesWithTheHoldersClocks take five times the rounds, and of the JVM too")

func startJavaHolds(t *testing.T) *testproc.Process {
	classes := t.TempDir()
	expectRun(t, runCommand(t, exec.Command("javac", "-d", classes, "testdata/holds/Holds.java")), 0, ``, ``)
	p := testproc.Start(t, "java", "-Xcomp", "-XX:-TieredCompilation", "-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,Holds::*",
		"-XX:CompileCommand=dontinline,Holds::*", "-XX:+PreserveFramePointer", "-XX:-UsePerfData", "-XX:+StartAttachListener", "-cp", classes, "Holds")
	pid := strconv.Itoa(p.PID)
	t.Cleanup(func() {
		_ = os.Remove("/tmp/perf-" + pid + ".map")
		_ = os.Remove("/tmp/.java_pid" + pid)
	})
	expectRun(t, runCommand(t, exec.Command("jcmd", pid, "Compiler.perfmap")), 0, ``, ``)
	return p
}

// blameShares sums the output of -s blame by where it puts the waiting.
func blameShares(folded string) (a, b, unlocking, outside, nobody float64) {
	for _, line := range regexp.MustCompile(`(?m)^(.*) (\d+)$`).FindAllStringSubmatch(folded, -1) {
		count, _ := strconv.ParseFloat(line[2], 64)
		switch stack := line[1]; {
		case strings.HasPrefix(stack, "[owner ") || strings.HasPrefix(stack, "[handover]"):
			nobody += count
		case strings.Contains(stack, "site_a"):
			a += count
		case strings.Contains(stack, "site_b"):
			b += count
		case regexp.MustCompile(`unlock|futex_wake|Mutex>::wake|ObjectMonitor::[eE]xit|monitorexit`).MatchString(stack):
			unlocking += count
		default:
			outside += count
		}
	}
	return a, b, unlocking, outside, nobody
}

func TestBlameAgreesWithTheHoldersClocks(t *testing.T) {
	testproc.SkipIfShort(t, "root and rustc")
	compiled := func(source string) func(*testing.T) *testproc.Process {
		return func(t *testing.T) *testproc.Process { return testproc.Start(t, testproc.Build(t, source)) }
	}
	locks := map[string]func(*testing.T) *testproc.Process{"glibc": compiled("testdata/holds/holds.c"), "Rust": compiled("testdata/holds/holds.rs")}
	rounds := "1000"
	if *blameProof {
		locks["JVM"], rounds = startJavaHolds, "5000"
	}
	for name, start := range locks {
		t.Run(name, func(t *testing.T) {
			testproc.Pmprof(t)
			p := start(t)
			before := testproc.ParseCounts(p.Ask(""))
			got := run(t, "record", "-p", strconv.Itoa(p.PID), "--engine", "kernel", "--gdb", "none", "-F", "499", "-n", rounds, "-s", "blame")
			after := testproc.ParseCounts(p.Ask(""))
			truth := float64(after["a"]-before["a"]) / float64(after["a"]+after["b"]-before["a"]-before["b"])

			a, b, unlocking, outside, nobody := blameShares(got.stdout)
			blamed := a + b + unlocking + outside
			t.Logf("site_a has %.1f%% of the blame and %.1f%% by the clocks; %.1f%% is in the unlock, and %.1f%% outside the critical section",
				100*a/blamed, 100*truth, 100*unlocking/blamed, 100*outside/blamed)
			t.Logf("%.1f%% of %.0f waiting samples have no holder, as when a woken thread is waiting for a CPU", 100*nobody/(blamed+nobody), blamed+nobody)
			// The three waiters of a round share one holder. A short run gets three standard errors more.
			chance := func(share float64) float64 {
				if *blameProof {
					return 0
				}
				return 3 * math.Sqrt(share*(1-share)/(blamed/3))
			}
			if blamed < nobody/10 || blamed == 0 || math.Abs(a/blamed-truth) > 0.05+chance(truth) || outside/blamed > 0.03+chance(0.03) {
				t.Errorf("the blame is\n%s%s", got.stdout, got.stderr)
			}
		})
	}
}
