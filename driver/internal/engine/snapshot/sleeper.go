package snapshot

import (
	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/walk"
)

// readSleeper reads a thread without stopping it, and returns false if it woke meanwhile. It leaves the
// reading unfinished only if the walk needs a register that /proc does not show, and the thread would
// never learn of a stop.
func (e *Engine) readSleeper(th *thread, sleep *proc.Sleep) bool {
	outcome, unmoved := e.step.ReadOffCPU(&th.copies, read.OffCPU{
		Registers:     sleep.Registers(),
		ThreadPointer: th.knownThreadPointer(),
		Unmoved:       func() bool { return th.StillIn(sleep) },
	})
	if !unmoved {
		return false
	}
	if e.step.Walker.NeedsRegisters {
		th.forgetOtherSleeps(sleep)
		known, found := th.sleeps.Recognise(&sleep.Syscall, th.Process.Code)
		switch {
		case found && !th.StillIn(sleep):
			return false
		case found:
			outcome.Addresses = known
		default:
			th.partial = outcome.Addresses
			if !th.wouldNoticeStop(sleep) {
				return true
			}
			e.Meter.Note("some stacks of sleeping threads are truncated, because finishing them takes a stop that the thread would notice; --engine kernel needs none")
		}
	}
	e.finishSleeper(th, outcome, sleep)
	return true
}

// wouldNoticeStop says whether a stop would make a sleeper's call fail, or in a sandbox start its timeout
// over. A thread that is stopped already has left its call.
func (th *thread) wouldNoticeStop(sleep *proc.Sleep) bool {
	status, _ := proc.ReadStatus(th.TID)
	th.sandboxed = th.sandboxed || status.Sandboxed
	return status.State != 'T' && (th.sandboxed || !sleep.SurvivesStop())
}

// forgetOtherSleeps allows for a return address in the link register, which leaves no trace on the stack.
// Two calls from one function then look alike, unless their arguments differ.
func (th *thread) forgetOtherSleeps(sleep *proc.Sleep) {
	if arch.Host.Link != arch.NoRegister && sleep.Args != th.arguments {
		th.sleeps = walk.KnownSleeps[*walk.Addresses]{}
		th.arguments = sleep.Args
	}
}
