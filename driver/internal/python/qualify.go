package python

// A code object of Python 3.10 knows only its plain name, such as "get". This file finds the qualified one, such as
// "Queue.get", by searching the functions and classes of the code's module.

import (
	"strings"
	"time"
)

// Offsets in the objects of Python 3.10.
const (
	functionGlobals310 = 16
	functionName310    = 40
	functionCode310    = 48
	functionClosure310 = 72
	codeFlags310       = 36
	codeConstants310   = 56
)

// moduleNames holds the qualified names that a search of one module has found.
type moduleNames struct {
	searched time.Time
	names    map[codeKey]string
}

// codeKey tells a code object from a later one at the same address.
type codeKey struct {
	address   uint64
	firstLine uint32
	name      string
}

// qualify returns the plain name if no function of the module leads to the code.
func (p *Process) qualify(key codeKey, globals uint64) string {
	const searchAgainAfter, maxModules = time.Second, 1 << 12
	if key.name == "<module>" {
		return key.name
	}
	known := p.modules[globals]
	if known.names[key] == "" && time.Since(known.searched) > searchAgainAfter {
		s := search{objects: p.live.cached(), types: p.types, globals: globals, seen: map[uint64]bool{}, names: map[codeKey]string{}}
		s.visitDict(globals, 0)
		known = moduleNames{time.Now(), s.names}
		p.modules.Put(globals, known, maxModules)
	}
	if name := known.names[key]; name != "" {
		return name
	}
	return key.name
}

// search visits the functions of one module.
type search struct {
	objects
	types   types
	globals uint64
	seen    map[uint64]bool
	names   map[codeKey]string
}

// maxSearchDepth reaches a method of a nested class under several decorators.
const maxSearchDepth = 10

func (s *search) visitDict(dict uint64, depth int) {
	for _, value := range s.items(dict) {
		s.visit(value, depth)
	}
}

func (s *search) visit(object uint64, depth int) {
	if object == 0 || s.seen[object] || depth > maxSearchDepth {
		return
	}
	s.seen[object] = true
	class := s.typeOf(object)
	switch flags := s.field(class, typeFlags); {
	case class == s.types.function:
		s.visitFunction(object, depth)
	case flags&isType != 0 && s.field(object, typeFlags)&isHeapType != 0:
		s.visitDict(s.field(object, typeDict), depth+1)
	case flags != 0 && flags&(isInt|isTuple|isBytes|isText|isDict|isType) == 0:
		s.visitWrapper(object, min(s.field(class, typeBasicSize), 160), depth)
	}
}

// visitWrapper finds the functions that a property, a classmethod, a cache or a closure's cell points to.
func (s *search) visitWrapper(object, size uint64, depth int) {
	fields := s.read(object, size)
	for offset := s.header(); offset < size; offset += 8 {
		if field := wordAt(fields, offset); s.typeOf(field) == s.types.function {
			s.visit(field, depth+1)
		}
	}
}

func (s *search) visitFunction(function uint64, depth int) {
	if s.word(function+functionGlobals310) == s.globals {
		code := s.word(function + functionCode310)
		// functools.wraps gives a wrapper the name of another function. Its own comes from the code around it.
		name, key := s.string(s.word(function+functionName310)), s.keyOf(code)
		if s.names[key] == "" && strings.HasSuffix("."+name, "."+key.name) {
			s.nameCode(code, name, depth)
		}
	}
	for _, cell := range s.tuple(s.word(function + functionClosure310)) {
		s.visit(cell, depth+1)
	}
}

// nameCode names a code object, and those of the functions and classes that are defined in it.
func (s *search) nameCode(code uint64, name string, depth int) {
	const hasLocals = 2 // CO_NEWLOCALS, which the body of a class lacks
	key := s.keyOf(code)
	s.names[key] = name
	isComprehension := strings.HasPrefix(key.name, "<") && key.name != "<lambda>"
	if s.word(code+codeFlags310)&hasLocals != 0 && !isComprehension {
		name += ".<locals>"
	}
	for _, constant := range s.tuple(s.word(code + codeConstants310)) {
		if s.typeOf(constant) == s.types.code && depth < maxSearchDepth {
			s.nameCode(constant, name+"."+s.keyOf(constant).name, depth+1)
		}
	}
}

func (s *search) keyOf(code uint64) codeKey {
	return codeKey{code, uint32(s.word(code + s.code.firstLine)), s.string(s.word(code + s.code.name))}
}

func (s *search) tuple(object uint64) (items []uint64) {
	if !s.is(object, isTuple) {
		return nil
	}
	data := s.read(object+s.header()+8, 8*min(s.field(object, 0), maxItems))
	for offset := 0; offset < len(data); offset += 8 {
		items = append(items, wordAt(data, uint64(offset)))
	}
	return items
}
