package python

// This file follows a thread's Python frames within one copy of its memory.
//
// Only the thread itself changes its list of frames, and it did not run while it was copied. But it may have been
// halfway through a call or a return, with a link that still held an old value. So every link is checked against
// something else in the copy, and a list that fails a check is not used at all.

import (
	"encoding/binary"

	"pmprof/driver/internal/readplan"
	"pmprof/driver/internal/unwind"
)

// frame is a Python frame as it was copied.
type frame struct {
	address, previous, code, instruction, globals uint64
	// size is set once the frame's code is known, from 3.11 on.
	size uint64
	// isGenerator is true of a coroutine too.
	isGenerator bool
	// isEntry marks the first frame that a call of the evaluation loop ran, in 3.11.
	isEntry bool
	// isMarker is true of the frame without a function that each call of the loop keeps on the C stack, from 3.12 on.
	isMarker bool
	// anchor is the address of a local variable of the call of the loop that runs the frame. It is 0 if not known.
	anchor uint64
}

// ending says how a list of frames ended.
type ending uint8

const (
	// whole reached the thread's first frame.
	whole ending = iota
	// cut went on beyond the copy.
	cut
	// torn was being changed.
	torn
)

// maxFrames is more than a plan can read, and ends a list that goes in circles.
const maxFrames = readplan.MaxReads

// copied is the memory of one copy.
type copied struct {
	stack, planned unwind.Memory
	// next is the planned region after the last one that was used. They are mostly needed in the order of the plan.
	next int
}

// from returns the copied bytes from an address on, if there are at least size of them.
func (c *copied) from(address, size uint64) []byte {
	for i := range c.planned {
		index := (c.next + i) % len(c.planned)
		if data := c.planned[index : index+1].From(address); uint64(len(data)) >= size {
			c.next = index + 1
			return data
		}
	}
	return nil
}

func (c *copied) at(address, size uint64) []byte {
	if data := c.from(address, size); data != nil {
		return data[:size]
	}
	return nil
}

func (c *copied) word(address uint64) (value uint64, found bool) {
	data := c.at(address, 8)
	return wordAt(data, 0), data != nil
}

// frameHops returns the hops from a thread's state to its innermost frame. The last one leads on to each caller.
func (l *layout) frameHops() []readplan.Hop {
	f := &l.frame
	code := readplan.Branch{Pointer: int(f.code - f.start), Offset: int64(l.code.firstLine), Size: int(l.constantFieldsSize())}
	var name readplan.Branch
	if l.copiesNames() {
		name = readplan.Branch{Pointer: int(l.code.name - l.code.firstLine), Offset: int64(l.asciiStart()), Size: nameWindow}
	}
	if l.minor >= 14 { // The pointer may have a tag in its lowest bit.
		code.Offset--
		code.Size++
	}
	frames := readplan.Hop{Offset: int64(f.start), Size: int(f.end - f.start), Next: int(f.previous - f.start), Branch: [2]readplan.Branch{code, name}}
	words := func(first, last uint64) readplan.Hop {
		return readplan.Hop{Offset: int64(first), Size: int(last + 8 - first)}
	}
	switch l.minor {
	case 10:
		return []readplan.Hop{words(l.thread.frame, l.thread.cframe), frames}
	case 11, 12:
		return []readplan.Hop{words(l.thread.cframe, l.thread.exceptions), words(l.cframe.frame, l.cframe.frame), frames}
	}
	return []readplan.Hop{words(l.thread.frame, l.thread.exceptions), frames}
}

func (l *layout) frameAt(address uint64, c *copied) (f frame, found bool) {
	at := &l.frame
	data := c.at(address+at.start, at.end-at.start)
	if data == nil {
		return f, false
	}
	f.address = address
	f.previous = wordAt(data, at.previous-at.start)
	f.code = wordAt(data, at.code-at.start) &^ 1
	f.instruction = wordAt(data, at.instruction-at.start)
	if l.minor == 10 {
		f.globals = wordAt(data, at.globals-at.start)
		f.isGenerator = wordAt(data, at.generator-at.start) != 0
		f.instruction = uint64(binary.LittleEndian.Uint32(data[at.instruction-at.start:]))
		return f, true
	}
	const ownedByGenerator, ownedByLoop = 1, 3 // FRAME_OWNED_BY_CSTACK, or from 3.14 on FRAME_OWNED_BY_INTERPRETER
	owner := data[at.owner-at.start]
	f.isGenerator = owner == ownedByGenerator
	f.isMarker = owner >= ownedByLoop
	f.isEntry = l.minor == 11 && data[at.isEntry-at.start] == 1
	return f, true
}

