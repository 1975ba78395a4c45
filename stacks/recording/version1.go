package recording

import (
	"compress/gzip"
	"errors"
	"fmt"
	"hash/crc32"
)

// Version 1 has no checksums but gzip's, at the very end. Zeros or a flipped bit in a deflate stream
// unpack to copies of earlier bytes, which often are well-formed rounds. So the reader holds rounds
// back until something vouches for them: the end of the file, or the info record that the writer
// added at each flush, twice a second.

// maxUnvouched limits the bytes that are read with no flush among them. A megabyte of zeros can
// unpack to a gigabyte.
const maxUnvouched = 256 << 20

var errUnplaced = errors.New("the recording is damaged, and format version 1 cannot tell where; " +
	"to read it regardless, with some wrong samples perhaps, pipe it through zcat")

// heldRounds are well-formed rounds that have not been handed on yet.
type heldRounds struct {
	// records holds each round's length and payload. Decoded, they could be far larger.
	records payload
	// checker runs ahead of the reader's own decoder, to find damage before any of them is used.
	checker roundDecoder
	// bytesRead counts the records of all kinds since the last flush.
	bytesRead int
	// seenInfos has the checksums of the info records so far.
	seenInfos map[uint32]bool
}

func (r *reader) readVersion1() error {
	held := heldRounds{seenInfos: map[uint32]bool{}}
	for held.bytesRead <= maxUnvouched {
		kind, err := r.nextRecord()
		if err != nil {
			return err
		}
		held.bytesRead += 2 + len(r.payload)
		switch kind {
		case kindEnd:
			return r.endVersion1(&held)
		case kindInfo:
			err = r.takeVersion1Info(&held)
		case kindRound:
			err = r.hold(&held)
		default:
			err = r.takeDefinition(kind)
		}
		if err != nil {
			return err
		}
	}
	return damage(fmt.Sprintf("before record %d: it has no flush in %d MiB", r.recordNumber, maxUnvouched>>20))
}

func (r *reader) hold(held *heldRounds) error {
	f := fields{rest: r.payload}
	held.checker.decode(&f, r.defined)
	if f.damaged {
		return r.damagedRecord()
	}
	held.records = held.records.uint(uint64(len(r.payload)))
	held.records = append(held.records, r.payload...)
	return nil
}

// takeVersion1Info lets an info vouch for the rounds before it, unless damage may have copied it. A
// real one holds what has changed since the last, such as the duration, and so is new or empty.
func (r *reader) takeVersion1Info(held *heldRounds) error {
	sum := crc32.ChecksumIEEE(r.payload)
	mayBeCopy := held.seenInfos[sum] && string(r.payload) != "{}"
	held.seenInfos[sum] = true
	if err := r.takeInfo(); err != nil || mayBeCopy {
		return err
	}
	return r.release(held)
}

func (r *reader) endVersion1(held *heldRounds) error {
	err := r.readPastEnd()
	if errors.Is(err, gzip.ErrChecksum) {
		return errUnplaced
	}
	if err != nil {
		return err
	}
	return r.release(held)
}

// release hands on the held rounds.
func (r *reader) release(held *heldRounds) error {
	for f := (fields{rest: held.records}); f.more(); {
		size := f.uint()
		if err := r.takeRound(f.rest[:size]); err != nil {
			return err
		}
		f.rest = f.rest[size:]
	}
	held.records = held.records[:0]
	held.bytesRead = 0
	return nil
}
