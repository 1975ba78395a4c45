package trace

// This file follows calls to their ends. A uretprobe would replace the return address on the stack, which breaks
// C++ exceptions and Go. So an ordinary uprobe goes at each return address instead. The kernel holds a thread
// whose call will return to an address that has none yet, which happens once for each caller in each process.

import (
	"slices"
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture"
	"pmprof/driver/internal/capture/bytecode"
	"pmprof/driver/internal/cfi"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/trace/internal/follow"
	"pmprof/driver/trace/internal/uprobe"
)

// The kinds of result, by what the probe at the return address has to do for the value.
const (
	inRegister uint8 = iota
	textResult
	floatResult
	// anyResult is no kind of its own, and matches all.
	anyResult
)

func kindOfResult(t gdb.Type) uint8 {
	return map[gdb.Kind]uint8{gdb.TextPointer: textResult, gdb.Float: floatResult}[t.Kind]
}

// returns is what a process needs for following its calls.
type returns struct {
	// probed says of each return address that was seen whether it could be given a probe.
	probed map[uprobe.Return]bool
	// jumpsWatched holds the modules whose longjmps and catchers have probes.
	jumpsWatched map[placed]bool
	// callers holds the thread that has made each open call. A goroutine can come back on another.
	callers map[callerFrame]*kernelThread
}

type callerFrame struct{ returnAddress, sp uint64 }

func newReturns() returns {
	return returns{map[uprobe.Return]bool{}, map[placed]bool{}, map[callerFrame]*kernelThread{}}
}

// prepareReturns has the calls of a probe followed.
func (k *kernelTracer) prepareReturns(probe *entryProbe) {
	probe.followed = true
	if leaf := probe.frames[0]; k.options.Returns && leaf.File != "" && k.producesResult(probe.site) {
		probe.result = k.namer.ResultType(probe.site, leaf.Name)
	}
	probe.Result = kindOfResult(probe.result)
	probe.ReturnAddress = returnAddressAt(probe.site.Row)
}

// returnAddressAt returns code that gives a function's return address, by the rules at one of its first
// instructions. Without usable rules it takes the function to have just been called. If that is wrong, the kernel
// finds no known address and holds the thread at each call, which is only slower.
func returnAddressAt(row *cfi.Row) bytecode.Code {
	register := func(number uint8) bytecode.Code {
		return bytecode.Code{{Operation: bytecode.OpRegister, Operand: uint64(number)}}
	}
	address := register(arch.Host.Link)
	if arch.Host.Link == arch.NoRegister {
		address = register(arch.Host.SP).Then(bytecode.OpLoad, 8)
	}
	if row != nil && row.CFA.Kind == cfi.InRegister {
		for _, rule := range row.Rules {
			if rule.Column == cfi.ReturnAddress && rule.Kind == cfi.AtOffset {
				address = register(row.CFA.Register).Plus(row.CFA.Offset+rule.Offset).Then(bytecode.OpLoad, 8)
			}
		}
	}
	return address.Apply(bytecode.And, bytecode.Constant(^arch.Host.SignatureBits))
}

// openCall starts to follow the call of a hit, and says whether it can.
func (k *kernelTracer) openCall(t *kernelThread, probe *entryProbe, frames []unwind.Frame, h *uprobe.Hit, taken *hit) bool {
	if !probe.followed || len(frames) < 2 || !k.probeReturn(t, h, uprobe.Return{Address: frames[1].Address, Result: probe.Result}) {
		return false
	}
	c := &call{
		hit: taken, entry: probe.site, returnAddress: frames[1].Address, callerSP: frames[1].SP,
		result: probe.result, began: h.Time, overheadBefore: t.overhead,
	}
	k.abandonElsewhere(t, callerFrame{c.returnAddress, c.callerSP}, h.Time)
	k.states[t.image].callers[callerFrame{c.returnAddress, c.callerSP}] = t
	t.push(c)
	return true
}

// probeReturn makes sure that a return address has a probe, and says whether it could.
func (k *kernelTracer) probeReturn(t *kernelThread, h *uprobe.Hit, at uprobe.Return) bool {
	p := t.image
	state := k.states[p]
	if probed, known := state.probed[at]; known {
		return probed
	}
	if !h.Held { // The run is ending, and the call may be over.
		return true
	}
	t.learning = true
	state.probed[at] = false
	defer k.uprobes.KnowReturn(p.PID, at, true) // Until the probe is there, other threads must be held too.
	m := module.Find(p.code.Mappings(), at.Address)
	if m == nil || m.Module == nil || m.Module.Path == "[vdso]" {
		k.note("some calls were not followed to their ends, because they return to code that is in no file")
		return false
	}
	probed, safe := k.uprobeFor(m.Module, at.Address-m.Bias)
	if !safe {
		return false
	}
	probe := uprobe.Probe{Address: probed.Address, Hold: at.Result == floatResult && k.file(m.Module).KeepsFloatResult(at.Address-m.Bias)}
	if at.Result == textResult {
		probe.Plan = readplan.Plan{{Origin: readplan.Register, Register: arch.Calls.Result, Hops: []readplan.Hop{{Size: gdb.MaxText}}}}
	}
	a, err := k.attach(p, m, []uprobe.Probe{probe}, func(h *uprobe.Hit) {
		if probed.ChangedRegisters {
			h.Copy.Registers.Forget(arch.Calls.Result)
		}
		k.handleHit(p, h, at.Address, func(t *kernelThread) { k.checkReturn(t, h, at.Result) })
	})
	if err != nil {
		k.note("%v", err)
	}
	if a == nil {
		return false
	}
	a.onDetach = func() {
		delete(state.probed, at)
		k.uprobes.KnowReturn(p.PID, at, false)
	}
	state.probed[at] = len(a.Refused) == 0
	return state.probed[at]
}

