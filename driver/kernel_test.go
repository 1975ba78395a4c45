package driver_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pmprof/driver"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func (p profile) in(activity stacks.Activity) profile {
	p.samples = slices.DeleteFunc(slices.Clone(p.samples), func(s stacks.Sample) bool { return s.Activity != activity })
	return p
}

// measure samples handover.c for so many rounds, and returns them with the shares that it measured meanwhile.
func measure(t *testing.T, rounds int, args ...string) (got profile, truth func(name string) float64) {
	t.Helper()
	testproc.SkipIfShort(t, "root")
	p := start(t, "handover.c", args...)
	o := brisk(p, driver.Kernel, rounds)
	o.Rate, o.Children, o.GDB = 1000, true, "none"
	r := begin(t, o)
	testproc.Eventually(t, "the run has begun", func() bool { return !r.Info().Start.IsZero() })
	p.Ask("")
	testproc.Eventually(t, "the run has ended", func() bool { return r.Info().Ended != "" })
	thousandths := testproc.ParseCounts(p.Ask(""))
	return r.wait(), func(name string) float64 { return float64(thousandths[name]) / 1000 }
}

func TestKernelSharesOfThreadsThatHandOver(t *testing.T) {
	pairs := []string{"60 0 0", "6 0 0", "600 -1 -1"}
	if *shareSamples > 0 {
		pairs = append(pairs, "6 0 1", "6 -1 -1", "60 0 1", "60 -1 -1", "600 0 1", "600 0 0")
	}
	// These pairs wake an idle CPU so often that the share on a CPU falls short of the thread's CPU clock, by the
	// figures in docs/performance.md.
	knownShortfall := map[string]float64{"6 0 1": 0.05, "6 -1 -1": 0.05, "60 0 1": 0.03, "60 -1 -1": 0.03}
	rounds, tolerance := samplesAndTolerance(1000)
	for _, args := range pairs {
		t.Run(args, func(t *testing.T) {
			got, truth := measure(t, rounds, strings.Fields("pair "+args)...)
			server := got.matching("^measured")
			near(t, "the share on a CPU", float64(len(server.in(stacks.OnCPU).samples))/float64(rounds), truth("cpu"), tolerance+knownShortfall[args])
			near(t, "the share of parse", server.share(";parse"), truth("parse"), tolerance)
			server.expect(t, 0.999, `^measured: [^\[]|\[libc`)
			if len(server.samples) != rounds {
				t.Errorf("it is in %d of %d rounds", len(server.samples), rounds)
			}
		})
	}
}

func TestKernelSharesOfThreadsThatWaitForACPU(t *testing.T) {
	rounds, tolerance := samplesAndTolerance(1000)
	got, truth := measure(t, rounds, "crowd", "8")
	busy := got.matching("^measured")
	near(t, "the share on a CPU", float64(len(busy.in(stacks.OnCPU).samples))/float64(rounds), truth("cpu"), tolerance)
	near(t, "the share that waits for one", float64(len(busy.in(stacks.Runnable).samples))/float64(rounds), 1-truth("cpu"), tolerance)
}

func TestKernelSharesOfWhatLivesForAMillisecond(t *testing.T) {
	for _, kind := range []string{"threads", "processes"} {
		t.Run(kind, func(t *testing.T) {
			rounds, tolerance := samplesAndTolerance(1000)
			got, truth := measure(t, rounds, kind)
			near(t, "the share of parse", float64(got.count(";parse"))/float64(rounds), truth("parse"), tolerance)
			got.expect(t, 0.99, `: [^\[]|: \[(libc|exiting)`)
		})
	}
}

func TestKernelNamesProgramsThatHaveExited(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	p := testproc.StartCommand(t, exec.Command("sh", "-c", `while :; do "$0" threads </dev/null >/dev/null; done`, build(t, "handover.c")))
	o := brisk(p, driver.Kernel, 0)
	o.Children, o.Rate = true, 20
	r := begin(t, o)
	r.await(3, `^handover: .*(_dl_start|;main|ld-linux)`)
	r.stop().expect(t, 0.9, `: [^\[]|: \[(dash|libc|ld-linux|exiting|exec)`)
}

