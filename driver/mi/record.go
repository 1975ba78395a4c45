// Package mi speaks gdb's machine interface over a reader and a writer. It puts no limit on the
// length of a reply, gives every command a deadline, and reports the end of gdb as an error.
//
// The usual client, github.com/cyrus-and/gdb, panics on a reply over 64 KiB and on any line that it cannot parse, hangs
// when gdb dies, garbles text that is not ASCII, and drops repeated keys. Each of those is a test here.
package mi

import (
	"strconv"
	"strings"
)

// Kind is the character that starts a record.
type Kind byte

// The kinds of record.
const (
	Result  Kind = '^'
	Exec    Kind = '*'
	Status  Kind = '+'
	Notify  Kind = '='
	Console Kind = '~'
	Target  Kind = '@'
	Log     Kind = '&'
)

// Record is one line of gdb's output.
type Record struct {
	Kind Kind
	// Token is that of the command which the record answers, or 0.
	Token int
	// Class is a word such as "done" or "stopped"; stream records have none.
	Class string
	// Value holds the results as Items. Its Text is that of a stream record; in a reply from
	// Client it is what the command printed on the console.
	Value
}

// Value is a string, which has Text, or a tuple or list, which has Items.
type Value struct {
	Text string
	// Items keeps gdb's order and its repeated keys.
	Items []Item
}

// Item is a member of a tuple or list. In a list of plain values it has no key.
type Item struct {
	Key string
	Value
}

// Get returns the first item with the key, or the zero Value.
func (v Value) Get(key string) Value {
	for i := range v.Items {
		if v.Items[i].Key == key {
			return v.Items[i].Value
		}
	}
	return Value{}
}

// Str returns the text of the first item with the key, or "".
func (v Value) Str(key string) string { return v.Get(key).Text }

// Uint returns the first item with the key as a decimal or 0x number, or 0.
func (v Value) Uint(key string) uint64 {
	text, base := v.Str(key), 10
	if hex, ok := strings.CutPrefix(text, "0x"); ok {
		text, base = hex, 16
	}
	n, err := strconv.ParseUint(text, base, 64)
	if err != nil {
		return 0
	}
	return n
}

// Quote returns s as one parameter of an MI command, whatever bytes it holds.
func Quote(s string) string {
	quoted := make([]byte, 0, len(s)+2)
	quoted = append(quoted, '"')
	for _, c := range []byte(s) {
		switch {
		case c == '"' || c == '\\':
			quoted = append(quoted, '\\', c)
		case c < ' ' || c == 0x7f:
			quoted = append(quoted, '\\', '0'+c>>6, '0'+c>>3&7, '0'+c&7)
		default:
			quoted = append(quoted, c)
		}
	}
	return string(append(quoted, '"'))
}
