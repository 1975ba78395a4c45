package driver_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"pmprof/driver"
	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func assertUndisturbed(t *testing.T, p *testproc.Process) {
	t.Helper()
	p.AssertUnharmed()
	if counts := testproc.ParseCounts(p.Ask("settle")); counts["lost"]+counts["stray"]+counts["failed"] != 0 {
		t.Errorf("the process counted %v", counts)
	}
}

func TestSignalsArriveOnce(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "5 seconds")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		jobs := []string{"sigwait", "usr1", "sigint"}
		if engine != driver.GDB {
			jobs = append(jobs, "trap")
		}
		p := start(t, "victim.c", jobs...)
		o := brisk(p, engine, 0)
		o.Rate = 1000
		if engine == driver.Kernel { // In the emulator it could not keep up with more.
			o.Rate = 250
		}
		r := begin(t, o)
		r.awaitStops(map[driver.Engine]int{driver.Kernel: 500, driver.Snapshot: 3000, driver.GDB: 200}[engine])
		r.stop().matching("^(usr1|sigint|trap)").expect(t, 0.99, threadRoot)
		assertUndisturbed(t, p)
		if continued := p.Counts()["continued"]; continued != 0 {
			t.Errorf("%d SIGCONTs", continued)
		}
	})
}

// Such a thread is at the end of the signal trampoline, which no CFI covers and only a debug file names.
func TestThreadInSigreturnIsWholeWithoutGDB(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	p := start(t, "victim.c", "usr1")
	o := withoutGDB(p, 500)
	o.Engine = driver.Kernel
	o.Rate = 1000
	sample(t, o).matching("^usr1").expect(t, 0.97, threadRoot)
	assertUndisturbed(t, p)
}

// A SIGTRAP that is on its way when gdb attaches can be lost, so it counts from then on.
func TestGDBPassesSIGTRAPButNotToNewChildren(t *testing.T) {
	t.Parallel()
	p := start(t, "victim.c", "trap", "forks")
	r := begin(t, brisk(p, driver.GDB, 0))
	r.await(1, "^trap")
	lost := testproc.ParseCounts(p.Ask("settle"))["lost"]
	r.await(100, "^trap")
	r.stop()
	if counts := p.Counts(); counts["lost"]-lost+counts["stray"]+counts["failed"] != 0 || counts["forks"] == 0 {
		t.Errorf("the process counted %v", counts)
	}
}

// A gdb that was killed, or that had to stop these threads by itself, would leave them a SIGCONT.
func TestRunCancelledWhileGDBAttaches(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "several seconds")
	p := start(t, "victim.c", "usr1", "sigint", "usr1")
	for range 4 {
		r := begin(t, brisk(p, driver.GDB, 0))
		testproc.Eventually(t, "gdb attaches", func() bool { return testproc.Harm(p.PID) != nil })
		r.Abandon()
		r.stop()
		if assertUndisturbed(t, p); p.Counts()["continued"] != 0 {
			t.Fatalf("the process counted %v", p.Counts())
		}
	}
}

func TestChurn(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "5 seconds")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "victim.c", "threads", "forks", "dlopens")
		r := begin(t, brisk(p, engine, 0))
		r.awaitStops(map[driver.Engine]int{driver.Kernel: 300, driver.Snapshot: 600, driver.GDB: 30}[engine])
		r.await(10, threadRoot+"(threads|forks|dlopens)")
		got := r.stop()
		assertUndisturbed(t, p)
		if seen := got.count("^victim"); seen != got.info.Rounds {
			t.Errorf("the main thread is in %d of %d rounds", seen, got.info.Rounds)
		}
	})
}

func TestStoppedProcessStaysStopped(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "victim.c", "spin", "epoll-alloca")
		testproc.Eventually(t, "it works", func() bool { return p.Counts()["work"] > 0 })
		_ = syscall.Kill(p.PID, syscall.SIGSTOP)
		awaitStates(t, p.PID, "^T+$")
		got := sample(t, brisk(p, engine, 10))
		if got.expect(t, 1, `: [^\[]|: \[libc`); len(got.samples) != 30 || got.count(";start;spin") != 10 {
			t.Errorf("samples:\n%v", got)
		}
		awaitStates(t, p.PID, "^T+$")
		_ = syscall.Kill(p.PID, syscall.SIGCONT)
		if assertUndisturbed(t, p); p.Counts()["continued"] != 1 {
			t.Errorf("the process counted %v", p.Counts())
		}
	})
}

