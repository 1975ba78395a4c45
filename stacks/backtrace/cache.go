package backtrace

import (
	"bytes"

	"pmprof/stacks"
)

const (
	// keyLength covers a frame's address.
	keyLength = len("0x00007f703e4f2532")
	// Bounds on the cache, for files with the addresses of many processes.
	maxKeys, maxPerKey = 1 << 15, 8
)

// spelling is a frame line of gdb's, but for the number and the arguments, which differ from one
// thread to the next. Any line with its head and its tail parses the same.
type spelling struct {
	head, tail     string
	text           frameText
	plain, inlined *stacks.Frame // nil until needed
	// next is the line that last followed this one, and so the best guess.
	next *spelling
}

// spellings spares most lines of a large file their parsing. Its zero value is ready.
type spellings struct {
	byKey  map[[keyLength]byte][]*spelling
	latest *spelling
}

// parse is parseFrame. The spelling is nil if the line is not of a kind to remember.
func (c *spellings) parse(line []byte, f *frameText) (known *spelling, ok bool) {
	number, text := cutNumber(line)
	if known = c.find(text); known == nil {
		if *f, ok = parseFrame(line); ok && f.fromGDB && f.known() {
			known = c.remember(text, f)
		}
		return known, ok
	}
	*f = known.text
	f.number = number
	return known, true
}

func (c *spellings) find(text []byte) *spelling {
	if len(text) < keyLength {
		return nil
	}
	if c.latest != nil && c.latest.next != nil && c.latest.next.fits(text) {
		c.latest = c.latest.next
		return c.latest
	}
	for _, s := range c.byKey[[keyLength]byte(text)] {
		if s.fits(text) {
			if c.latest != nil {
				c.latest.next = s
			}
			c.latest = s
			return s
		}
	}
	return nil
}

func (c *spellings) remember(text []byte, f *frameText) *spelling {
	if len(text) < keyLength || len(c.byKey[[keyLength]byte(text)]) == maxPerKey {
		return nil
	}
	if c.byKey == nil || len(c.byKey) == maxKeys {
		*c = spellings{byKey: map[[keyLength]byte][]*spelling{}}
	}
	key, s := [keyLength]byte(text), newSpelling(text, f)
	if s != nil {
		c.byKey[key] = append(c.byKey[key], s)
	}
	return s
}

// fits reports whether text has the head and the tail, with more between only after "name=".
func (s *spelling) fits(text []byte) bool {
	between := len(text) - len(s.head) - len(s.tail)
	return (between == 0 || between > 0 && hasSuffix(text[:len(s.head)], "=")) && hasPrefix(text, s.head) && hasSuffix(text, s.tail)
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
