package driver_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/driver"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

const keepFramePointers = "-fno-omit-frame-pointer"

// assertSpared fails if hazards.c has suffered anything.
func assertSpared(t *testing.T, p *testproc.Process) {
	t.Helper()
	counts := testproc.ParseCounts(p.Ask(""))
	if counts["interrupted"]+counts["shortened"]+counts["faults"]+counts["completions"]+counts["switches"] != 0 {
		t.Errorf("the process counted %v", counts)
	}
}

func hasNote(info stacks.Info, text string) bool {
	return slices.ContainsFunc(info.Notes, func(note string) bool { return strings.Contains(note, text) })
}

func TestSandboxedThreadThatIsCaughtEnteringASleepLives(t *testing.T) {
	withEngines(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "hazards.c", "sandboxed-naps")
		o := brisk(p, engine, 0)
		o.Rate = 2000
		r := begin(t, o)
		r.await(100, "^hazard: .*nap")
		if engine == driver.Snapshot {
			testproc.Eventually(t, "stops break into its sleeps", func() bool { return r.Info().Pause.Interrupted >= 10 })
		}
		r.stop()
		assertSpared(t, p)
	}, driver.Kernel, driver.Snapshot)
}

func TestSandboxedSleeperIsNotStopped(t *testing.T) {
	t.Parallel()
	p := start(t, "hazards.c", "sandboxed-sleeper")
	awaitStates(t, p.PID, "^SS$")
	got := sample(t, brisk(p, driver.Snapshot, 1))
	got.matching("^hazard:").expect(t, 1, `: \[truncated\];nap_on_alloca;syscall`)
	assertSpared(t, p)
	if got.info.Pause.Stops != 0 {
		t.Errorf("%+v", got.info.Pause)
	}
}

func TestGDBEngineRefusesASandbox(t *testing.T) {
	t.Parallel()
	p := start(t, "hazards.c", "sandboxed-sleeper")
	o := brisk(p, driver.GDB, 1)
	if _, err := driver.Open(o); err == nil || !regexp.MustCompile("seccomp filter.*--ignore-seccomp").MatchString(err.Error()) {
		t.Errorf("Open gave %v", err)
	}
	if !slices.ContainsFunc(driver.Diagnose(o), func(f driver.Finding) bool { return f.Subject == "seccomp" }) {
		t.Error("no finding tells of the filter")
	}
	o.IgnoreSeccomp = true
	sampler, err := driver.Open(o)
	if err != nil {
		t.Fatal(err)
	}
	sampler.Close()
	assertSpared(t, p)
}

// Frame pointers are saved by the callee that keeps one too. Without them, the walk first needs one in
// the frame that alloca has made.
func TestSleepersInEpollAreNeverStoppedForTheirFramePointer(t *testing.T) {
	t.Parallel()
	const whole, cut = "^hazard: " + threadRoot, `^hazard: \[truncated\];`
	for _, c := range []struct{ hazard, flag, want string }{
		{"poller", keepFramePointers, whole + "poller;fixed_frame;"},
		{"stale-frames", keepFramePointers, whole + "stale_frames;varying_frame;"},
		{"direct", "-O2", whole + "direct;varying_frame;"},
		{"stale-frames", "-O2", cut + "varying_frame;"},
		{"unprovable", "-O2", cut + "unprovable_frame;"},
	} {
		for _, compiler := range []string{"gcc", "clang"} {
			t.Run(c.hazard+" "+compiler+" "+c.flag, func(t *testing.T) {
				t.Parallel()
				p := testproc.Start(t, testproc.BuildWith(t, compiler, testproc.Source("hazards.c"), c.flag), c.hazard)
				awaitStates(t, p.PID, "^SS$")
				got := sample(t, brisk(p, driver.Snapshot, 2))
				got.matching("^hazard:").expect(t, 1, c.want+`await_events[^;]*;epoll_wait`)
				assertSpared(t, p)
				if got.info.Pause.Stops != 0 || (got.info.Truncated > 0) != hasNote(got.info, "would notice") {
					t.Errorf("%+v", got.info)
				}
			})
		}
	}
}

func TestCopiesNeverWaitForUserfaultfd(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "hazards.c", "userfault")
		if got := sample(t, brisk(p, engine, 5)); got.count(`^hazard: [^;]*(context|libc)[^;]*;spin`) != 5 {
			t.Errorf("samples:\n%v", got)
		}
		assertSpared(t, p)
	})
}

func TestThreadsOfIOUringAreShownAndLeftAlone(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "hazards.c", "uring", filepath.Join(t.TempDir(), "fifo"))
		awaitStates(t, p.PID, "^S.S$")
		got := sample(t, brisk(p, engine, 5))
		if got.count(`: \[io_uring kernel thread\]$`) != 5 || got.info.Truncated != 0 {
			t.Errorf("samples:\n%v", got)
		}
		time.Sleep(10 * time.Millisecond)
		assertSpared(t, p)
	})
}

func TestKernelEngineDisturbsNoCall(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	for _, hazard := range []string{"restless", "busy-poller"} {
		p := start(t, "hazards.c", hazard)
		o := brisk(p, driver.Kernel, 500)
		o.Rate = 1000
		sample(t, o).matching("^hazard:").expect(t, 0.99, threadRoot)
		assertSpared(t, p)
	}
}

func TestRunWhoseTimePassedOnHoldEnds(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		o := brisk(start(t, "split.c"), engine, 0)
		o.Duration = time.Nanosecond
		r := begin(t, o)
		r.Hold()()
		if got := r.wait(); got.info.Rounds != 1 || got.info.Ended != "the time was up" {
			t.Errorf("%+v", got.info)
		}
	})
}

// gdb takes 30 ms for each command here, which is no time that the thread spent in one place.
func TestASlowGDBInventsNoSamples(t *testing.T) {
	slow := filepath.Join(t.TempDir(), "gdb")
	script := "#!/bin/bash\ncase $1 in --version|--configuration) exec " + testproc.GDB() + ` "$@";; esac
exec ` + testproc.GDB() + ` "$@" < <(while IFS= read -r line; do [[ $line != *-stack-list-frames* ]] || sleep 0.03; printf '%s\n' "$line"; done)`
	if err := os.WriteFile(slow, []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	o := brisk(start(t, "split.c"), driver.GDB, 20)
	o.GDB = slow
	// A thread that waits for a CPU before it can stop is rightly credited with that wait.
	if got := sample(t, o); len(got.samples) > 2*got.info.Pause.Stops {
		t.Errorf("%d samples of %d stops", len(got.samples), got.info.Pause.Stops)
	}
}