func TestProcessStoppedDuringTheRun(t *testing.T) {
	testproc.SkipIfShort(t, "several seconds")
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "victim.c", "spin", "epoll")
		r := begin(t, brisk(p, engine, 0))
		for range 2 {
			r.await(5, ";spin")
			_ = syscall.Kill(p.PID, syscall.SIGSTOP)
			awaitStates(t, p.PID, "^T+$")
			r.await(100, ";spin")
			awaitStates(t, p.PID, "^T+$")
			_ = syscall.Kill(p.PID, syscall.SIGCONT)
			before := p.Counts()["work"]
			testproc.Eventually(t, "it works again", func() bool { return p.Counts()["work"] > before })
		}
		r.await(5, ";spin")
		_ = syscall.Kill(p.PID, syscall.SIGSTOP)
		awaitStates(t, p.PID, "^T+$")
		r.stop()
		awaitStates(t, p.PID, "^T+$")
		_ = syscall.Kill(p.PID, syscall.SIGCONT)
	})
}

func TestAttachedGDBDiesOrHangs(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "5 seconds")
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		p := testproc.Start(t, build(t, "shapes.c"), "mixed")
		r := begin(t, brisk(p, driver.GDB, 0))
		r.await(5, ";mixed")
		_ = syscall.Kill(r.Helpers()[0], signal)
		if err := r.result(); err == nil || !strings.Contains(err.Error(), "gdb") {
			t.Errorf("after %v the run gave %v", signal, err)
		}
		r.soFar().matching("^mixed").expect(t, 0.05, ";mixed")
		p.AssertUnharmed()
	}
}

func TestHoldLetsGo(t *testing.T) {
	testproc.SkipIfShort(t, "several seconds")
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "victim.c", "spin", "usr1")
		r := begin(t, brisk(p, engine, 0))
		r.await(5, ";spin")
		resume := r.Hold()
		if err := testproc.Harm(p.PID); err != nil {
			t.Error(err)
		}
		resume()
		r.await(50, ";spin")
		if notes := r.stop().info.Notes; !strings.Contains(strings.Join(notes, "\n"), "on hold") {
			t.Errorf("notes %q", notes)
		}
		assertUndisturbed(t, p)
	})
}

func TestSlowConsumerHoldsNoThread(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "victim.c", "spin")
		sampler, err := driver.Open(brisk(p, engine, 30))
		if err != nil {
			t.Fatal(err)
		}
		defer sampler.Close()
		failure := errors.New("the disk is full")
		err = sampler.Run(context.Background(), func(stacks.Round) error {
			testproc.Eventually(t, "sampling has ended", func() bool { return sampler.Info().Ended != "" })
			p.AssertUnharmed()
			return failure
		})
		if !errors.Is(err, failure) {
			t.Errorf("Run gave %v", err)
		}
	})
}

func TestProcessExitsMidRun(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "host.c")
		p.Ends()
		p.Ask("run " + plugin(t, "alpha"))
		r := begin(t, brisk(p, engine, 0))
		r.await(5, ";alpha")
		p.Ask("exit")
		if got := r.wait(); got.info.Ended != "the process exited" {
			t.Errorf("ended: %s", got.info.Ended)
		}
	})
}

func TestReusedPIDIsAnotherProcess(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		heir := testproc.Build(t, "testdata/heir.c")
		first := exec.Command("sleep", "600")
		if err := first.Start(); err != nil {
			t.Fatal(err)
		}
		pid := first.Process.Pid
		r := begin(t, driver.Options{PIDs: []int{pid}, Engine: engine})
		r.await(1, "^sleep")
		resume := r.Hold()
		_ = first.Process.Kill()
		_ = first.Wait()
		testproc.Start(t, heir, itoa(pid))
		resume()
		if got := r.wait(); got.info.Ended != "the process exited" || got.count("^heir") > 0 {
			t.Errorf("ended because %s, with\n%v", got.info.Ended, got)
		}
		if err := testproc.Harm(pid); err != nil {
			t.Error(err)
		}
	})
}

func TestStubIsUnreachable(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	r := begin(t, brisk(start(t, "split.c"), driver.Snapshot, 0))
	r.await(1, ";main")
	if left, _ := os.ReadDir(os.TempDir()); len(left) > 0 {
		t.Errorf("%v is left in the temporary folder", left)
	}
	sockets, _ := os.ReadFile("/proc/net/unix")
	for line := range strings.Lines(string(sockets)) {
		const listening = "00010000"
		if strings.Contains(line, proc.Path(os.Getpid(), "fd")) && strings.Fields(line)[3] == listening {
			t.Errorf("the stub still listens: %s", line)
		}
	}
}
