package trace

import (
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/module"
	"pmprof/stacks"
)

// A thread can leave a call and still arrive at the call's return address, in the very same frame: that is
// where the code goes on after "if (!setjmp(env)) f();" or after a catch block. So the functions that
// show such a jump are watched too.
var (
	longjmps = []string{"longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"}
	catchers = []string{"__cxa_begin_catch", "__rust_panic_cleanup"}
)

// call is a call that is being followed to its end.
type call struct {
	// hit is nil if the call is followed only to tell the turns of its loop from other calls.
	hit   *hit
	entry *module.Site
	// returnAddress and callerSP tell it from other calls. A function that is entered by a tail call
	// shares both with the one that made it.
	returnAddress, callerSP uint64
	// What it returns is resultType to the gdb engine, and result to the kernel engine. Both are empty if its
	// value cannot be trusted.
	resultType string
	result     gdb.Type
	began      time.Time
	// overheadBefore is the thread's overhead when the call began.
	overheadBefore time.Duration
}

// callStack holds the open calls of a thread, outermost first.
type callStack struct {
	tracer *Tracer
	calls  []*call
	// overhead is the time that the thread has lost to tracing so far.
	overhead time.Duration
}

// innermost returns nil if no call is open.
func (s *callStack) innermost() *call {
	if len(s.calls) == 0 {
		return nil
	}
	return s.calls[len(s.calls)-1]
}

func (s *callStack) push(c *call) {
	s.calls = append(s.calls, c)
	s.tracer.openCalls++
}

// pop ends the innermost call, and hands on its hit.
func (s *callStack) pop(outcome stacks.Call, at time.Time) {
	c := s.innermost()
	s.calls = s.calls[:len(s.calls)-1]
	s.tracer.openCalls--
	if c.hit == nil {
		return
	}
	outcome.Depth = len(s.calls)
	outcome.Duration = max(at.Sub(c.began), 0)
	outcome.Overhead = min(s.overhead-c.overheadBefore, outcome.Duration)
	c.hit.Call = &outcome
	c.hit.at = c.began
	s.tracer.emit(c.hit)
}

// returned ends the innermost call, along with those that reached it by tail calls.
func (s *callStack) returned(at time.Time, valueOf func(*call) string) {
	for sp := s.innermost().callerSP; len(s.calls) > 0 && s.innermost().callerSP == sp; {
		s.pop(stacks.Call{Returned: true, Value: valueOf(s.innermost())}, at)
	}
}

// abandon ends all calls but the outermost ones that are kept. They have not returned.
func (s *callStack) abandon(kept int, at time.Time) {
	for len(s.calls) > kept {
		s.pop(stacks.Call{}, at)
	}
}

// producesResult says whether the function at a site is sure to produce its value. An "isra" copy leaves out
// one that nobody uses.
func (tr *Tracer) producesResult(site *module.Site) bool {
	return site != nil && site.Module != nil && !tr.file(site.Module).InClone(site.Address, "isra")
}
