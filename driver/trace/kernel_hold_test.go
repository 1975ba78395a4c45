package trace

import (
	"errors"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// stuckObserver keeps a session from giving any process its probes, until unstick is closed.
type stuckObserver struct {
	kernelObserver
	unstick chan struct{}
}

func (o stuckObserver) addProbes(p *image) error {
	<-o.unstick
	return o.kernelObserver.addProbes(p)
}

func TestStuckStartHoldsNoThreadForLong(t *testing.T) {
	for _, request := range []string{"fork", "spawn", "exec"} {
		t.Run(request, func(t *testing.T) {
			kernelTest(t, func(t *testing.T) {
				p := testproc.Start(t, testproc.Build(t, "testdata/busy.c"))
				tracer, err := New(Target{PID: p.PID, Engine: Kernel}, Options{At: []string{"rare"}})
				if err != nil {
					t.Fatal(err)
				}
				defer tracer.close()
				k := newKernelTracer(tracer)
				stuck := stuckObserver{k, make(chan struct{})}
				k.observer = stuck
				var session sync.WaitGroup
				session.Go(func() { err = tracer.execute(patiently(t), k.trace) })
				finish := sync.OnceFunc(func() {
					close(stuck.unstick)
					session.Wait()
				})
				defer finish()

				testproc.Eventually(t, "the follower has attached", func() bool { return testproc.Harm(p.PID) != nil })
				if answer := p.Ask(request); answer == "wrong" {
					t.Error(answer)
				}
				testproc.Eventually(t, "the process is free", func() bool { return testproc.Harm(p.PID) == nil })
				finish()
				if err == nil { // An exec during the attach has the watchdog end the run, with an error.
					wantNote(t, tracer.Info(), "had waited 2s for pmprof")
				} else if request != "exec" {
					t.Error(err)
				}
			})
		})
	}
}

// The target blocks SIGCHLD, so its hold signal is a SIGSTOP, which the stopped follower never takes.
func TestStuckFollowerIsKilledAndLeavesNothingStopped(t *testing.T) {
	kernelTest(t, func(t *testing.T) {
		p := testproc.Start(t, testproc.Build(t, "testdata/busy.c", "-DBLOCK_SIGCHLD"))
		tracer, err := New(Target{PID: p.PID, Engine: Kernel}, Options{At: []string{"rare"}, Returns: true})
		if err != nil {
			t.Fatal(err)
		}
		ended := make(chan error, 1)
		go func() { ended <- tracer.Run(patiently(t), func(stacks.Round) error { return nil }) }()
		testproc.Eventually(t, "the probes are in place", tracer.Begun)
		follower := tracer.Helpers()[0]
		_ = syscall.Kill(follower, syscall.SIGSTOP)
		testproc.Eventually(t, "the follower has stopped", func() bool { return proc.State(follower) != 'R' && proc.State(follower) != 'S' })
		if answer := p.Ask("rare"); answer != "ok" {
			t.Error(answer)
		}
		select {
		case err := <-ended:
			if err == nil {
				t.Error("the run did not fail")
			}
		case <-time.After(time.Minute):
			t.Error("the run did not end")
		}
	})
}

// The locked program is static, so that it shares no file with the targets of other tests.
func TestKernelEngineRefusesWhileAProcessOfTheSameProgramIsLocked(t *testing.T) {
	kernelTest(t, func(t *testing.T) {
		program := testproc.Build(t, testproc.Source("hungmap.c"), "-static")
		locked := testproc.Start(t, program, t.TempDir())
		locked.Ask("stall")
		defer locked.Ask("release")
		testproc.Eventually(t, "the process is locked", func() bool { return proc.ProbeLock(locked.PID) })
		_, err := New(Target{Command: exec.Command(program), Engine: Kernel}, Options{At: []string{"main"}})
		if !errors.Is(err, proc.ErrLocked) {
			t.Errorf("the same program gives %v", err)
		}
		if err := (Target{Command: exec.Command("true")}).checkLockedProcesses(); err != nil {
			t.Errorf("another program gives %v", err)
		}
	})
}
