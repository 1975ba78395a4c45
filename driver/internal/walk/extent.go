package walk

import (
	"math/bits"
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/unwind"
)

const (
	// FirstWindow is how many bytes a copy holds until a walk needs more. It never holds more than maxWindow.
	FirstWindow = 32 << 10
	maxWindow   = 128 << 20
	// aboveRoot is copied beyond the root frame's stack pointer.
	aboveRoot = 128
	// aboveSwitch takes its place on a stack that leads to another. It holds the registers of a signal frame.
	aboveSwitch = 1024
	// belowOther is copied below the place where a walk entered another stack, since next time the
	// thread may have been deeper.
	belowOther = 16 << 10
	// otherLife is how many walks in a row may do without the other stacks before they are dropped.
	otherLife = 500
	// MaxOthers is how many other stacks an extent holds.
	MaxOthers = 3
)

// Span is a range of a process's memory.
type Span struct {
	Address uint64
	Size    int
}

func (s Span) overlaps(other Span) bool {
	return s.Address < other.Address+uint64(other.Size) && other.Address < s.Address+uint64(s.Size)
}

// join returns a span that covers both. Its size is a power of two, so that buffers can be used again.
func (s Span) join(other Span) Span {
	start := min(s.Address, other.Address)
	end := max(s.Address+uint64(s.Size), other.Address+uint64(other.Size))
	return Span{start, grown(end - start - 1)}
}

// Extent estimates, from earlier walks, which memory a thread's stack takes. Mappings cannot tell,
// because a coroutine's stack is a small part of the heap. The zero value is ready.
type Extent struct {
	window int
	// Top is the top of the stack at the last complete walk, or 0.
	Top uint64
	// Others are the stacks that walks moved to, as from an alternate signal stack.
	Others []Span
	// unused counts the walks in a row that did not need Others.
	unused int
}

// Window returns how many bytes to copy from the stack pointer on, unless Top comes first.
func (e *Extent) Window() int { return max(e.window, FirstWindow) }

// Adapt fits a thread's extent to the last walk, and says whether a new copy would get further.
func (w *Walker) Adapt(e *Extent) (again bool) {
	w.noteGoCode()
	e.unused++
	if w.Moves > 0 {
		e.unused = 0
	} else if e.unused > otherLife {
		e.Others = nil
	}
	start := w.copy.Memory[0].Address
	e.Top = 0
	switch {
	case w.End != unwind.Complete:
	case w.Moves == 0:
		e.Top = w.Top + aboveRoot
	case len(e.Others) > 0: // Otherwise the copy held the second stack only because it went far beyond the first.
		e.Top = w.Top + aboveSwitch
	}
	if w.End != unwind.LacksMemory || w.process.Read(w.Missing, make([]byte, 1)) == 0 {
		return false // There is nothing more to read, or the address is garbage.
	}
	if w.Moves > 0 {
		return e.addOther(w.Base, w.Missing)
	}
	needed := w.Missing + 8 - start
	if needed >= maxWindow {
		return false
	}
	if needed > uint64(e.Window()) {
		// How much more the stack takes is not known, so the window grows in large steps.
		e.window = grown(2 * needed)
	}
	return true
}

// noteGoCode gives the process its GoroutinePlan, once a stack has ended in Go's code.
func (w *Walker) noteGoCode() {
	if len(w.Frames) == 0 {
		return
	}
	if m := module.Find(w.process.Mappings(), w.Frames[len(w.Frames)-1].Within()); m != nil && m.Module != nil {
		if plan := m.Module.GoroutinePlan(); plan != nil {
			w.process.GoroutinePlan = plan
		}
	}
}

// addOther adds a stack that a walk has entered at base, up to well above the address that it missed.
func (e *Extent) addOther(base, missing uint64) bool {
	start := base&^(arch.PageSize-1) - belowOther
	if missing-start >= maxWindow {
		return false
	}
	added := Span{start, grown(max(missing-start, FirstWindow))}
	// Goroutines lie close together, and one walk can need two of them.
	const maxJoined = 256 << 10
	for _, other := range e.Others {
		if joined := added.join(other); added.overlaps(other) && joined.Size <= maxJoined {
			added = joined
		}
	}
	e.Others = slices.DeleteFunc(e.Others, added.overlaps)
	e.Others = appendBounded(e.Others, added, MaxOthers)
	return true
}

// grown returns a power of two that is above size.
func grown(size uint64) int { return min(1<<bits.Len64(size), maxWindow) }

// appendBounded drops the oldest item if there would be more than limit.
func appendBounded[T any](items []T, item T, limit int) []T {
	return append(items[max(0, len(items)+1-limit):], item)
}
