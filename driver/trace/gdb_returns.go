package trace

// A thread with open calls always runs under gdb's "finish" for the innermost of them. That command tells
// the frames of a recursion apart, and reads the value. Any other stop cancels it, so after each stop the
// call is looked for on the stack and finished anew.

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"pmprof/driver/internal/gdb"
)

// finishing is what a thread with open calls is doing about the innermost.
type finishing struct {
	callStack
	// level is where that call is on the stack, while the thread is stopped.
	level int
	// resultType is the return type of the function whose value gdb will give.
	resultType string
	// longjmpFrom is the stack pointer at the start of a longjmp that is under way, or 0. steps counts
	// the instructions since.
	longjmpFrom uint64
	steps       int
	// resumed is when the thread was last resumed, and resuming is how long gdb took to confirm that.
	resumed  time.Time
	resuming time.Duration
}

// checkReturn ends the calls that have returned with a thread's stop.
func (g *gdbTracer) checkReturn(t *thread, stop event) {
	c := t.innermost()
	if c == nil {
		return
	}
	ran := stop.at.Sub(t.resumed)
	if t.longjmpFrom != 0 {
		t.overhead += ran
		g.checkLongjmp(t, stop)
		return
	}
	t.overhead += g.delay.of(ran, t.resuming)
	// gdb gives no reason for the return of a function without debug info. It also calls a function
	// finished when it has seen an exception pass.
	if stop.Get("frame").Uint("addr") != c.returnAddress || !stop.because("function-finished") && g.stackPointer(t, 0) != c.callerSP {
		return
	}
	printed := stop.Str("return-value")
	value, err := gdb.PlainValue(printed)
	if err != nil {
		value, _, _ = strings.Cut(printed, " <") // It is a char * that points at no text.
	}
	t.returned(stop.at, func(c *call) string {
		if c.resultType != t.resultType {
			return ""
		}
		return value
	})
}

// checkLongjmp looks whether a longjmp has landed. Its target is scrambled in its buffer, so it is
// followed an instruction at a time, until the stack pointer leaps.
func (g *gdbTracer) checkLongjmp(t *thread, stop event) {
	const (
		ownFrames = 64 << 10 // A leap can also go down, from a signal handler's stack.
		maxSteps  = 5000
	)
	sp := g.stackPointer(t, 0)
	leapt := sp > t.longjmpFrom || t.longjmpFrom-sp > ownFrames
	t.steps++
	if leapt && !strings.Contains(stop.Get("frame").Str("func"), "longjmp") {
		t.longjmpFrom = 0
	} else if t.steps > maxSteps {
		g.threadLost(t, stop.at)
	}
}

// abandonLeftCalls ends the calls that are no longer on the stack, and finds the innermost that is.
func (g *gdbTracer) abandonLeftCalls(t *thread, frames []gdb.Frame, at time.Time) {
	for c := t.innermost(); c != nil; c = t.innermost() {
		for caller := 1; caller < len(frames); caller++ {
			if frames[caller].Address != c.returnAddress || frames[caller-1].Inlined || g.stackPointer(t, caller) != c.callerSP {
				continue
			}
			for t.level = caller - 1; t.level > 0 && g.isTailCall(t, frames, t.level); {
				t.level--
			}
			return
		}
		t.abandon(len(t.calls)-1, at)
	}
}

// openCall starts to follow the call in a frame that is at its function's start, and says whether it can.
func (g *gdbTracer) openCall(t *thread, frames []gdb.Frame, level int, h *hit) bool {
	caller := level + 1
	for caller < len(frames) && g.isTailCall(t, frames, caller) {
		caller++
	}
	if frames[level].Inlined || caller == len(frames) {
		return false
	}
	c := &call{hit: h, entry: frames[level].Site, returnAddress: frames[caller].Address, callerSP: g.stackPointer(t, caller)}
	if g.producesResult(c.entry) {
		c.resultType = g.returnType(t, frames, level)
	}
	t.push(c)
	t.level = level
	return true
}

// isLooping says whether a thread has come back to the start of its innermost call by a jump.
func (g *gdbTracer) isLooping(t *thread, frames []gdb.Frame, level int) bool {
	c := t.innermost()
	return c != nil && t.level == level && c.entry == frames[level].Site && g.isLoopHead(c.entry)
}

// resumeToReturn resumes a thread, so that it stops again when its innermost call ends.
func (g *gdbTracer) resumeToReturn(t *thread, frames []gdb.Frame, stop event) error {
	c := t.innermost()
	switch {
	case c == nil && t.repeats.mustStep(stop):
		return g.resume(t, 0, "stepi")
	case c == nil:
		t.longjmpFrom = 0
		return g.resume(t, 0, "continue")
	}
	if t.longjmpFrom == 0 && stop.because("breakpoint-hit") && (g.helpers[stop.Str("bkptno")] || isLongjmp.MatchString(frames[0].Name)) {
		t.longjmpFrom = g.stackPointer(t, 0)
		t.steps = 0
	}
	level := 0
	command := "stepi"
	if t.longjmpFrom == 0 && !t.repeats.mustStep(stop) {
		level = t.level
		command = "finish"
		t.resultType = g.returnType(t, frames, t.level)
	}
	t.resumed = time.Now()
	t.overhead += t.resumed.Sub(stop.at)
	if c.began.IsZero() {
		c.began = t.resumed
		c.overheadBefore = t.overhead
	}
	err := g.resume(t, level, command)
	t.resuming = time.Since(t.resumed)
	return err
}

// isLongjmp matches the C library's own names for longjmp, for when that is itself traced.
var isLongjmp = regexp.MustCompile(`^_*(GI_+)?(libc_)?(sig)?longjmp(_chk)?$`)

var hexNumber = regexp.MustCompile(`0x[0-9a-f]+`)

// stackPointer returns that of a frame, or 0 if the thread has been killed.
func (g *gdbTracer) stackPointer(t *thread, level int) uint64 {
	reply, _ := g.do("-data-evaluate-expression --thread %s --frame %d $sp", t.id, level)
	sp, _ := strconv.ParseUint(hexNumber.FindString(reply.Str("value")), 0, 64)
	return sp
}

// delay estimates gdb's share of the time from resuming a thread to learning of its next stop. Resuming is
// timed. Stopping is not, but it takes no longer than the shortest remainder so far, and about as long as the
// quickest resuming.
type delay struct {
	stopping time.Duration
}

func (d *delay) of(total, resuming time.Duration) time.Duration {
	if bound := min(total-resuming, resuming*3/2); bound > 0 && (d.stopping == 0 || bound < d.stopping) {
		d.stopping = bound
	}
	return min(total, resuming+d.stopping)
}
