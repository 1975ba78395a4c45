package pprof

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
)

// pprof's own parser takes up to 200 bytes of memory for each 2 bytes of a file, and gzip packs
// equal messages a thousandfold. So it is given only the tables, whose size is checked first, and
// the samples are decoded here, one at a time.

// Field numbers of profile.proto.
const (
	profileSample   = 2
	profileLocation = 4
	profileString   = 6
	profileComment  = 13

	sampleLocation = 1
	sampleValue    = 2
	sampleLabel    = 3

	locationLine = 4

	labelKey    = 1
	labelText   = 2
	labelNumber = 3
)

// Wire types of Protocol Buffers.
const (
	wireVarint    = 0
	wireFixed64   = 1
	wireDelimited = 2
	wireFixed32   = 5
)

var errMalformed = errors.New("a field is malformed")

func damaged(cause error) error {
	return fmt.Errorf("the pprof profile is damaged or cut short: %w", cause)
}

// field is one field of a protobuf message.
type field struct {
	number uint64
	// value holds a varint, or the content of a delimited field. A repeated number may come in either
	// form, and reads the same in both.
	value []byte
	// encoded is the whole field, with its tag.
	encoded []byte
}

// decoder walks protobuf messages. It ends a walk at a malformed field, and keeps that error.
type decoder struct{ err error }

func (d *decoder) fields(message []byte) iter.Seq[field] {
	return func(yield func(field) bool) {
		for len(message) > 0 {
			f, ok := firstField(message)
			if !ok {
				d.err = errMalformed
			}
			if !ok || !yield(f) {
				return
			}
			message = message[len(f.encoded):]
		}
	}
}

// numbers yields the varints of a field.
func (d *decoder) numbers(f field) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for rest := f.value; len(rest) > 0; {
			n, size := binary.Uvarint(rest)
			if size <= 0 {
				d.err = errMalformed
			}
			if size <= 0 || !yield(n) {
				return
			}
			rest = rest[size:]
		}
	}
}

// uint returns the value of a field that holds one varint.
func (f field) uint() uint64 {
	n, _ := binary.Uvarint(f.value)
	return n
}

func firstField(message []byte) (field, bool) {
	tag, start := binary.Uvarint(message)
	if start <= 0 {
		return field{}, false
	}
	number, numberSize := binary.Uvarint(message[start:])
	var size uint64
	switch wire := tag & 7; {
	case wire == wireVarint && numberSize > 0:
		size = uint64(numberSize)
	case wire == wireDelimited && numberSize > 0:
		start += numberSize
		size = number
	case wire == wireFixed64:
		size = 8
	case wire == wireFixed32:
		size = 4
	default:
		return field{}, false
	}
	if size > uint64(len(message)-start) {
		return field{}, false
	}
	end := start + int(size)
	return field{number: tag >> 3, value: message[start:end], encoded: message[:end]}, true
}
