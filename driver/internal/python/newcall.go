package python

// A call links its new frame with two stores: one makes it the thread's innermost frame, and the other points it to its
// caller. Compilers do swap them, so for a few instructions the frame points to whatever had called the last frame at its
// address. That can be a frame that has returned, or one further out. This file checks the list at such a moment.

import "pmprof/driver/internal/unwind"

// isSettled says whether a list whose innermost frame has yet to start is right all the same. It may refuse a right one,
// but only in the instant of a call.
func (p *Process) isSettled(state uint64, frames []frame, end ending, c *copied, native []unwind.Frame) bool {
	inLoop := len(native) > 1 && native[0].Within()-p.loop.start < p.loop.size
	if inLoop && holderOf(native[:2], 0, frames[0].anchor) != 0 {
		return false
	}
	return areAdjacent(frames, end) && p.hasRunningGenerator(state, frames, end, c)
}

// areAdjacent says whether the frames follow each other without gap or overlap, as they do on the thread's data stack.
// That stack comes in chunks of whole pages. A generator's frame is not on it.
func areAdjacent(frames []frame, end ending) bool {
	const pageSize, chunkHeader = 4096, 32
	startsChunk := func(address uint64) bool { return address%pageSize <= chunkHeader }
	callee := uint64(0)
	for i := range frames {
		f := &frames[i]
		if f.isGenerator || f.size == 0 && i == len(frames)-1 && end == cut {
			continue
		}
		if f.address+f.size != callee && !startsChunk(callee) {
			return false
		}
		callee = f.address
	}
	return end == cut || startsChunk(callee)
}

// hasRunningGenerator says whether the list has the innermost generator that the thread is running, if there is one.
// The thread's exc_info points into that generator, shortly before its frame, or else into the thread's own state.
func (l *layout) hasRunningGenerator(state uint64, frames []frame, end ending, c *copied) bool {
	const generatorHeader = 128
	exceptions, _ := c.word(state + l.thread.exceptions)
	for i := range frames {
		if frames[i].isGenerator {
			return frames[i].address-exceptions < generatorHeader
		}
	}
	return end == cut || exceptions-state < stateSize
}
