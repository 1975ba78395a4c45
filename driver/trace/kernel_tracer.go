package trace

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/capture"
	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/unwind"
	"pmprof/driver/internal/walk"
	"pmprof/driver/trace/internal/follow"
	"pmprof/driver/trace/internal/uprobe"
	"pmprof/stacks"
)

// kernelTracer catches a Tracer's hits with uprobes. A hit is a copy of its thread, which goes through the same
// read step as a sample.
type kernelTracer struct {
	*Tracer
	*kernelSession
	step read.Step

	located  map[*module.Module]*located
	pltNames []pltName
	// jumps holds the result of jumpsIn for each module.
	jumps stacks.Cache[*module.Module, map[uint64]bool]
	// senseless holds the function of each location at which the condition has made no sense so far.
	senseless map[location]string
	states    map[*image]*processState
	// tracked holds the threads that have had a hit.
	tracked map[int]*kernelThread
	// lastAddresses is the last hit's stack, which the next one often shares.
	lastAddresses *walk.Addresses
}

// processState is what a kernelTracer knows of a process.
type processState struct {
	// prepared holds the probes that were worked out, which a forked child inherits. attached holds those in place.
	prepared map[probeKey]*entryProbe
	attached map[probeKey]bool
	returns
}

// kernelThread is a thread that has had a hit.
type kernelThread struct {
	read.Thread
	callStack
	image *image
	// heldSince is the time of the hit for which it is being held, if it is. learning says that this hold
	// happens only once, to put a probe at a return address.
	heldSince time.Time
	learning  bool
	// releasedAt is when its last hold was ended, until its next hit.
	releasedAt time.Time
	// finishReturn, unless it is nil, ends a call whose floating-point result comes with the hold.
	finishReturn func(held *follow.Event)
}

func newKernelTracer(tr *Tracer) *kernelTracer {
	k := &kernelTracer{
		Tracer: tr, located: map[*module.Module]*located{},
		senseless: map[location]string{}, states: map[*image]*processState{}, tracked: map[int]*kernelThread{},
	}
	if len(tr.options.Captures) > 0 {
		k.step.Extractors = []read.Extractor{k.capturer}
		k.step.Wait = func(work func()) { work() } // Only a thread that is held waits meanwhile.
	}
	k.kernelSession = newKernelSession(tr.run, k)
	return k
}

func (k *kernelTracer) trace() error {
	if k.options.Returns {
		if err := k.uprobes.TimeHolds(); err != nil {
			return err
		}
	}
	err := k.follow()
	for _, function := range slices.Sorted(maps.Values(k.senseless)) {
		if function != "" {
			k.noteSenselessCondition(function)
		}
	}
	return err
}

func (k *kernelTracer) prepare(m *module.Module, _ bool) error {
	_, err := k.locate(m)
	return err
}

func (k *kernelTracer) started(p, parent *image) {
	state := &processState{prepared: map[probeKey]*entryProbe{}, attached: map[probeKey]bool{}, returns: newReturns()}
	if parent != nil {
		maps.Copy(state.prepared, k.states[parent].prepared)
	}
	k.states[p] = state
}

func (k *kernelTracer) addProbes(p *image) (err error) {
	mappings := slices.DeleteFunc(slices.Clone(p.code.Mappings()), func(m *module.Mapping) bool { return m.Module == nil })
	for _, m := range mappings { // An ifunc in one module can ask for probes in the others.
		err = cmp.Or(err, k.prepare(m.Module, false))
	}
	for _, m := range mappings {
		if !k.full() {
			err = errors.Join(err, k.attachEntries(p, m))
		}
		if k.options.Returns {
			err = errors.Join(err, k.watchJumps(p, m))
		}
	}
	return err
}

func (k *kernelTracer) attachEntries(p *image, m *module.Mapping) error {
	entries, err := k.entryProbes(p, m)
	var probes []uprobe.Probe
	for _, entry := range entries {
		probes = append(probes, entry.Probe)
	}
	a, attachErr := k.attach(p, m, probes, func(h *uprobe.Hit) {
		entry := entries[h.Index]
		k.handleHit(p, h, entry.pc, func(t *kernelThread) { k.entered(t, entry, h) })
	})
	if a != nil {
		state := k.states[p]
		a.onDetach = func() {
			maps.DeleteFunc(state.attached, func(key probeKey, _ bool) bool { return key.placed == a.placed })
			maps.DeleteFunc(state.prepared, func(key probeKey, _ *entryProbe) bool { return key.placed == a.placed })
		}
	}
	return errors.Join(err, attachErr)
}

// handleHit does what every kind of probe needs, around the work for one. pc is the address that the probe stands for.
func (k *kernelTracer) handleHit(p *image, h *uprobe.Hit, pc uint64, work func(*kernelThread)) {
	t := k.tracked[h.TID]
	if t == nil {
		t = &kernelThread{Thread: read.Thread{PID: h.PID, TID: h.TID}, callStack: callStack{tracer: k.Tracer}, image: p}
		k.tracked[h.TID] = t
	}
	t.Process = p.code
	t.endReturn(nil)
	if !h.Resumed.IsZero() && !t.releasedAt.IsZero() {
		t.overhead += h.Resumed.Sub(t.releasedAt)
	}
	t.releasedAt = time.Time{}
	if h.Held && t.heldSince.IsZero() {
		t.heldSince = h.Time
	}
	h.Copy.Registers.Set(arch.PC, pc)
	work(t)
	t.overhead += k.uprobes.Cost
	k.stopIfFull()
}