// checkReturn ends the call that has returned to the place of a hit, if there is one, and those that it had open.
// The probe serves one kind of result.
func (k *kernelTracer) checkReturn(t *kernelThread, h *uprobe.Hit, kind uint8) {
	here := callerFrame{h.Copy.Registers.PC(), h.Copy.Registers.SP()}
	k.abandonElsewhere(t, here, h.Time)
	if k.states[t.image].callers[here] == nil {
		return
	}
	depth := len(t.calls)
	for t.calls[depth-1].callerSP != here.sp || t.calls[depth-1].returnAddress != here.returnAddress {
		depth--
	}
	if kind != anyResult && kind != kindOfResult(t.calls[depth-1].result) {
		return
	}
	k.abandonCalls(t, depth, h.Time)
	delete(k.states[t.image].callers, here)
	t.finishReturn = func(held *follow.Event) {
		t.returned(h.Time, func(c *call) string { return resultOf(c, h, held) })
	}
	if kind != floatResult || !h.Held {
		t.endReturn(nil)
	}
}

// endReturn finishes the return that is under way, if there is one. held is nil unless the thread is held there.
func (t *kernelThread) endReturn(held *follow.Event) {
	if finish := t.finishReturn; finish != nil {
		t.finishReturn = nil
		finish(held)
	}
}

func resultOf(c *call, h *uprobe.Hit, held *follow.Event) string {
	// One instruction has run since the return. A signal handler that came in between would have moved further.
	const pushed, popped = 8, 64 << 10
	register, known := h.Copy.Registers.Get(arch.Calls.Result)
	switch {
	case !known, c.result.Kind == gdb.Other, c.result.Kind == gdb.TextPointer && register != 0 && len(h.Copy.Planned) == 0:
		return ""
	case c.result.Kind != gdb.Float:
		return capture.FormatResult(c.result, register, h.Copy)
	case held != nil && held.SP+pushed-c.callerSP <= popped:
		return capture.FormatResult(c.result, held.Float, h.Copy)
	}
	return ""
}

// abandonCalls ends all calls of a thread but the outermost ones that are kept.
func (k *kernelTracer) abandonCalls(t *kernelThread, kept int, at time.Time) {
	callers := k.states[t.image].callers
	for _, c := range t.calls[kept:] {
		delete(callers, callerFrame{c.returnAddress, c.callerSP})
	}
	t.abandon(kept, at)
	if c := t.innermost(); c != nil { // It may share its frame with a tail call that was abandoned.
		callers[callerFrame{c.returnAddress, c.callerSP}] = t
	}
}

// abandonElsewhere ends the calls that another thread has made from a frame in which this one runs now.
func (k *kernelTracer) abandonElsewhere(t *kernelThread, frame callerFrame, at time.Time) {
	if other := k.states[t.image].callers[frame]; other != nil && other != t {
		other.endReturn(nil)
		if first := slices.IndexFunc(other.calls, func(c *call) bool { return c.callerSP == frame.sp }); first >= 0 {
			k.abandonCalls(other, first, at)
		}
	}
}

// abandonLeftCalls ends the calls that are not among the frames of a hit.
func (k *kernelTracer) abandonLeftCalls(t *kernelThread, probe *entryProbe, frames []unwind.Frame, at time.Time) {
	kept := len(t.calls)
	for ; kept > 0 && len(frames) > 0; kept-- {
		c := t.calls[kept-1]
		level := slices.IndexFunc(frames, func(f unwind.Frame) bool { return f.Return && f.Address == c.returnAddress && f.SP == c.callerSP })
		calledAnew := level == 1 && c.entry == probe.site && probe.followed && !k.isLoopHead(c.entry)
		beyondWalk := k.step.Walker.End != unwind.Complete && c.callerSP > frames[len(frames)-1].SP
		if level >= 0 && !calledAnew || beyondWalk {
			break
		}
	}
	k.abandonCalls(t, kept, at)
}

// isLooping says whether a thread has come back to the start of its innermost call by a jump.
func (k *kernelTracer) isLooping(t *kernelThread, probe *entryProbe, frames []unwind.Frame) bool {
	c := t.innermost()
	return c != nil && probe.followed && c.entry == probe.site && len(frames) > 1 && c.callerSP == frames[1].SP
}
