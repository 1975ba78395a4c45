package ptrace

import (
	"slices"
	"testing"
	"time"

	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/walk"
	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func TestAStopAllocatesNothing(t *testing.T) {
	p := testproc.Start(t, testproc.Build(t, testproc.Source("split.c")))
	osthread.Run(func() {
		tracer, err := NewTracer()
		if err != nil {
			t.Error(err)
			return
		}
		defer tracer.Close()
		memory := proc.NewMemory(p.PID)
		memory.Reopen()
		defer memory.Close()
		stop, room := new(Stop), make([]byte, 4096)
		allocations := testing.AllocsPerRun(100, func() {
			*stop = Stop{TID: p.PID, Buffer: walk.Buffer{Source: memory, Stack: room}, Spin: true}
			if err := tracer.Start(stop); err != nil {
				t.Error(err)
				return
			}
			for tracer.Take() == nil {
				tracer.Wait(time.Now().Add(time.Second))
			}
		})
		if allocations != 0 || len(stop.Buffer.Stack) == 0 || stop.Pause <= 0 {
			t.Errorf("%v allocations, %d bytes, pause %v", allocations, len(stop.Buffer.Stack), stop.Pause)
		}
	})
}

func TestAnExecThatKillsATracedThreadGoesThrough(t *testing.T) {
	p := testproc.Start(t, testproc.Build(t, testproc.Source("host.c")))
	p.Ask("run " + testproc.Build(t, testproc.Source("plugin.c"), "-shared", "-fPIC", "-DNAME=alpha"))
	next := testproc.Build(t, testproc.Source("split.c"))
	other := slices.DeleteFunc(proc.ThreadIDs(p.PID), func(tid int) bool { return tid == p.PID })[0]
	memory := proc.NewMemory(p.PID)
	stopOf := func(tid int) *Stop { return &Stop{TID: tid, Buffer: walk.Buffer{Source: memory}} }
	traced, killed, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	go osthread.Run(func() {
		defer close(done)
		tracer, err := NewTracer()
		if err != nil {
			t.Error(err)
			return
		}
		defer tracer.Close()
		first := stopOf(other)
		firstErr := tracer.Start(first)
		close(traced)
		<-killed
		if err := tracer.Start(stopOf(p.PID)); firstErr != nil || err != nil || !first.Gone {
			t.Errorf("the errors are %v and %v, and the first stop is %+v", firstErr, err, first)
		}
	})
	<-traced
	p.Tell("exec " + next)
	testproc.Eventually(t, "the exec has killed the thread", func() bool { return proc.State(other) == 'Z' })
	close(killed)
	if line := p.Line(); line != "ready" {
		t.Errorf("the new program says %q", line)
	}
	<-done
}
