package snapshot

import (
	"math/bits"
	"slices"

	"pmprof/driver/internal/names"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/ptrace"
	"pmprof/driver/internal/unwind"
)

const (
	pageSize = 4096
	// A copy holds firstWindow bytes until a walk needs more, and never more than maxWindow.
	firstWindow = 32 << 10
	maxWindow   = 128 << 20
	// aboveRoot is copied beyond the root frame's stack pointer.
	aboveRoot = 128
	// belowOther is copied below the place where a walk entered another stack: next time the
	// thread may have been deeper.
	belowOther = 16 << 10
	// otherLife is how many walks in a row may do without the other stacks before they are dropped.
	otherLife = 500
	maxOthers = 3
)

type span struct {
	address uint64
	size    int
}

// plan is what walks have taught about the memory that a thread's stack takes. Mappings cannot tell:
// a coroutine's stack is a small part of the heap.
type plan struct {
	window int
	// top is the top of the stack at the last complete walk, or 0.
	top uint64
	// others are the stacks that walks moved to, as from an alternate signal stack.
	others []span
	unused int
}

// learn adapts the plan to a walk of a copy that had room bytes for the stack, and says whether a
// new copy would get further.
func (p *plan) learn(tid int, w *unwind.Walk, c *names.Copy, room int) bool {
	if p.unused++; w.Moves > 0 {
		p.unused = 0
	} else if p.unused > otherLife {
		p.others = nil
	}
	stack := c.Memory[0]
	end := stack.Address + uint64(len(stack.Data))
	endedAtTop := end == p.top
	if p.top = 0; w.End == unwind.Complete {
		p.top = w.Top + aboveRoot
	}
	switch {
	case w.End != unwind.LacksMemory:
		return false
	case w.Moves > 0:
		return p.addOther(tid, w)
	case endedAtTop:
		return true
	case len(stack.Data) < room || room >= maxWindow || w.Missing-stack.Address >= maxWindow:
		return false // there is nothing more to read, or the address is garbage
	}
	p.window = grown(max(w.Missing-stack.Address, 2*uint64(room)))
	return true
}

func (p *plan) addOther(tid int, w *unwind.Walk) bool {
	readable := func(address uint64) bool { return proc.ReadMemory(tid, address, make([]byte, 1)) == 1 }
	if w.Missing+pageSize-w.Base >= maxWindow || !readable(w.Missing) {
		return false
	}
	start := w.Base &^ (pageSize - 1)
	for start > w.Base-belowOther && readable(start-pageSize) {
		start -= pageSize
	}
	added := span{start, grown(max(w.Missing-start, firstWindow))}
	p.others = slices.DeleteFunc(p.others, func(s span) bool {
		return s.address < added.address+uint64(added.size) && added.address < s.address+uint64(s.size)
	})
	p.others = append(p.others[max(0, len(p.others)+1-maxOthers):], added)
	return true
}

// grown returns a power of two that is well above size.
func grown(size uint64) int { return min(1<<bits.Len64(size), maxWindow) }

// buffers keeps the room for copies, by size. There are only as many as stops under way.
type buffers struct {
	free map[int][][]byte
}

func (b *buffers) take(th *thread) ptrace.Plan {
	plan := ptrace.Plan{Stack: b.room(th.plan.window), Top: th.plan.top}
	for _, s := range slices.Concat(th.plan.others, th.process.watched.spans()) {
		plan.Extra = append(plan.Extra, unwind.Region{Address: s.address, Data: b.room(s.size)})
	}
	return plan
}

func (b *buffers) room(size int) []byte {
	if free := b.free[size]; len(free) > 0 {
		b.free[size] = free[:len(free)-1]
		return free[len(free)-1]
	}
	room := make([]byte, size)
	for i := 0; i < size; i += pageSize {
		room[i] = 1 // its page faults come now, not while a thread is stopped
	}
	return room
}

func (b *buffers) giveBack(plan ptrace.Plan) {
	if b.free == nil {
		b.free = map[int][][]byte{}
	}
	keep := func(room []byte) { b.free[cap(room)] = append(b.free[cap(room)], room[:cap(room)]) }
	keep(plan.Stack)
	for _, region := range plan.Extra {
		keep(region.Data)
	}
}
