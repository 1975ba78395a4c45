package snapshot

import (
	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/walk"
)

// readSleeper reads a thread without stopping it, and returns false if it woke meanwhile. It leaves the
// reading unfinished only if the walk needs a register that /proc does not show, and the thread would
// never learn of a stop.
func (e *Engine) readSleeper(th *thread, sleep *proc.Sleep) bool {
	still := walk.OffCPUThread{
		Process: th.Process.Code, Extent: &th.Extent, Registers: sleep.Registers(),
		Unmoved: func() bool { return th.StillIn(sleep) },
	}
	outcome := e.walker.TryRead(still)
	if outcome == walk.NeedsFiles {
		e.slowly(func() { outcome = e.walker.Read(still) })
	}
	if outcome == walk.Moved {
		return false
	}
	addresses := e.walker.Addresses()
	if !e.walker.NeedsRegisters {
		return e.finishSleeper(th, addresses, sleep)
	}
	th.forgetOtherSleeps(sleep)
	if known, found := th.sleeps.Recognise(&sleep.Syscall, th.Process.Code); found {
		return th.StillIn(sleep) && e.finishSleeper(th, known, sleep)
	}
	th.partial = addresses
	if !th.wouldNoticeStop(sleep) {
		return true
	}
	e.Meter.Note("some stacks of sleeping threads are truncated, because finishing them takes a stop that the thread would notice; --engine kernel needs none")
	return e.finishSleeper(th, addresses, sleep)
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
