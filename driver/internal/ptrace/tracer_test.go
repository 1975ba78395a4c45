package ptrace

import (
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