// frames returns the frames of the thread with a state, leaf first.
func (l *layout) frames(state uint64, c *copied, frames []frame) ([]frame, ending) {
	switch l.minor {
	case 10:
		return l.framesIn310(state, c, frames)
	case 11, 12:
		return l.framesByCFrames(state, c, frames)
	}
	address, found := c.word(state + l.thread.frame)
	if !found {
		return nil, torn
	}
	return l.framesByMarkers(address, c, frames)
}

// framesByMarkers serves from 3.13 on. The outermost frame is always a marker.
func (l *layout) framesByMarkers(address uint64, c *copied, frames []frame) ([]frame, ending) {
	unanchored := 0
	for steps := 0; address != 0; steps++ {
		f, found := l.frameAt(address, c)
		switch {
		case steps == maxFrames:
			return nil, torn
		case !found:
			return endOfCopy(frames)
		case f.isMarker:
			setAnchors(frames[unanchored:], address)
			unanchored = len(frames)
		default:
			frames = append(frames, f)
		}
		address = f.previous
	}
	if unanchored < len(frames) {
		return nil, torn
	}
	return frames, whole
}

// endOfCopy ends a list whose next frame was not copied. A plan has room for hundreds, so a short list has gone astray.
func endOfCopy(frames []frame) ([]frame, ending) {
	const fewest = 64
	if len(frames) < fewest || len(frames) >= maxFrames {
		return nil, torn
	}
	return frames, cut
}

func setAnchors(frames []frame, anchor uint64) {
	for i := range frames {
		frames[i].anchor = anchor
	}
}

// framesByCFrames serves 3.11 and 3.12. Each call of the loop has a cframe, which points to its innermost frame and to
// the cframe before it. The loop publishes its cframe before it has filled it in, so both lists must agree.
func (l *layout) framesByCFrames(state uint64, c *copied, frames []frame) ([]frame, ending) {
	cframe, _ := c.word(state + l.thread.cframe)
	address, found := c.word(cframe + l.cframe.frame)
	if _, onStack := c.stack.Word(cframe); !found || onStack && address == 0 {
		return nil, torn
	}
	for steps := 0; address != 0; {
		outer, found := c.stack.Word(cframe + l.cframe.previous)
		if !found {
			return frames, cut
		}
		outerFrame, outerOnStack := c.stack.Word(outer + l.cframe.frame)
		isOutermost := outer-state < stateSize // The thread's state has a cframe of its own, without a frame.
		var last frame
		for ; address != outerFrame && address != 0; address = last.previous {
			steps++
			if (last.isMarker || last.isEntry) && !outerOnStack && !isOutermost { // The copy of the stack ends here.
				return frames, cut
			}
			if last.isMarker || steps > maxFrames {
				return nil, torn
			}
			if last, found = l.frameAt(address, c); !found {
				return endOfCopy(frames)
			}
			if last.anchor = cframe; !last.isMarker {
				frames = append(frames, last)
			}
		}
		if address != outerFrame || !last.isEntry && !last.isMarker {
			return nil, torn
		}
		cframe = outer
	}
	return frames, whole
}

// framesIn310 pairs frames with cframes: in 3.10 each call of the loop runs one frame.
func (l *layout) framesIn310(state uint64, c *copied, frames []frame) ([]frame, ending) {
	address, found := c.word(state + l.thread.frame)
	if !found {
		return nil, torn
	}
	end := whole
	for address != 0 {
		f, found := l.frameAt(address, c)
		if !found || len(frames) == maxFrames {
			frames, end = endOfCopy(frames)
			break
		}
		frames = append(frames, f)
		address = f.previous
	}
	// While an exception is thrown through a generator, that generator's frame is not linked to its caller.
	if len(frames) > 0 && frames[len(frames)-1].isGenerator {
		end = cut
	}
	var room [64]uint64
	cframes := room[:0]
	cframe, _ := c.word(state + l.thread.cframe)
	for len(cframes) <= len(frames) {
		outer, onStack := c.stack.Word(cframe + l.cframe.previous)
		if !onStack {
			break
		}
		cframes = append(cframes, cframe)
		cframe = outer
	}
	// The loop sets its cframe before its frame, and takes it back first too. So the innermost of either may lack the other.
	surplus := len(cframes) - len(frames)
	if end == cut || surplus < -1 {
		surplus = 0
	}
	for i := range frames {
		if paired := max(i+surplus, 0); paired < len(cframes) {
			frames[i].anchor = cframes[paired]
		}
	}
	return frames, end
}