// entered takes the hit of a place.
func (k *kernelTracer) entered(t *kernelThread, probe *entryProbe, h *uprobe.Hit) {
	k.checkReturn(t, h, anyResult) // The probe at a return address may run after another one there.
	if h.Outcome == uprobe.ConditionFailed {
		k.noteFailedCondition(cmp.Or(probe.frames[0].Name, probe.place.text))
	}
	if h.Outcome != uprobe.Passed || k.full() || probe.slowCondition != nil && !k.conditionHolds(t, probe, h) {
		return
	}
	outcome := k.readCopy(t, h)
	frames := k.step.Walker.Frames
	k.abandonLeftCalls(t, probe, frames, h.Time)
	leafAndCaller := probe.frames
	if sites := outcome.Addresses.Sites; len(frames) > 1 {
		leafAndCaller = append(slices.Clip(leafAndCaller), gdb.Frame{Site: sites[1]})
	}
	if k.isLooping(t, probe, frames) || !k.counts(probe.place, t.image.process, leafAndCaller) {
		return
	}
	taken := k.take(stacks.Thread{PID: h.PID, TID: h.TID, Name: h.Name, Process: t.image.Name}, h.Time)
	taken.addresses = k.shareAddresses(outcome.Addresses)
	taken.hidden = probe.hidden
	if outcome.Captured != nil {
		taken.Vars = outcome.Captured.Finish()
	}
	if k.options.Returns && k.openCall(t, probe, frames, h, taken) {
		return
	}
	k.emit(taken)
	if !k.options.Returns && !k.full() {
		k.openCall(t, probe, frames, h, nil)
	}
}

// isStill says that the thread of a hit has not run on, so that its memory can be read where it lies. Ask afterwards.
func (k *kernelTracer) isStill(h *uprobe.Hit) bool { return h.Held && k.uprobes.IsEnabled() }

func (k *kernelTracer) conditionHolds(t *kernelThread, probe *entryProbe, h *uprobe.Hit) bool {
	holds, evaluated := k.capturer.Holds(probe.slowCondition, t.Process, h.Copy)
	if !evaluated {
		k.noteFailedCondition(cmp.Or(probe.frames[0].Name, probe.place.text))
	}
	return holds && k.isStill(h)
}

// readCopy walks a hit's copy and reads its captures. From a thread that is held, it adds what the copy lacks.
func (k *kernelTracer) readCopy(t *kernelThread, h *uprobe.Hit) read.Outcome {
	outcome := k.step.Read(&t.Thread, h.Copy)
	// The loader does not tell of code that a process generates or maps by itself.
	if k.step.Walker.End == unwind.LacksCode && k.addUnannouncedCode(t.image) {
		outcome = k.step.Read(&t.Thread, h.Copy)
	}
	if sample, _ := outcome.Captured.(*capture.Sample); sample != nil && sample.LacksMemory && h.Held {
		completer := k.capturer.NewCompleter(t.Process)
		completer.ReserveGDB(sample)
		planned := completer.Read(h.Copy)
		completer.Close()
		if k.isStill(h) {
			h.Copy.Planned = planned
			outcome = k.step.Read(&t.Thread, h.Copy)
		}
	}
	return outcome
}

// addUnannouncedCode reads a process's mappings again, unless it has gone on to another program.
func (k *kernelTracer) addUnannouncedCode(p *image) bool {
	lookup := module.Lookup{Space: p.code.Space}
	p.code.Tick()
	replaced := slices.ContainsFunc(p.code.Mappings(), func(m *module.Mapping) bool { return !lookup.InPlace(m) })
	return !replaced && p.code.Reload()
}

// shareAddresses saves memory and naming in a loop, whose hits all have one stack.
func (k *kernelTracer) shareAddresses(addresses *walk.Addresses) *walk.Addresses {
	if last := k.lastAddresses; last == nil || last.Unfinished != nil || !slices.Equal(last.Sites, addresses.Sites) {
		k.lastAddresses = addresses
	}
	return k.lastAddresses
}

func (k *kernelTracer) released(held follow.Event) {
	t := k.tracked[held.ID]
	if t == nil || t.heldSince.IsZero() {
		return
	}
	t.endReturn(&held)
	t.releasedAt = time.Now()
	pause := t.releasedAt.Sub(t.heldSince)
	t.overhead += pause
	if !t.learning {
		k.charge(t.TID, t.releasedAt, min(pause, longestCharge))
	}
	t.heldSince = time.Time{}
	t.learning = false
	k.stopIfFull()
}

// longestCharge bounds what one hold counts against --max-pause. A long one waits for gdb to read symbols, which
// does not happen again.
const longestCharge = 10 * time.Millisecond

func (k *kernelTracer) threadEnded(tid int, at time.Time) {
	if t := k.tracked[tid]; t != nil {
		t.endReturn(nil)
		k.abandonCalls(t, 0, at)
		delete(k.tracked, tid)
		k.stopIfFull()
	}
}

func (k *kernelTracer) ended(p *image, at time.Time) {
	for tid, t := range k.tracked {
		if t.image == p {
			k.threadEnded(tid, at)
		}
	}
	delete(k.states, p)
}

func (k *kernelTracer) forgetCode(code *walk.Process) { k.capturer.Forget(code) }
