package backtrace

import (
	"bytes"
	"strings"
)

// Bounds on the cache, for files with the addresses of many processes.
const maxKeys, maxPerKey = 1 << 15, 32

// frameCache spares most lines of a large file their parsing. Its zero value is ready.
type frameCache struct {
	// byKey finds the entries by their text up to the first "=".
	byKey  map[string][]*cacheEntry
	latest *cacheEntry
}

// cacheEntry stands for every line that differs from a parsed one only in the values of its
// arguments, which change from one thread to the next.
type cacheEntry struct {
	// head ends with the first argument's "=", and tail starts with the ")" after the last. If the
	// line has no values, head is all of it.
	head, tail string
	frame      *frameText
	// next is the entry that last followed this one, and so the best guess for the next line.
	next *cacheEntry
}

// parse is parseFrame for the text of a single line. Lines that are alike share their result.
func (c *frameCache) parse(text []byte) *frameText {
	if c.latest != nil && c.latest.next != nil && c.latest.next.fits(text) {
		c.latest = c.latest.next
		return c.latest.frame
	}
	key, _, _ := bytes.Cut(text, []byte("="))
	for _, entry := range c.byKey[string(key)] {
		if entry.fits(text) {
			if c.latest != nil {
				c.latest.next = entry
			}
			c.latest = entry
			return entry.frame
		}
	}
	f := parseFrame(string(text), false)
	if f.understood == fully {
		c.remember(f.text[:len(key)], f)
	}
	return f
}

func (c *frameCache) remember(key string, f *frameText) {
	entry := &cacheEntry{head: f.text, frame: f}
	list := f.arguments
	if equals := strings.IndexByte(f.text[list.start:list.end], '='); equals >= 0 {
		if !f.hasPlace() { // its tail would be a mere ")", with which a wrapped line can end too
			return
		}
		entry.head, entry.tail = f.text[:list.start+equals+1], f.text[list.end-1:]
	}
	if c.byKey == nil || len(c.byKey) == maxKeys {
		*c = frameCache{byKey: map[string][]*cacheEntry{}}
	}
	if len(c.byKey[key]) < maxPerKey {
		c.byKey[key] = append(c.byKey[key], entry)
	}
}

func (e *cacheEntry) fits(text []byte) bool {
	if e.tail == "" {
		return string(text) == e.head
	}
	return len(text) >= len(e.head)+len(e.tail) && hasPrefix(text, e.head) && hasSuffix(text, e.tail)
}
