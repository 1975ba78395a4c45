package snapshot

import (
	"strings"
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/stub"
	"pmprof/driver/internal/symbols"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

const (
	// holdTries is how often a thread is held in the hope of finding it in the function again.
	holdTries = 3
	// spareFrames is how much deeper the function may lie at the second stop than at the first.
	spareFrames = 32
	moved       = "the thread had left the function, or gdb took too long to find it"
)

// finish ends a reading with a stack, of a thread that slept if asleep is set. If a capture's function
// is on that stack, the values are read first.
func (e *Engine) finish(th *thread, trace *walk.Addresses, asleep *proc.Sleep) {
	var wanted wish
	if len(e.Captures) > 0 {
		wanted = e.wish(trace)
	}
	var values map[string]string
	th.volatile = len(wanted.captures) > 0
	if th.volatile {
		var captured gdb.Captured
		trace, captured = e.capture(th, trace, wanted, asleep)
		values = captured.Values
		e.Meter.Missed(wanted.reasons(captured))
	}
	th.reading.Finish(rounds.Result{Addresses: trace, Values: values})
}

// wish is the captures whose functions are on a stack, the last of them depth frames from the leaf.
type wish struct {
	captures []stacks.Capture
	depth    int
}

// wish waits for the trace's names.
func (e *Engine) wish(trace *walk.Addresses) (w wish) {
	var leaf *stacks.Stack
	e.slowly(func() { leaf = e.Namer.Name(trace) })
	for _, capture := range e.Captures {
		for stack := leaf; stack != nil; stack = stack.Parent() {
			if gdb.Matches(capture, stack.Leaf().Name) {
				w.captures, w.depth = append(w.captures, capture), max(w.depth, leaf.Depth()-stack.Depth())
				break
			}
		}
	}
	return w
}

func (w wish) reasons(captured gdb.Captured) map[string]string {
	reasons := map[string]string{}
	for _, capture := range w.captures {
		if _, have := captured.Values[capture.Name]; !have {
			if reasons[capture.Name] = captured.Reasons[capture.Name]; reasons[capture.Name] == "" {
				reasons[capture.Name] = moved
			}
		}
	}
	return reasons
}

// answered says that gdb found a function, and did not just lack a register.
func answered(captured gdb.Captured) bool {
	for _, reason := range captured.Reasons {
		if strings.Contains(reason, "available") {
			return false
		}
	}
	return len(captured.Values)+len(captured.Reasons) > 0
}

// capture returns values with the trace that they belong to. That is a new one if the thread had to
// be held; it replaces the first only if it too is in the function, so the function's count stays true.
func (e *Engine) capture(th *thread, trace *walk.Addresses, w wish, asleep *proc.Sleep) (*walk.Addresses, gdb.Captured) {
	var evaluator *symbols.Evaluator
	mappings := th.Process.Code.Mappings()
	if e.slowly(func() { evaluator = e.Namer.Reserve(mappings) }); evaluator == nil {
		return trace, gdb.Captured{}
	}
	defer e.slowly(evaluator.Done)
	evaluate := func(registers arch.Registers, depth int) (captured gdb.Captured) {
		read := func(address uint64, into []byte) int { return proc.ReadMemory(th.TID, address, into) }
		e.slowly(func() { captured = evaluator.Capture(stub.View{Registers: registers, Read: read}, depth, e.Captures) })
		return captured
	}
	if asleep != nil {
		captured := evaluate(asleep.Registers(), w.depth+spareFrames)
		if answered(captured) && th.StillIn(asleep) {
			return trace, captured
		}
	}
	for range holdTries {
		alive := false
		if e.slowly(func() { alive = evaluator.Settle() }); !alive || th.stop != nil {
			break
		}
		var captured gdb.Captured
		held := e.hold(th, func(registers arch.Registers) { captured = evaluate(registers, w.depth+spareFrames) })
		if held != nil && len(captured.Values)+len(captured.Reasons) > 0 {
			return held, captured
		}
	}
	return trace, gdb.Captured{}
}

// hold stops a thread for as long as work takes, and returns its trace at that stop, or nil.
func (e *Engine) hold(th *thread, work func(arch.Registers)) *walk.Addresses {
	stop, err := e.request(th, true)
	if err != nil {
		return nil
	}
	for deadline := time.Now().Add(gdb.CapturePatience); !stop.Finished() && time.Now().Before(deadline); {
		e.tracer.Wait(deadline)
	}
	if !stop.Finished() {
		stop.Hold = false
		e.expect(th, stop)
		return nil
	}
	if stop.Gone || !stop.Hold { // Serve takes it as an ordinary stop
		th.stop = stop
		return nil
	}
	work(stop.Context.Registers())
	e.tracer.Release(stop)
	defer e.walker.Recycle(stop.Plan)
	e.Meter.Stopped(&th.Pauses, stop.Pause, stop.Interrupted())
	if e.walk(th, stop.Copy()) {
		return nil
	}
	return e.walker.Addresses()
}
