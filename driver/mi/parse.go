package mi

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// maxNesting bounds the parser's recursion. gdb nests less than ten deep.
const maxNesting = 200

// Parse reads one line of gdb's output, such as
//
//	12^done,stack=[frame={level="0",func="caf\303\251"},frame={level="1",func="main"}]
//	~"Reading symbols...\n"
//
// The record's strings share the line's memory. The prompt is not a record.
func Parse(line string) (Record, error) {
	line = strings.TrimRight(line, "\r\n")
	p := parser{rest: strings.TrimLeft(line, "0123456789")}
	var r Record
	r.Token, _ = strconv.Atoi(line[:len(line)-len(p.rest)]) // 0 when there is none
	if p.rest != "" {
		r.Kind, p.rest = Kind(p.rest[0]), p.rest[1:]
	}
	switch r.Kind {
	case Console, Target, Log:
		r.Text = p.quotedString()
	case Result, Exec, Status, Notify:
		r.Class = p.word()
		if r.Class == "" {
			p.fail("no class")
		}
		for p.accept(',') {
			r.Items = append(r.Items, p.item(0))
		}
	default:
		p.fail("not a record")
	}
	if p.rest != "" {
		p.fail("text after the end")
	}
	if p.err != nil {
		return r, fmt.Errorf("read gdb's line %.80q: %w", line, p.err)
	}
	return r, nil
}

// parser consumes rest. After a failure rest is empty, so every loop ends.
type parser struct {
	rest string
	err  error
}

func (p *parser) fail(cause string) {
	if p.err == nil {
		p.err = errors.New(cause)
	}
	p.rest = ""
}

// accept consumes the next byte if it is c, and reports whether it was.
func (p *parser) accept(c byte) bool {
	if p.rest == "" || p.rest[0] != c {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

func (p *parser) word() string {
	n := 0
	for n < len(p.rest) && isWordByte(p.rest[n]) {
		n++
	}
	word := p.rest[:n]
	p.rest = p.rest[n:]
	return word
}

func isWordByte(c byte) bool {
	return c == '-' || c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// item reads a value with its key. The key is optional everywhere, since gdb breaks its own grammar
// for a breakpoint with several locations, as in bkpt={number="1"},{number="1.1"}.
func (p *parser) item(nesting int) Item {
	item := Item{Key: p.word()}
	if item.Key != "" && !p.accept('=') {
		p.fail("no = after a key")
	}
	switch {
	case nesting > maxNesting:
		p.fail("nested too deeply")
	case p.accept('{'):
		item.Items = p.items('}', nesting)
	case p.accept('['):
		item.Items = p.items(']', nesting)
	default:
		item.Text = p.quotedString()
	}
	return item
}

func (p *parser) items(end byte, nesting int) []Item {
	if p.accept(end) {
		return nil
	}
	items := append(make([]Item, 0, 8), p.item(nesting+1))
	for p.accept(',') {
		items = append(items, p.item(nesting+1))
	}
	if !p.accept(end) {
		p.fail("no closing bracket")
	}
	return items
}

func (p *parser) quotedString() string {
	if !p.accept('"') {
		p.fail("no string")
	}
	var decoded []byte
	for {
		n := strings.IndexAny(p.rest, `"\`)
		if n < 0 {
			p.fail("no closing quote")
			return ""
		}
		plain, closed := p.rest[:n], p.rest[n] == '"'
		p.rest = p.rest[n+1:]
		if closed && decoded == nil {
			return plain
		}
		decoded = append(decoded, plain...)
		if closed {
			return string(decoded)
		}
		decoded = append(decoded, p.escape())
	}
}

// escape decodes what follows a backslash. An octal escape is one byte, not one character.
func (p *parser) escape() byte {
	var code byte
	n := 0
	for ; n < 3 && n < len(p.rest) && p.rest[n] >= '0' && p.rest[n] <= '7'; n++ {
		code = code<<3 | (p.rest[n] - '0')
	}
	if n == 0 && p.rest != "" {
		code, n = p.rest[0], 1
		if i := strings.IndexByte("abefnrtv", code); i >= 0 {
			code = "\a\b\x1b\f\n\r\t\v"[i]
		}
	}
	p.rest = p.rest[n:]
	return code
}
