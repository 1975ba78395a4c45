package trace

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// attach traces a process, and returns once the engine has it, with a function that waits for the run's end.
func attach(ctx context.Context, t *testing.T, pid int, o Options, each func(stacks.Round) error) (wait func() error) {
	t.Helper()
	tracer, err := New(Target{PID: pid, Engine: engineOf(t)}, o)
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error, 1)
	go func() { done <- tracer.Run(ctx, each) }()
	testproc.Eventually(t, "the engine has attached", func() bool { return len(tracer.Info().Processes) > 0 })
	return func() error { return <-done }
}

func TestFailedConsumerEndsTheRunAndFreesTheProcess(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		p := testproc.Start(t, testproc.Build(t, "testdata/busy.c"))
		full := errors.New("disk full")
		wait := attach(patiently(t), t, p.PID, Options{At: []string{"work"}, Returns: true}, func(stacks.Round) error { return full })
		if err := wait(); !errors.Is(err, full) {
			t.Error(err)
		}
		if answer := p.Ask("fork"); answer != "ok" {
			t.Error(answer)
		}
	})
}

func TestBreakpointsGoEvenWhenGDBIsKilled(t *testing.T) {
	t.Parallel()
	p := testproc.Start(t, testproc.Build(t, "testdata/busy.c"))
	hits := make(chan bool, 1)
	wait := attach(patiently(t), t, p.PID, Options{At: []string{"rare"}}, func(stacks.Round) error { hits <- true; return nil })
	p.Ask("rare")
	<-hits
	status, _ := proc.ReadStatus(p.PID)
	if status.Tracer <= 0 || syscall.Kill(status.Tracer, syscall.SIGKILL) != nil {
		t.Fatalf("cannot kill the tracer %d", status.Tracer)
	}
	if err := wait(); err == nil || !strings.Contains(err.Error(), "gdb ended") {
		t.Error(err)
	}
	if answer := p.Ask("rare"); answer != "ok" {
		t.Error(answer)
	}
}

func TestStoppedProcessIsRefused(t *testing.T) {
	t.Parallel()
	p := testproc.Start(t, testproc.Build(t, "testdata/busy.c"))
	p.Ends()
	_ = syscall.Kill(p.PID, syscall.SIGSTOP)
	testproc.Eventually(t, "it has stopped", func() bool { status, _ := proc.ReadStatus(p.PID); return status.State == 'T' })
	if _, err := New(Target{PID: p.PID, Engine: GDB}, Options{At: []string{"work"}}); err == nil || !strings.Contains(err.Error(), "it is stopped") {
		t.Error(err)
	}
}

func TestOnlyTrapsAreRemoved(t *testing.T) {
	p := testproc.Start(t, testproc.Build(t, "testdata/busy.c"))
	library := module.NewCache()
	defer library.Close()
	space := library.NewSpace(p.PID)
	space.Reload()
	code := space.Mappings()[0]
	memory, err := os.OpenFile(proc.Path(p.PID, "mem"), os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer memory.Close()
	// The program's start has run for good. It gets a trap, and further on a patch that holds one.
	at, want := int64(code.Start), make([]byte, 16)
	_, _ = memory.ReadAt(want, at)
	copy(want[8:], append(slices.Clone(trapCode), 0xf1, 0xf1, 0xf1, 0xf1))
	_, _ = memory.WriteAt(slices.Concat(trapCode, want[len(trapCode):]), at)
	if err := removeTraps(p.PID, space, func(uint64, []byte) bool { return true }); err != nil {
		t.Fatal(err)
	}
	got := make([]byte, len(want))
	_, _ = memory.ReadAt(got, at)
	if !slices.Equal(got, want) {
		t.Errorf("the code is %x, want %x", got, want)
	}
}
