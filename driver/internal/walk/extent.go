package walk

import (
	"math/bits"
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/unwind"
)

const (
	// FirstWindow is how many bytes a copy holds until a walk needs more. It never holds more than maxWindow.
	FirstWindow = 32 << 10
	maxWindow   = 128 << 20
	// aboveRoot is copied beyond the root frame's stack pointer.
	aboveRoot = 128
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

// Extent is what walks have taught about the memory that a thread's stack takes. Mappings cannot tell,
// because a coroutine's stack is a small part of the heap. The zero value is ready.
type Extent struct {
	window int
	// Top is the top of the stack at the last complete walk, or 0.
	Top uint64
	// Others are the stacks that walks moved to, as from an alternate signal stack.
	Others []Span
	unused int
}

// Window returns how many bytes to copy from the stack pointer on, unless Top comes first.
func (e *Extent) Window() int { return max(e.window, FirstWindow) }

// Teach adapts a thread's extent to the walk, and says whether a new copy would get further.
func (w *Walker) Teach(e *Extent) (again bool) {
	e.unused++
	if w.Moves > 0 || w.Wanted != 0 {
		e.unused = 0
	} else if e.unused > otherLife {
		e.Others = nil
	}
	start := w.copy.Memory[0].Address
	e.Top = 0
	if w.End == unwind.Complete {
		e.Top = w.Top + aboveRoot
	}
	if w.CanReadWanted() {
		// The stack is whole as it is. To take it again and again would replace such samples by others.
		hadRoom := len(e.Others) < MaxOthers
		return e.addPiece(w.Wanted) && hadRoom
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

// CanReadWanted says whether more memory would lead the walk on from its root to another stack.
func (w *Walker) CanReadWanted() bool {
	return w.Wanted != 0 && w.process.Read(w.Wanted, make([]byte, 1)) > 0
}

// addPiece adds the memory around an address of a goroutine's stack, which is small. A piece that ends
// just below is doubled instead. It says whether the extent has changed.
func (e *Extent) addPiece(address uint64) bool {
	const pieceSize, largest = 8 << 10, 1 << 20
	added := Span{address &^ (pieceSize - 1), pieceSize}
	for i, other := range e.Others {
		if other.overlaps(added) {
			return false
		}
		if other.Address+uint64(other.Size) == added.Address && other.Size < largest {
			e.Others = slices.Clone(e.Others)
			e.Others[i].Size *= 2
			return true
		}
	}
	e.Others = appendBounded(e.Others, added, MaxOthers)
	return true
}

func (e *Extent) addOther(base, missing uint64) bool {
	start := base&^(arch.PageSize-1) - belowOther
	if missing-start >= maxWindow {
		return false
	}
	added := Span{start, grown(max(missing-start, FirstWindow))}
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
