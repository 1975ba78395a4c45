package backtrace

import (
	"slices"

	"pmprof/stacks"
)

// stackBuilder puts a stack together from its frames, which come leaf first.
type stackBuilder struct {
	table stacks.Table
	// frames lacks the last frame, since only the one after it shows whether that is inlined.
	frames     []*stacks.Frame
	last       *frameText // nil when no stack is being built
	lastNumber int
	// readable counts the frames that were understood.
	readable int
	// lacksLeaf says that the stack is an excerpt, whose first frames are missing.
	lacksLeaf bool

	// hasAddresses is set once gdb has printed an address, as it does unless told not to. Until then,
	// maybeInlined holds the places in frames of those that an address would show to be inlined.
	hasAddresses bool
	maybeInlined []int
	// previous holds each thread's latest stack.
	previous map[*stacks.Thread]*stacks.Stack
}

// missingFrames stands for frames that are not in the file, or that could not be read.
var missingFrames = frameText{name: stacks.Omitted, special: true}

func (b *stackBuilder) started() bool { return b.last != nil }

// add takes the frame with the given number. That must be greater than the number before.
func (b *stackBuilder) add(number int, f *frameText, isLeaf bool) {
	switch {
	case !b.started() && !isLeaf:
		b.lacksLeaf = true
		b.addMissing()
	case b.started() && number > b.lastNumber+1: // someone has cut lines out
		b.addMissing()
	}
	b.lastNumber = number
	if f.understood == unreadable {
		b.addMissing()
		return
	}
	b.readable++
	b.push(f)
}

func (b *stackBuilder) addMissing() {
	if !b.started() || b.last.name != stacks.Omitted {
		missing := missingFrames
		b.push(&missing)
	}
}

func (b *stackBuilder) push(f *frameText) {
	if b.started() {
		// gdb leaves out the address of a frame into which the one before is inlined.
		inlined := f.fromGDB && !f.hasAddress && !f.special && !b.last.special
		if inlined && !b.hasAddresses {
			b.maybeInlined = append(b.maybeInlined, len(b.frames))
		}
		b.frames = append(b.frames, b.last.frame(&b.table, inlined && b.hasAddresses))
	}
	b.last = f
	if f.hasAddress && !b.hasAddresses {
		b.hasAddresses = true
		for _, at := range b.maybeInlined {
			inlined := *b.frames[at]
			inlined.Inlined = true
			b.frames[at] = b.table.Frame(inlined)
		}
	}
}

// finish returns the stack that was started, and makes the builder ready for the next.
func (b *stackBuilder) finish(thread *stacks.Thread, truncated bool) *stacks.Stack {
	b.frames = append(b.frames, b.last.frame(&b.table, false))
	if truncated {
		b.frames = append(b.frames, b.table.Frame(stacks.Frame{Name: stacks.Truncated}))
	}
	s := b.intern(thread)
	b.frames, b.maybeInlined = b.frames[:0], nil
	b.last, b.readable, b.lacksLeaf = nil, 0, false
	return s
}

// intern spares the lookup of each frame if the thread is where it was before, as most threads are.
func (b *stackBuilder) intern(thread *stacks.Thread) *stacks.Stack {
	if s := b.previous[thread]; hasFrames(s, b.frames) {
		return s
	}
	slices.Reverse(b.frames)
	s := b.table.Stack(b.frames...)
	b.previous[thread] = s
	return s
}

// hasFrames reports whether the stack consists of the frames, which are given leaf first.
func hasFrames(s *stacks.Stack, frames []*stacks.Frame) bool {
	if s.Depth() != len(frames) {
		return false
	}
	for _, f := range frames {
		if s.Leaf() != f {
			return false
		}
		s = s.Parent()
	}
	return true
}
