package recording

import "encoding/binary"

// payload is the content of a record that is being written. Each method appends one field.
type payload []byte

func (p payload) uint(n uint64) payload { return binary.AppendUvarint(p, n) }
func (p payload) int(n int64) payload   { return binary.AppendVarint(p, n) }

func (p payload) bool(b bool) payload {
	if b {
		return p.uint(1)
	}
	return p.uint(0)
}

// fields reads the content of a record. What is missing or out of range reads as zero, and sets damaged.
type fields struct {
	rest    []byte
	damaged bool
}

// require reports whether the condition, and every one before it, held.
func (f *fields) require(condition bool) bool {
	f.damaged = f.damaged || !condition
	return !f.damaged
}

func (f *fields) more() bool { return len(f.rest) > 0 && !f.damaged }

func (f *fields) uint() uint64 {
	n, size := binary.Uvarint(f.rest)
	if f.require(size > 0) {
		f.rest = f.rest[size:]
	}
	return n
}

func (f *fields) int() int64 {
	n, size := binary.Varint(f.rest)
	if f.require(size > 0) {
		f.rest = f.rest[size:]
	}
	return n
}

func (f *fields) bool() bool { return f.uint() != 0 }

// lookup reads a number, and returns what an earlier record defined under it.
func lookup[T any](f *fields, defined []T) (value T) {
	if i := f.uint(); f.require(i < uint64(len(defined))) {
		value = defined[i]
	}
	return value
}
