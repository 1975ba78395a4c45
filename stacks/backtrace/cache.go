package backtrace

import (
	"bytes"

	"pmprof/stacks"
)

const (
	// keyLength covers a frame's number and address.
	keyLength = len("#12 0x00007f703e4f2532")
	// Bounds on the cache, for files with the addresses of many processes.
	maxKeys, maxPerKey = 1 << 15, 8
)

// spelling is a frame line of gdb's, but for the arguments, which differ from one thread to the
// next. Any line with its head and its tail parses the same.
type spelling struct {
	head, tail     string
	text           frameText
	plain, inlined *stacks.Frame // nil until needed
}

// spellings spares most lines of a large file their parsing.
type spellings map[[keyLength]byte][]*spelling

// parse is parseFrame. The spelling is nil if the line is not of a kind to remember.
func (c spellings) parse(line []byte, f *frameText) (known *spelling, ok bool) {
	if len(line) < keyLength || line[0] != '#' {
		*f, ok = parseFrame(line)
		return nil, ok
	}
	key := [keyLength]byte(line)
	for _, s := range c[key] {
		if len(line) >= len(s.head)+len(s.tail) && hasPrefix(line, s.head) && hasSuffix(line, s.tail) && s.fits(line) {
			*f = s.text
			return s, true
		}
	}
	if *f, ok = parseFrame(line); !ok || !f.fromGDB || !f.known() || len(c[key]) == maxPerKey {
		return nil, ok
	}
	if known = newSpelling(line, f); known != nil {
		if len(c) == maxKeys {
			clear(c)
		}
		c[key] = append(c[key], known)
	}
	return known, true
}

// fits reports whether the line may differ between the head and the tail: only after "name=".
func (s *spelling) fits(line []byte) bool {
	return s.head[len(s.head)-1] == '=' || len(line) == len(s.head)+len(s.tail)
}

func newSpelling(line []byte, f *frameText) *spelling {
	arguments, end := argumentsAt(line), bytes.LastIndex(line, []byte(") at "))
	if len(f.source) == 0 {
		end = bytes.LastIndex(line, []byte(") from "))
	}
	if arguments < 0 || end < arguments {
		return nil
	}
	head := end
	if equals := bytes.IndexByte(line[arguments:end], '='); equals >= 0 {
		head = arguments + equals + 1
	}
	s := &spelling{head: string(line[:head]), tail: string(line[end:]), text: *f}
	s.text.name, s.text.module, s.text.source = bytes.Clone(f.name), bytes.Clone(f.module), bytes.Clone(f.source)
	return s
}

func (s *spelling) frame(table *stacks.Table, inlined bool) *stacks.Frame {
	known := &s.plain
	if inlined {
		known = &s.inlined
	}
	if *known == nil {
		f := newFrame(string(s.text.name), string(s.text.module), string(s.text.source))
		f.Inlined = inlined
		*known = table.Frame(f)
	}
	return *known
}
