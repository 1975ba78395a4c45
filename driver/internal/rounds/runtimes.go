package rounds

// This file finishes the samples of programs that run on a runtime, such as Python's or Go's.

import (
	"path"
	"strings"

	"pmprof/stacks"
)

// GILRole is what a thread has to do with its interpreter's global lock.
type GILRole uint8

// The roles. A thread that has neither is at 0.
const (
	HoldsGIL GILRole = iota + 1
	AwaitsGIL
)

// gilOwners makes each wait for a GIL a wait for a lock with an owner.
//
// The GIL changes hands every few milliseconds, so its memory would name another owner by the time that a round is put
// together. But only a thread itself can take or drop it, so each thread's own copy tells whether it held it at the
// instant of the round.
type gilOwners struct {
	// holders is by process. It has nil for one in which several threads were seen with the GIL, at different moments.
	holders map[int]*stacks.Thread
	waits   stacks.Cache[stacks.Wait, *stacks.Wait]
}

func (g *gilOwners) apply(samples []stacks.Sample, places []place) {
	const maxWaits = 1 << 10
	clear(g.holders)
	var waiters []*stacks.Sample
	for i := range places {
		switch places[i].gil {
		case HoldsGIL:
			g.addHolder(samples[i].Thread)
		case AwaitsGIL:
			waiters = append(waiters, &samples[i])
		}
	}
	for _, sample := range waiters {
		if sample.Wait == nil {
			continue
		}
		wait := stacks.Wait{Kind: stacks.WaitLock, Call: sample.Wait.Call, Object: stacks.GIL}
		if holder := g.holders[sample.Thread.PID]; holder != nil {
			wait.Owner, wait.OwnerName = holder.TID, holder.Name
		}
		sample.Wait = g.waits.Load(wait, func(wait stacks.Wait) *stacks.Wait { return &wait }, maxWaits)
	}
}

func (g *gilOwners) addHolder(thread *stacks.Thread) {
	if g.holders == nil {
		g.holders = map[int]*stacks.Thread{}
	}
	if _, several := g.holders[thread.PID]; several {
		g.holders[thread.PID] = nil
	} else {
		g.holders[thread.PID] = thread
	}
}

// interpreterMarks sets Frame.Interpreter.
type interpreterMarks struct {
	table  stacks.Table
	marked stacks.Cache[markedIn, *stacks.Stack]
}

type markedIn struct {
	stack  *stacks.Stack
	module string
}

// mark returns a stack with the frames of the interpreter in a module marked.
func (m *interpreterMarks) mark(in markedIn) *stacks.Stack {
	const maxMarked = 1 << 18
	if in.stack == nil {
		return nil
	}
	return m.marked.Load(in, func(in markedIn) *stacks.Stack {
		m.table.ForgetIfFull(maxMarked)
		frame := *in.stack.Leaf()
		frame.Interpreter = frame.Module == in.module && isInterpretersOwn(&frame)
		return m.table.Push(m.mark(markedIn{in.stack.Parent(), in.module}), m.table.Frame(frame))
	}, maxMarked)
}

// isInterpretersOwn is true of all frames in python3 or libpython. A program that has the interpreter linked into it has
// frames of its own in the same module, so there only the names tell.
func isInterpretersOwn(f *stacks.Frame) bool {
	if strings.HasPrefix(f.Name, stacks.SimpleQueuePrefix) {
		return false
	}
	return strings.Contains(path.Base(f.Module), "python") || strings.HasPrefix(strings.TrimLeft(f.Name, "_"), "Py")
}

// noteUnseen warns of what a run does not show of a runtime, when it meets one of that runtime's functions.
func (a *Assembler) noteUnseen(function string, result *Result) {
	switch {
	case function == "runtime.mstart" && !a.SeesGoroutines:
		a.meter.Note("goroutines that are parked, such as at a sync.Mutex or a channel, are on no thread and are not seen; " +
			"'pmprof dump -p PID' shows them")
	case function == "_PyEval_EvalFrameDefault" && result.Named != nil:
		a.meter.Note("the gdb engine shows no Python frames; the kernel and snapshot engines do")
	}
}
