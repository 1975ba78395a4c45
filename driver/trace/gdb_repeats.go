package trace

import (
	"pmprof/driver/internal/gdb"
	"pmprof/stacks"
)

// repeats tells a thread's hits from their repeats. A signal that comes while the thread is at a
// breakpoint runs its handler first, which returns to the breakpoint. gdb allows for that, but
// forgets it if the thread stops in the handler.
type repeats struct {
	// lastHit is the address of the last hit, if the thread has not stopped since.
	lastHit uint64
	// due holds the addresses of the breakpoints that handlers will return to.
	due map[uint64]bool
}

// isRepeat says whether a hit is a handler's return to a breakpoint. It must be given each hit, and the
// stop that follows it.
func (r *repeats) isRepeat(frames []gdb.Frame, hit bool) bool {
	if r.lastHit != 0 && interruptedAt(frames, r.lastHit) {
		if r.due == nil {
			r.due = map[uint64]bool{}
		}
		r.due[r.lastHit] = true
	}
	address := frames[0].Address
	if !hit && address != r.lastHit { // otherwise it was stopped before it had moved
		r.lastHit = 0
	}
	if !hit {
		return false
	}
	r.lastHit = address
	if !r.due[address] || interruptedAt(frames, address) {
		return false
	}
	delete(r.due, address)
	return true
}

// unmoved says whether the thread was interrupted before it had left its last hit. Newer versions
// of gdb call that a hit as well.
func (r *repeats) unmoved(stop event) bool {
	return stop.because("signal-received") && stop.Get("frame").Uint("addr") == r.lastHit
}

// mustStep says whether the thread was stopped at its last hit with a signal to deliver. Only a
// step shows whether that has a handler.
func (r *repeats) mustStep(stop event) bool {
	return r.unmoved(stop) && stop.Str("signal-name") != "0"
}

func interruptedAt(frames []gdb.Frame, address uint64) bool {
	for i := 1; i < len(frames); i++ {
		if frames[i].Address == address && frames[i-1].Name == stacks.SignalHandler {
			return true
		}
	}
	return false
}
