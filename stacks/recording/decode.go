package recording

import (
	"math"
	"math/bits"
	"time"

	"pmprof/stacks"
)

// definitions holds what the records so far have defined, each kind by its number.
type definitions struct {
	version int
	// table and uniqueThreads keep equal things the same pointer, even if they are defined again.
	table         stacks.Table
	uniqueThreads map[stacks.Thread]*stacks.Thread

	strings []string
	frames  []*stacks.Frame
	stacks  []*stacks.Stack
	threads []*stacks.Thread
	vars    []map[string]string
	waits   []*stacks.Wait
}

func newDefinitions(version int) *definitions {
	d := &definitions{version: version, uniqueThreads: map[stacks.Thread]*stacks.Thread{}}
	d.forget()
	return d
}

// forget starts all numbers afresh.
func (d *definitions) forget() {
	d.strings = []string{""}
	d.stacks = []*stacks.Stack{nil}
	d.frames, d.threads, d.vars, d.waits = nil, nil, nil, nil
}

// decode takes in a record. It skips kinds that it does not know, and fields after the known ones.
func (d *definitions) decode(kind byte, f *fields) {
	switch {
	case kind == kindString:
		d.strings = append(d.strings, string(f.rest))
	case kind == kindFrame:
		d.frames = append(d.frames, d.decodeFrame(f))
	case kind == kindStack:
		d.stacks = append(d.stacks, d.decodeStack(f))
	case kind == kindThread:
		d.threads = append(d.threads, d.decodeThread(f))
	case kind == kindVars:
		d.vars = append(d.vars, d.decodeVars(f))
	case kind == kindWait && d.version >= 2:
		d.waits = append(d.waits, d.decodeWait(f))
	case kind == kindForget && d.version >= 2:
		d.forget()
	}
}

func (d *definitions) text(f *fields) string { return lookup(f, d.strings) }

func (d *definitions) decodeFrame(f *fields) *stacks.Frame {
	frame := stacks.Frame{
		Name:    d.text(f),
		Module:  d.text(f),
		BuildID: d.text(f),
		File:    d.text(f),
		Line:    int(f.int()),
		Inlined: f.bool(),
		Offset:  f.uint(),
		Label:   d.text(f),
	}
	if d.version >= 2 {
		frame.Address = f.uint()
		frame.Kernel = f.bool()
		if f.more() {
			frame.Language = d.text(f)
			frame.Interpreter = f.bool()
		}
	}
	return d.table.Frame(frame)
}

func (d *definitions) decodeStack(f *fields) *stacks.Stack {
	back := f.uint()
	leaf := lookup(f, d.frames)
	if !f.require(0 < back && back <= uint64(len(d.stacks))) {
		return nil
	}
	parent := d.stacks[len(d.stacks)-int(back)]
	f.require(parent.Depth() < maxDepth)
	return d.table.Push(parent, leaf)
}

func (d *definitions) decodeThread(f *fields) *stacks.Thread {
	thread := stacks.Thread{PID: int(f.int()), TID: int(f.int()), Name: d.text(f), Process: d.text(f)}
	if d.version >= 2 {
		thread.Title = d.text(f)
	}
	if d.uniqueThreads[thread] == nil {
		d.uniqueThreads[thread] = &thread
	}
	return d.uniqueThreads[thread]
}

func (d *definitions) decodeVars(f *fields) map[string]string {
	vars := map[string]string{}
	for f.more() {
		name := d.text(f)
		vars[name] = d.text(f)
	}
	return vars
}

func (d *definitions) decodeWait(f *fields) *stacks.Wait {
	wait := &stacks.Wait{
		Kind:       stacks.WaitKind(d.text(f)),
		Call:       d.text(f),
		Object:     d.text(f),
		Owner:      int(f.int()),
		OwnerName:  d.text(f),
		Deadlocked: f.bool(),
	}
	if f.more() {
		wait.Peer = int(f.int())
		wait.PeerName = d.text(f)
	}
	if f.more() {
		wait.Awaits = stacks.Awaits(f.uint())
	}
	return wait
}

// decodeWakeup is given the time of the round before the wakeup.
func (d *definitions) decodeWakeup(f *fields, previous time.Duration) stacks.Wakeup {
	wakeup := stacks.Wakeup{
		Time:      previous + time.Duration(f.int()),
		TID:       int(f.int()),
		Waker:     d.optionalThread(f),
		Bystander: d.optionalThread(f),
		Signal:    int(f.int()),
	}
	if f.bool() {
		wakeup.WakerAge = wakeup.Time - time.Duration(f.int())
	}
	if f.more() {
		wakeup.WakerAwake = time.Duration(f.int())
	}
	return wakeup
}

func (d *definitions) optionalThread(f *fields) *stacks.Thread {
	if n := f.uint(); n > 0 && f.require(n <= uint64(len(d.threads))) {
		return d.threads[n-1]
	}
	return nil
}

func (d *definitions) decodeSample(f *fields) stacks.Sample {
	s := stacks.Sample{Thread: lookup(f, d.threads), Stack: lookup(f, d.stacks), Count: 1}
	flags := f.uint()
	f.require(d.version >= 2 || flags&^version1Flags == 0)
	state := stacks.State(flags & stateMask)
	f.require(state <= stacks.Waiting)
	s.Activity = state.Activity()
	if flags&hasCount != 0 {
		s.Count = math.Float64frombits(f.uint())
		f.require(0 < s.Count && s.Count < math.MaxInt64)
	}
	if flags&hasVars != 0 {
		s.Vars = lookup(f, d.vars)
	}
	if flags&hasCall != 0 {
		s.Call = d.decodeCall(f)
	}
	if flags&hasActivity != 0 {
		// An activity that a later release has added reads as the state alone.
		if activity := f.uint(); activity <= math.MaxUint8 && stacks.Activity(activity).Exact() {
			s.Activity = stacks.Activity(activity)
		}
	}
	if flags&hasWait != 0 {
		s.Wait = lookup(f, d.waits)
	}
	if flags&hasKernel != 0 {
		s.Kernel = lookup(f, d.stacks)
	}
	// Each flag that a later release adds stands for one number, so that it can be skipped here.
	for range bits.OnesCount64(flags &^ knownFlags) {
		f.uint()
	}
	return s
}

func (d *definitions) decodeCall(f *fields) *stacks.Call {
	call := &stacks.Call{
		Depth:    int(f.int()),
		Returned: f.bool(),
		Duration: time.Duration(f.int()),
		Overhead: time.Duration(f.int()),
		Value:    d.text(f),
	}
	f.require(0 <= call.Depth && call.Depth <= maxDepth)
	return call
}

// roundDecoder decodes rounds in their order, since each is stored as a change to the one before.
type roundDecoder struct {
	time              time.Duration
	current, previous []stacks.Sample
}

func (r *roundDecoder) decode(f *fields, defined *definitions) {
	r.time += time.Duration(f.int())
	r.previous, r.current = r.current, r.previous[:0]
	for f.more() {
		if repeated := f.uint(); repeated > 0 {
			r.repeat(f, repeated)
		} else {
			r.current = append(r.current, defined.decodeSample(f))
		}
		f.require(len(r.current) <= maxRound)
	}
}

// repeat takes over a run of samples from the round before.
func (r *roundDecoder) repeat(f *fields, count uint64) {
	from := f.uint()
	available := uint64(len(r.previous))
	if f.require(from < available && count <= available-from) {
		r.current = append(r.current, r.previous[from:from+count]...)
	}
}
