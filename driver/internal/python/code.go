package python

import (
	"bytes"
	"encoding/binary"
	"slices"

	"pmprof/driver/internal/module"
	"pmprof/stacks"
)

// moduleName is the Module of every Python frame, and so the label of one whose function is not known.
const moduleName = "[python]"

// unknownFunction stands for a frame whose code object was freed before it could be read.
var unknownFunction = &module.Site{Frame: stacks.Frame{Module: moduleName, Language: stacks.Python}}

// code is what was read of a code object, from the live process.
//
// A copy can be older than that reading, or much newer. In between, the object may have been freed and another made at
// its address. So each copy holds the object's constant fields, and a code is used only if those are the same. From
// 3.12 on they include a serial number. Before that, the other object can have even its strings at the same addresses,
// so the copy also holds the start of the name.
type code struct {
	constantFields []byte
	name           text

	qualifiedName, file string
	firstLine           int
	lineTable           []byte
	// size is that of the bytecode, and starts lists its addresses. Only free threading makes several. 3.10 has none.
	size   uint64
	starts []uint64
	// frameSize is that of the function's frame, from 3.11 on.
	frameSize uint64
	// sites holds the places in the function that were seen, by the index of their instruction.
	sites map[int]*module.Site
}

// nameWindow is how many bytes of a function's name are copied with each frame, where that is needed.
const nameWindow = 80

func (l *layout) copiesNames() bool { return l.minor < 12 }

func (l *layout) constantFieldsSize() uint64 { return l.code.lineTable + 8 - l.code.firstLine }

// codeOf returns the code that a frame ran when it was copied, or nil.
func (p *Process) codeOf(f *frame, c *copied) *code {
	const maxCodes = 1 << 16
	fields := c.at(f.code+p.code.firstLine, p.constantFieldsSize())
	if fields == nil {
		return nil
	}
	var nameStart uint64
	var name []byte
	if p.copiesNames() {
		nameStart = wordAt(fields, p.code.name-p.code.firstLine) + p.asciiStart()
		name = c.from(nameStart, 1)
	}
	matches := func(known *code) bool {
		return known != nil && bytes.Equal(known.constantFields, fields) && (!p.copiesNames() || known.name.shownBy(nameStart, name))
	}
	if known := p.codes[f.code]; matches(known) {
		return known
	}
	var fresh *code
	p.whileServing(func() { fresh = p.readCode(f.code, f.globals) })
	if !matches(fresh) {
		return nil
	}
	p.codes.Put(f.code, fresh, maxCodes)
	return fresh
}

// shownBy says whether a copy of the memory at an address has the same characters, as far as it reaches.
func (t text) shownBy(address uint64, data []byte) bool {
	skip := t.address - address
	if skip >= uint64(len(data)) {
		return false
	}
	length := min(len(data)-int(skip), len(t.raw))
	return bytes.Equal(data[skip:][:length], t.raw[:length])
}

// readCode returns nil unless the object lived from before its strings were read until after.
func (p *Process) readCode(address, globals uint64) *code {
	l := &p.code
	object := p.liveCodeObject(address)
	if object == nil {
		return nil
	}
	name, hasName := p.live.text(wordAt(object, l.name))
	c := &code{
		constantFields: object[l.firstLine:],
		name:           name,
		qualifiedName:  name.value,
		file:           p.live.string(wordAt(object, l.file)),
		firstLine:      int(int32(binary.LittleEndian.Uint32(object[l.firstLine:]))),
		lineTable:      p.live.bytes(wordAt(object, l.lineTable)),
		sites:          map[int]*module.Site{},
	}
	again := p.liveCodeObject(address)
	if !hasName || again == nil || !bytes.Equal(again[l.firstLine:], c.constantFields) {
		return nil
	}
	if p.minor == 10 {
		c.qualifiedName = p.qualify(codeKey{address, uint32(c.firstLine), name.value}, globals)
	} else {
		c.size = 2 * wordAt(object, p.header())
		c.starts = []uint64{address + l.instructions}
		c.frameSize = p.frameSize(object)
	}
	return c
}

// frameSize goes by the counts of words that lie around co_firstlineno in a code object.
func (l *layout) frameSize(object []byte) uint64 {
	count := func(offset uint64) uint64 { return uint64(binary.LittleEndian.Uint32(object[offset:])) }
	if l.minor == 11 { // _PyInterpreterFrame itself, co_stacksize and co_nlocalsplus
		return l.frame.end + 8*(count(l.code.firstLine-4)+count(l.code.firstLine+4))
	}
	return 8 * count(l.code.firstLine+8) // co_framesize
}

// liveCodeObject reads a code object up to the end of its constant fields. It returns nil for one that was freed.
func (p *Process) liveCodeObject(address uint64) []byte {
	object := p.live.read(address, p.code.lineTable+8)
	// An allocator leaves a count of 0 behind, or writes a pointer over it. A count has no bits where a pointer's top is.
	count := wordAt(object, 0)
	referenced := uint32(count) != 0 && uint16(count>>32) == 0
	if p.freeThreaded { // The owning thread has one count, and the other threads share a second.
		referenced = wordAt(object, 8)>>32 != 0 || wordAt(object, 16)>>2 != 0
	}
	if !referenced || wordAt(object, p.header()-8) != p.types.code {
		return nil
	}
	return object
}

// isShim recognises the frame that 3.13 and later put under a call of __init__, which no traceback shows.
func (c *code) isShim() bool { return c.file == "__init__" && c.qualifiedName == "__init__" }

// indexOf returns the index of a frame's instruction, which is -1 before the first. It returns false if the instruction
// is not one of this code's.
func (p *Process) indexOf(f *frame, c *code) (index int, within bool) {
	if p.minor == 10 {
		return int(int32(f.instruction)), true
	}
	holds := func(start uint64) bool { return f.instruction+2-start <= c.size+2 }
	if p.code.threadCopies != 0 && !slices.ContainsFunc(c.starts, holds) {
		c.starts = append(c.starts[:1], p.threadCopies(f.code)...)
	}
	found := slices.IndexFunc(c.starts, holds)
	if found < 0 {
		return 0, false
	}
	return int(int64(f.instruction-c.starts[found]) / 2), true
}

// threadCopies reads a _PyCodeArray, which is a length and then the address of each thread's bytecode.
func (p *Process) threadCopies(address uint64) (starts []uint64) {
	array := p.live.word(address + p.code.threadCopies)
	entries := p.live.read(array+8, 8*min(p.live.word(array), maxItems))
	for offset := 0; offset < len(entries); offset += 8 {
		if start := wordAt(entries, uint64(offset)); start != 0 {
			starts = append(starts, start)
		}
	}
	return starts
}

// site returns the place of an instruction.
func (c *code) site(minor, index int) *module.Site {
	site := c.sites[index]
	if site != nil {
		return site
	}
	line := c.firstLine
	switch {
	case index < 0:
	case minor == 10:
		line = lineIn310(c.lineTable, c.firstLine, index)
	default:
		line = lineSince311(c.lineTable, c.firstLine, index)
	}
	site = &module.Site{Frame: stacks.Frame{Name: c.qualifiedName, Module: moduleName, File: c.file, Line: line, Language: stacks.Python}}
	c.sites[index] = site
	return site
}
