package pprof

import (
	"errors"
	"fmt"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// pprof's own parser takes up to 200 bytes of memory for each 2 bytes of a file, and gzip packs
// equal messages a thousandfold. So it is given only the tables, whose size is checked first, and
// the samples are decoded here, one at a time.

// Field numbers of profile.proto.
const (
	profileSample     = 2
	profileLocation   = 4
	profileString     = 6
	profilePeriodType = 11
	profileComment    = 13

	sampleLocation = 1
	sampleValue    = 2
	sampleLabel    = 3

	locationLine = 4

	labelKey    = 1
	labelText   = 2
	labelNumber = 3
)

var errMalformed = errors.New("a field is malformed")

func damaged(cause error) error {
	return fmt.Errorf("the pprof profile is damaged or cut short: %w", cause)
}

// field is one field of a protobuf message.
type field struct {
	number protowire.Number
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
			number, kind, size := protowire.ConsumeField(message)
			if size < 0 {
				d.err = errMalformed
				return
			}
			_, _, tagSize := protowire.ConsumeTag(message)
			f := field{number: number, value: message[tagSize:size], encoded: message[:size]}
			if kind == protowire.BytesType {
				f.value, _ = protowire.ConsumeBytes(f.value)
			}
			if !yield(f) {
				return
			}
			message = message[size:]
		}
	}
}

// numbers yields the varints of a field.
func (d *decoder) numbers(f field) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for rest := f.value; len(rest) > 0; {
			n, size := protowire.ConsumeVarint(rest)
			if size < 0 {
				d.err = errMalformed
			}
			if size < 0 || !yield(n) {
				return
			}
			rest = rest[size:]
		}
	}
}

// uint returns the value of a field that holds one varint.
func (f field) uint() uint64 {
	n, _ := protowire.ConsumeVarint(f.value)
	return n
}
