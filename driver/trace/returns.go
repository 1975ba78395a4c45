package trace

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/stacks"
)

// follower follows traced calls to their ends. A thread with open calls always runs under gdb's
// "finish" for the innermost, which knows frames apart in a recursion and reads the value. Any
// other stop cancels that, so after each the call is looked for on the stack and finished anew.
type follower struct {
	namer *namer
	emit  func(sample stacks.Sample, began time.Time)
	// nests holds only the threads that have open calls.
	nests map[*thread]*nest
	// helpers holds the numbers of the breakpoints that the user did not ask for: true for those at
	// the start of a longjmp.
	helpers map[string]bool
	delay   delay
}

// nest is the open calls of a thread, outermost first.
type nest struct {
	calls []*call
	// level is where the innermost is on the stack, while the thread is stopped.
	level int
	// finishing is the return type of the function whose value gdb will give.
	finishing string
	// jumpFrom is the stack pointer at the start of a longjmp that is under way, or 0.
	jumpFrom uint64
	steps    int
	// resumed is when the thread last set off, and took how long gdb needed to confirm that.
	resumed time.Time
	took    time.Duration
	// cost is the time that the thread has lost to us so far.
	cost time.Duration
}

type call struct {
	// sample has no Stack if the call is followed only to tell its loop from other calls.
	sample stacks.Sample
	entry  *module.Site
	// address is where it returns to, and sp the caller's stack pointer. A function that is
	// entered by a tail call shares both with the one that made it.
	address, sp uint64
	// result is its return type, or "" if its value cannot be trusted.
	result string
	began  time.Time
	// costBefore is the nest's cost when it began.
	costBefore time.Duration
}

// watchJumps is needed because the code after "if (!setjmp(env)) f();" or after a catch block is
// the very address that f returns to, in the very frame.
func (f *follower) watchJumps() error {
	for _, name := range []string{"longjmp", "_longjmp", "siglongjmp", "__longjmp_chk", "__cxa_begin_catch", "__rust_panic_cleanup"} {
		location := atFunction(name)
		if strings.HasPrefix(name, "__rust") { // in a namespace that depends on the compiler
			location = "--function " + name
		}
		number, err := f.namer.insert(location)
		if err != nil {
			return err
		}
		f.helpers[number] = strings.Contains(name, "longjmp")
	}
	return nil
}

// arrive takes a thread's stop, and ends the calls that have returned with it.
func (f *follower) arrive(t *thread, stop event) {
	n := f.nests[t]
	if n == nil {
		return
	}
	leg := stop.at.Sub(n.resumed)
	if n.jumpFrom != 0 {
		n.cost += leg
		f.stepped(t, n, stop)
		return
	}
	n.cost += f.delay.of(leg, n.took)
	// gdb gives no reason for the return of a function without debug info, and also calls one
	// finished when it has seen an exception pass.
	last := n.calls[len(n.calls)-1]
	if stop.Get("frame").Uint("addr") != last.address || !stop.because("function-finished") && f.stackPointer(t, 0) != last.sp {
		return
	}
	printed := stop.Str("return-value")
	value, err := gdb.PlainValue(printed)
	if err != nil {
		value, _, _ = strings.Cut(printed, " <") // a char * that points at no text
	}
	for f.nests[t] != nil && n.calls[len(n.calls)-1].sp == last.sp {
		c := n.calls[len(n.calls)-1]
		outcome := stacks.Call{Returned: true}
		if c.result != "" && c.result == n.finishing {
			outcome.Value = value
		}
		f.close(t, outcome, stop.at)
	}
}

// close ends the innermost call.
func (f *follower) close(t *thread, outcome stacks.Call, at time.Time) {
	n := f.nests[t]
	outcome.Depth = len(n.calls) - 1
	c := n.calls[outcome.Depth]
	n.calls = n.calls[:outcome.Depth]
	if len(n.calls) == 0 {
		delete(f.nests, t)
	}
	outcome.Duration = max(at.Sub(c.began), 0)
	outcome.Overhead = min(n.cost-c.costBefore, outcome.Duration)
	if c.sample.Stack != nil {
		c.sample.Call = &outcome
		f.emit(c.sample, c.began)
	}
}

// abandon ends all calls of a thread as not returned.
func (f *follower) abandon(t *thread, at time.Time) {
	for f.nests[t] != nil {
		f.close(t, stacks.Call{}, at)
	}
}

// stepped looks whether a longjmp has landed. Where it goes is scrambled in its buffer, so it is
// followed an instruction at a time, until the stack pointer leaps.
func (f *follower) stepped(t *thread, n *nest, stop event) {
	const (
		ownFrames = 64 << 10 // a leap can also go down, from a signal handler's stack
		maxSteps  = 5000
	)
	sp := f.stackPointer(t, 0)
	leapt := sp > n.jumpFrom || n.jumpFrom-sp > ownFrames
	if n.steps++; leapt && !strings.Contains(stop.Get("frame").Str("func"), "longjmp") {
		n.jumpFrom = 0
	} else if n.steps > maxSteps {
		f.abandon(t, stop.at)
	}
}