func TestActivities(t *testing.T) {
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "shapes.c", "vforked", "inlined")
		awaitStates(t, p.PID, "^SDR$")
		got := sample(t, brisk(p, engine, 10))
		if got.in(stacks.Sleeping).count("^shapes") < 9 || got.in(stacks.Uninterruptible).count("^vforked") != 10 {
			t.Errorf("samples:\n%v", got)
		}
		if running := got.in(stacks.OnCPU).count("^inlined") + got.in(stacks.Runnable).count("^inlined"); engine != driver.GDB && running < 9 {
			t.Errorf("it runs in %d rounds", running)
		}
		stopped := start(t, "split.c")
		_ = syscall.Kill(stopped.PID, syscall.SIGSTOP)
		awaitStates(t, stopped.PID, "^T$")
		o := brisk(stopped, engine, 3)
		o.Rate = 10 // After a tracer's stop, the thread runs in the kernel until it is back in its own.
		if got := sample(t, o); len(got.in(stacks.Stopped).samples) != 3 {
			t.Errorf("samples: %+v", got.samples)
		}
		_ = syscall.Kill(stopped.PID, syscall.SIGCONT)
	})
}

func TestKernelFramesOfRunningAndSleepingThreads(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	got := sample(t, brisk(start(t, "hazards.c", "restless"), driver.Kernel, 100))
	for activity, want := range map[stacks.Activity]string{stacks.OnCPU: "vfs_read;.*random", stacks.Sleeping: "vfs_read;.*pipe_read"} {
		if !slices.ContainsFunc(got.in(activity).samples, func(s stacks.Sample) bool {
			return s.Kernel != nil && s.Kernel.Leaf().Kernel && !s.Stack.Leaf().Kernel &&
				regexp.MustCompile(want).MatchString(text(stacks.Sample{Thread: s.Thread, Stack: s.Kernel}))
		}) {
			t.Errorf("no %s sample has %s", activity, want)
		}
	}
}

func TestKernelEngineWorksBesideATracer(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	p := start(t, "split.c")
	tracer := testproc.StartCommand(t, exec.Command("strace", "-qq", "-o", os.DevNull, "-p", itoa(p.PID)))
	tracer.Ends()
	testproc.Eventually(t, "it is traced", func() bool { return testproc.Harm(p.PID) != nil })
	got := sample(t, brisk(p, driver.Auto, 10))
	if got.expect(t, 1, ";main"); got.info.Engine != "kernel" {
		t.Errorf("the engine is %s", got.info.Engine)
	}
	_ = syscall.Kill(tracer.PID, syscall.SIGTERM)
}

// A round looks only at the threads that the kernel says were woken.
func TestKernelSeesOneOfManySleepersMove(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	host, crowd := start(t, "host.c"), start(t, "split.c", "1000")
	o := brisk(host, driver.Kernel, 0)
	o.PIDs = append(o.PIDs, crowd.PID)
	o.Rate = 20
	sampler, err := driver.Open(o)
	if err != nil {
		t.Fatal(err)
	}
	defer sampler.Close()
	done := fmt.Errorf("done")
	rounds, stoppedAt := 0, time.Duration(0)
	err = sampler.Run(t.Context(), func(round stacks.Round) error {
		got := profile{samples: round.Samples}
		switch rounds++; {
		case len(round.Samples) != 1002:
			return fmt.Errorf("round %d has %d samples", rounds, len(round.Samples))
		case rounds == 10:
			_ = syscall.Kill(host.PID, syscall.SIGSTOP)
			awaitStates(t, host.PID, "^T$")
			stoppedAt = sampler.Info().Duration
		case stoppedAt != 0 && round.Time > stoppedAt+200*time.Millisecond:
			if got.in(stacks.Stopped).count("^host") != 1 {
				return fmt.Errorf("it is not shown stopped: %+v", got.matching("^host").samples)
			}
			return done
		}
		return nil
	})
	_ = syscall.Kill(host.PID, syscall.SIGCONT)
	if err == nil || err.Error() != "done" {
		t.Error(err)
	}
}

func TestFollowCarriesOnThroughRestarts(t *testing.T) {
	testproc.SkipIfShort(t, "several seconds")
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		name := fmt.Sprintf("split-%d", os.Getpid())
		program := install(t, build(t, "split.c"), t.TempDir()+"/"+name)
		exited := make(chan int, 2)
		r := begin(t, driver.Options{Follow: name, Engine: engine, Exited: func(p stacks.Process) { exited <- p.PID }})
		for range 2 {
			p := testproc.Start(t, program)
			p.Ends()
			testproc.Eventually(t, "it is sampled", func() bool {
				return slices.ContainsFunc(r.soFar().matching(";main").samples, func(s stacks.Sample) bool { return s.Thread.PID == p.PID })
			})
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
			if pid := <-exited; pid != p.PID {
				t.Errorf("%d is said to have exited, not %d", pid, p.PID)
			}
		}
		if got := r.stop(); len(got.info.Processes) != 2 || got.samples[0].Thread.Title != program {
			t.Errorf("%+v, %+v", got.info.Processes, got.samples[0].Thread)
		}
	})
}
