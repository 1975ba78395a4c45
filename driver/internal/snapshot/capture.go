package snapshot

import (
	"strings"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/names"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/round"
	"pmprof/driver/internal/stub"
	"pmprof/driver/internal/unwind"
	"pmprof/stacks"
)

const (
	// holdTries is how often a thread is held in the hope of finding it in the function again.
	holdTries = 3
	// spareFrames is how much deeper the function may lie at the second stop than at the first.
	spareFrames = 32
	moved       = "the thread had left the function, or gdb took too long to find it"
)

// finish ends a shot with a trace, of a thread that slept if asleep is set. If a capture's function
// is on that stack, the values are read first.
func (e *Engine) finish(th *thread, trace round.Trace, asleep *sleep) {
	var wanted wish
	if len(e.captures) > 0 {
		wanted = e.wish(trace)
	}
	var values map[string]string
	if th.Volatile = len(wanted.captures) > 0; th.Volatile {
		var captured gdb.Captured
		trace, captured = e.capture(th, trace, wanted, asleep)
		values = captured.Values
		e.meter.Missed(wanted.reasons(captured))
	}
	th.shot.Finish(trace, values)
}

// wish is the captures whose functions are on a stack, the last of them depth frames from the leaf.
type wish struct {
	captures []stacks.Capture
	depth    int
}

// wish waits for the trace's names.
func (e *Engine) wish(trace round.Trace) (w wish) {
	var leaf *stacks.Stack
	e.aside(func() { leaf = trace.Stack() })
	for _, capture := range e.captures {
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
func (e *Engine) capture(th *thread, trace round.Trace, w wish, asleep *sleep) (round.Trace, gdb.Captured) {
	var evaluator *names.Evaluator
	mappings := th.process.space.Mappings()
	if e.aside(func() { evaluator = e.namer.Reserve(mappings) }); evaluator == nil {
		return trace, gdb.Captured{}
	}
	defer e.aside(evaluator.Done)
	evaluate := func(registers unwind.Registers, depth int) (captured gdb.Captured) {
		read := func(address uint64, into []byte) int { return proc.ReadMemory(th.TID, address, into) }
		e.aside(func() { captured = evaluator.Capture(stub.View{Registers: registers, Read: read}, depth, e.captures) })
		return captured
	}
	if asleep != nil {
		captured := evaluate(ptrace.WaitRegisters(asleep.wait), w.depth+spareFrames)
		if answered(captured) && th.Slept(asleep.runs, asleep.wait) {
			return trace, captured
		}
	}
	for range holdTries {
		alive := false
		if e.aside(func() { alive = evaluator.Settle() }); !alive || th.stop != nil {
			break
		}
		var captured gdb.Captured
		held := e.hold(th, func(registers unwind.Registers) { captured = evaluate(registers, w.depth+spareFrames) })
		if held != nil && len(captured.Values)+len(captured.Reasons) > 0 {
			return held, captured
		}
	}
	return trace, gdb.Captured{}
}

// hold stops a thread for as long as work takes, and returns its trace at that stop, or nil.
func (e *Engine) hold(th *thread, work func(unwind.Registers)) round.Trace {
	stop, err := e.request(th, true)
	if err != nil {
		return nil
	}
	for deadline := time.Now().Add(gdb.CapturePatience); !stop.Finished() && time.Now().Before(deadline); {
		e.tracer.Wait(deadline)
	}
	if !stop.Finished() {
		stop.Hold, th.stop, e.stopping[th] = false, stop, struct{}{}
		return nil
	}
	if stop.Gone || !stop.Hold { // Poll takes it as an ordinary stop
		th.stop = stop
		return nil
	}
	work(stop.Registers())
	e.tracer.Release(stop)
	defer e.buffers.giveBack(stop.Plan)
	e.meter.Stopped(&th.Account, stop.Pause, stop.Interrupted())
	c := copyOf(stop.Registers(), stop.Copied, stop.Plan)
	if e.walkCopy(th, c, len(stop.Stack)) {
		return nil
	}
	return e.trace(th, c)
}