func (f *follower) needsFrames(t *thread) bool {
	return f.nests[t] != nil && f.nests[t].jumpFrom == 0
}

// dropLeft ends the calls that are no longer on the stack, and finds the innermost that is.
func (f *follower) dropLeft(t *thread, frames []frame, at time.Time) {
	for n := f.nests[t]; f.nests[t] != nil; f.close(t, stacks.Call{}, at) {
		c := n.calls[len(n.calls)-1]
		for caller := 1; caller < len(frames); caller++ {
			if frames[caller].Address != c.address || frames[caller-1].Inlined || f.stackPointer(t, caller) != c.sp {
				continue
			}
			for n.level = caller - 1; n.level > 0 && f.namer.isTailCall(t, frames, n.level); {
				n.level--
			}
			return
		}
	}
}

// enter opens a call for a thread at a function's start, and says whether it can be followed.
func (f *follower) enter(t *thread, frames []frame, sample stacks.Sample) bool {
	caller := 1
	for caller < len(frames) && f.namer.isTailCall(t, frames, caller) {
		caller++
	}
	if frames[0].Inlined || caller == len(frames) {
		return false
	}
	c := &call{sample: sample, entry: frames[0].Site, address: frames[caller].Address, sp: f.stackPointer(t, frames[caller].level)}
	if !f.namer.leafIs(t, frames, "isra") { // such a copy may leave out a value that nobody uses
		c.result = f.namer.returnType(t, frames, 0)
	}
	if f.nests[t] == nil {
		f.nests[t] = &nest{}
	}
	n := f.nests[t]
	n.calls = append(n.calls, c)
	n.level = frames[0].level
	return true
}

// isLooping says whether a thread has come back to the start of its innermost call by a jump.
func (f *follower) isLooping(t *thread, frames []frame) bool {
	n := f.nests[t]
	return n != nil && n.level == frames[0].level && n.calls[len(n.calls)-1].entry == frames[0].Site && f.namer.loopsToLeaf(t, frames)
}

// depart resumes a thread, so that it stops again when its innermost call ends.
func (f *follower) depart(t *thread, frames []frame, stop event) error {
	n := f.nests[t]
	switch {
	case n == nil && t.repeats.mustStep(stop):
		return f.namer.resume(t, 0, "stepi")
	case n == nil:
		return f.namer.resume(t, 0, "continue")
	}
	if n.jumpFrom == 0 && stop.because("breakpoint-hit") && (f.helpers[stop.Str("bkptno")] || isLongjmp.MatchString(frames[0].Name)) {
		n.jumpFrom = f.stackPointer(t, 0)
		n.steps = 0
	}
	level := 0
	command := "stepi"
	if n.jumpFrom == 0 && !t.repeats.mustStep(stop) {
		level = n.level
		command = "finish"
		n.finishing = f.namer.returnType(t, frames, n.level)
	}
	n.resumed = time.Now()
	n.cost += n.resumed.Sub(stop.at)
	if c := n.calls[len(n.calls)-1]; c.began.IsZero() {
		c.began = n.resumed
		c.costBefore = n.cost
	}
	err := f.namer.resume(t, level, command)
	n.took = time.Since(n.resumed)
	return err
}

// isLongjmp knows the C library's names for it, for when it is itself traced.
var isLongjmp = regexp.MustCompile(`^_*(GI_+)?(libc_)?(sig)?longjmp(_chk)?$`)

var hexNumber = regexp.MustCompile(`0x[0-9a-f]+`)

// stackPointer returns that of a frame, or 0 if the thread has been killed.
func (f *follower) stackPointer(t *thread, level int) uint64 {
	reply, _ := f.namer.do("-data-evaluate-expression --thread %s --frame %d $sp", t.id, level)
	sp, _ := strconv.ParseUint(hexNumber.FindString(reply.Str("value")), 0, 64)
	return sp
}

// delay estimates how much of a leg, from our command to resume a thread to our learning of its
// next stop, is spent in gdb. Setting off is timed. Stopping is not, but it takes no longer than
// the shortest rest of a leg, and about as long as the quickest setting off.
type delay struct {
	stopping time.Duration
}

func (d *delay) of(leg, settingOff time.Duration) time.Duration {
	if bound := min(leg-settingOff, settingOff*3/2); bound > 0 && (d.stopping == 0 || bound < d.stopping) {
		d.stopping = bound
	}
	return min(leg, settingOff+d.stopping)
}
