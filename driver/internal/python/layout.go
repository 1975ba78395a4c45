package python

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// layout gives the offsets of the fields that are read, for one build of CPython on a 64-bit machine. The comments
// name the C structures, and the fields have the names that they have there.
type layout struct {
	// minor is 12 for Python 3.12.
	minor int
	// freeThreaded says that the build was configured with --disable-gil.
	freeThreaded bool

	// _PyRuntimeState. It holds the GIL up to 3.11.
	runtime struct{ interpreters, gil uint64 }
	// PyInterpreterState. It points to the GIL from 3.12 on.
	interpreter struct{ next, threads, modules, gil uint64 }
	// PyThreadState. 3.10 has both frame and cframe, 3.11 and 3.12 have only cframe, and later ones only frame.
	thread struct{ next, frame, cframe, exceptions, threadID uint64 }
	// _PyCFrame, a local variable of each call of the evaluation loop, up to 3.12.
	cframe struct{ frame, previous uint64 }
	frame  frameLayout
	code   codeLayout
}

// frameLayout describes _PyInterpreterFrame, or PyFrameObject in 3.10.
type frameLayout struct {
	previous, code uint64
	// instruction is a pointer, or in 3.10 the index f_lasti.
	instruction uint64
	// owner exists from 3.11 on, and isEntry only in 3.11. globals and generator are needed only in 3.10.
	owner, isEntry, globals, generator uint64
	// start and end span all of these.
	start, end uint64
}

// codeLayout describes PyCodeObject. From firstLine to lineTable, no field changes while the object lives.
type codeLayout struct {
	firstLine, file, name, lineTable uint64
	// instructions is where the bytecode lies, from 3.11 on.
	instructions uint64
	// threadCopies leads to each thread's own copy of the bytecode, in a free-threaded build from 3.14 on.
	threadCopies uint64
}

// The range of versions that can be read.
const (
	oldestMinor = 10
	newestMinor = 14
)

// fixedLayout returns the layout of a version that does not publish its offsets. A test holds these
// against the headers of each version.
func fixedLayout(minor int) *layout {
	l := &layout{minor: minor}
	l.thread.next = 8
	switch minor {
	case 10:
		l.runtime.interpreters, l.runtime.gil = 32, 352
		l.interpreter.threads, l.interpreter.modules = 8, 856
		l.thread.frame, l.thread.cframe, l.thread.threadID = 24, 48, 176
		l.cframe.previous = 8
		l.frame = frameLayout{previous: 24, code: 32, globals: 48, generator: 88, instruction: 96, start: 24, end: 100}
		l.code = codeLayout{firstLine: 40, file: 104, name: 112, lineTable: 120}
	case 11:
		l.runtime.interpreters, l.runtime.gil = 40, 360
		l.interpreter.threads, l.interpreter.modules = 16, 888
		l.thread.cframe, l.thread.exceptions, l.thread.threadID = 56, 120, 152
		l.cframe.frame, l.cframe.previous = 8, 16
		l.frame = frameLayout{code: 32, previous: 48, instruction: 56, isEntry: 68, owner: 69, start: 32, end: 72}
		l.code = codeLayout{firstLine: 72, file: 112, name: 128, lineTable: 136, instructions: 184}
	case 12:
		l.runtime.interpreters = 40
		l.interpreter.threads, l.interpreter.modules, l.interpreter.gil = 72, 944, 384
		l.thread.cframe, l.thread.exceptions, l.thread.threadID = 56, 104, 136
		l.cframe.frame, l.cframe.previous = 0, 8
		l.frame = frameLayout{code: 0, previous: 8, instruction: 56, owner: 70, start: 0, end: 72}
		l.code = codeLayout{firstLine: 68, file: 112, name: 128, lineTable: 136, instructions: 192}
	}
	return l
}

// publishedSize covers the part of _Py_DebugOffsets that is used. From 3.13 on, _PyRuntime starts with that structure.
const publishedSize = 400

// publishedLayout reads _Py_DebugOffsets. That is a list of offsets whose own order depends on the minor version.
func publishedLayout(minor int, published []byte) (*layout, error) {
	if len(published) < publishedSize || string(published[:8]) != "xdebugpy" {
		return nil, errors.New("its table of offsets is missing")
	}
	// at takes the position of an entry in 3.13, and its position in 3.14.
	at := func(positions ...int) uint64 { return binary.LittleEndian.Uint64(published[positions[minor-13]:]) }
	l := &layout{minor: minor, freeThreaded: at(16, 16) != 0}
	l.runtime.interpreters = at(40, 40)
	l.interpreter.next = at(64, 64)
	l.interpreter.threads = at(72, 72)
	l.interpreter.modules = at(88, 96)
	l.interpreter.gil = at(112, 120)
	l.thread.next = at(168, 192)
	l.thread.frame = at(184, 208)
	l.thread.threadID = at(192, 216)
	l.thread.exceptions = l.thread.frame + 48 // This one is not published.
	l.frame = frameLayout{previous: at(232, 256), code: at(240, 264), instruction: at(248, 272), owner: at(264, 288)}
	l.frame.end = max(l.frame.previous+8, l.frame.code+8, l.frame.instruction+8, l.frame.owner+1)
	l.code = codeLayout{file: at(280, 320), name: at(296, 336), lineTable: at(304, 344), firstLine: at(312, 352), instructions: at(344, 384)}
	if minor >= 14 {
		l.code.threadCopies = at(0, 392)
	}
	return l, l.check()
}

// check refuses offsets that would make reads large or lead out of what was read. They come from the process.
func (l *layout) check() error {
	const largest = 512
	c := l.code
	small := max(l.frame.previous, l.frame.code, l.frame.instruction, l.frame.owner, l.thread.next, l.thread.frame, l.thread.threadID,
		c.firstLine, c.file, c.name, c.lineTable, c.instructions, c.threadCopies) < largest
	ordered := l.header()+8 <= c.firstLine && c.firstLine+12 <= min(c.file, c.name) && max(c.file, c.name) < c.lineTable &&
		max(c.lineTable, c.threadCopies)+8 <= c.instructions
	if !small || !ordered {
		return fmt.Errorf("its table of offsets is not that of Python 3.%d", l.minor)
	}
	return nil
}

// header is the size of PyObject, with which every object starts. Its last word is the object's type.
func (l *layout) header() uint64 {
	if l.freeThreaded {
		return 32
	}
	return 16
}

// gilHolder is the offset of last_holder in the GIL. The flag "locked" follows it.
func (l *layout) gilHolder() uint64 {
	if l.freeThreaded {
		return 16
	}
	return 8
}

// stateSize covers PyThreadState.
const stateSize = 512

// gilSize covers the GIL's two conditions and their mutexes, as far as the words that threads sleep on.
const gilSize = 208
