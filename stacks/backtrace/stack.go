package backtrace

import "pmprof/stacks"

// stackBuilder puts a stack together from its frames, which come leaf first. Its zero value is ready.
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
	// recent holds, for each depth, the stack that was last seen at that depth.
	recent []*stacks.Stack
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
func (b *stackBuilder) finish(truncated bool) *stacks.Stack {
	b.frames = append(b.frames, b.last.frame(&b.table, false))
	if truncated {
		b.frames = append(b.frames, b.table.Frame(stacks.Frame{Name: stacks.Truncated}))
	}
	s := b.intern()
	b.frames, b.maybeInlined = b.frames[:0], nil
	b.last, b.readable, b.lacksLeaf = nil, 0, false
	return s
}

// intern looks up only the calls that differ from the last seen at their depth; threads share most.
func (b *stackBuilder) intern() *stacks.Stack {
	var s *stacks.Stack
	for depth := range b.frames {
		frame := b.frames[len(b.frames)-1-depth]
		if depth == len(b.recent) {
			b.recent = append(b.recent, b.table.Push(s, frame))
		} else if recent := b.recent[depth]; recent.Parent() != s || recent.Leaf() != frame {
			b.recent[depth] = b.table.Push(s, frame)
		}
		s = b.recent[depth]
	}
	return s
}
