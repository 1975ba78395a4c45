package recording

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"pmprof/stacks"
)

// Read hands each round of an unpacked recording to each, and stops at its first error. The Info is
// what the file had said by then. Of a file that was cut short or is damaged, Read hands on the
// rounds that precede the fault, and the error is a stacks.ReadWarning.
func Read(in io.Reader, each func(stacks.Round) error) (stacks.Info, error) {
	buffered := bufio.NewReader(in)
	version, err := readVersion(buffered)
	if err != nil {
		return stacks.Info{}, err
	}
	r := reader{file: buffered, records: buffered, defined: newDefinitions(version), each: each}
	if version == 1 {
		err = r.readVersion1()
	} else {
		r.records = bufio.NewReader(&blockReader{in: buffered})
		err = r.readChecked()
	}
	if err != nil && r.eachErr == nil {
		err = r.salvage(err)
	}
	return r.info, err
}

func readVersion(in *bufio.Reader) (int, error) {
	line, err := in.ReadSlice('\n')
	if !Matches(line) {
		return 0, errors.New("not a recording")
	}
	if err != nil {
		return 0, errors.New("the recording is damaged or cut short in its first line")
	}
	found := strings.TrimSpace(string(line[len(magic):]))
	version, err := strconv.Atoi(found)
	if err != nil || version < 1 || version > latestVersion {
		return 0, fmt.Errorf("the recording has format version %.20s, and this pmprof reads up to version %d; "+
			"use a newer pmprof", found, latestVersion)
	}
	return version, nil
}

// damage is the error for bytes that no writer wrote. Its text says where they are.
type damage string

func (d damage) Error() string { return "the recording is damaged " + string(d) }

type reader struct {
	// file is the unpacked file, and records is the stream of records within it.
	file, records *bufio.Reader
	recordNumber  int
	payload       []byte

	defined *definitions
	decoder roundDecoder
	wakeups []stacks.Wakeup // of the next round
	info    stacks.Info
	hasInfo bool

	each            func(stacks.Round) error
	eachErr         error
	handed          []stacks.Sample // a copy of the round, since each may change it
	rounds, samples int
	lastTime        time.Duration
}

// readChecked reads records that checksums have already proven.
func (r *reader) readChecked() error {
	for {
		kind, err := r.nextRecord()
		if err != nil {
			return err
		}
		switch kind {
		case kindEnd:
			return r.readPastEnd()
		case kindInfo:
			err = r.takeInfo()
		case kindWakeup:
			err = r.takeWakeup()
		case kindRound:
			err = r.takeRound(r.payload)
		default:
			err = r.takeDefinition(kind)
		}
		if err != nil {
			return err
		}
	}
}

// nextRecord reads a record into r.payload, and returns its kind.
func (r *reader) nextRecord() (byte, error) {
	r.recordNumber++
	kind, err := r.records.ReadByte()
	if err != nil {
		return 0, err
	}
	if kind < '!' || kind > '~' {
		return 0, r.damagedRecord()
	}
	size, err := binary.ReadUvarint(r.records)
	if size > maxRecord {
		return 0, damage(fmt.Sprintf("at record %d, which is past the limit of %d MiB", r.recordNumber, maxRecord>>20))
	}
	if err != nil {
		return 0, err
	}
	r.payload = slices.Grow(r.payload[:0], int(size))[:size]
	_, err = io.ReadFull(r.records, r.payload)
	return kind, err
}

func (r *reader) damagedRecord() error {
	return damage(fmt.Sprintf("at record %d", r.recordNumber))
}

func (r *reader) takeInfo() error {
	if json.Unmarshal(r.payload, &r.info) != nil {
		return r.damagedRecord()
	}
	r.hasInfo = true
	return nil
}

func (r *reader) takeDefinition(kind byte) error {
	f := fields{rest: r.payload}
	r.defined.decode(kind, &f)
	if f.damaged {
		return r.damagedRecord()
	}
	return nil
}

// takeWakeup keeps a wakeup for the next round.
func (r *reader) takeWakeup() error {
	f := fields{rest: r.payload}
	r.wakeups = append(r.wakeups, r.defined.decodeWakeup(&f, r.decoder.time))
	if f.damaged || len(r.wakeups) > maxRound {
		return r.damagedRecord()
	}
	return nil
}

// takeRound decodes a round and hands it on.
func (r *reader) takeRound(content []byte) error {
	f := fields{rest: content}
	r.decoder.decode(&f, r.defined)
	if f.damaged {
		return r.damagedRecord()
	}
	r.rounds++
	r.samples += len(r.decoder.current)
	r.lastTime = r.decoder.time
	r.handed = append(r.handed[:0], r.decoder.current...)
	r.eachErr = r.each(stacks.Round{Time: r.lastTime, Samples: r.handed, Wakeups: r.wakeups})
	r.wakeups = nil
	return r.eachErr
}

var errJoined = errors.New("more follows the end of the recording; name several recordings one by one, rather than joining them")

// readPastEnd reads on from the last record to the end of the input, where gzip checks its sum.
func (r *reader) readPastEnd() error {
	rest, err := r.file.Peek(len(magic))
	switch {
	case string(rest) == magic:
		return errJoined
	case len(rest) > 0:
		return damage("after its last record")
	case isEOF(err):
		return nil
	default:
		return err
	}
}

// salvage turns the error of a cut or damaged file into a warning, and makes the info describe the
// rounds that were handed on. Any other error, such as one of the disk, stays as it is.
func (r *reader) salvage(err error) error {
	var fault, ended string
	switch {
	case isEOF(err):
		fault = "the recording was cut short, or is still being written"
		ended = "the recording was cut short"
	case isDamage(err) && r.hasInfo:
		ended = "the recording is damaged"
		fault = fmt.Sprintf("%s (%v)", ended, strings.TrimPrefix(err.Error(), ended+" "))
	default:
		return err
	}
	// The last info may be behind the rounds, or ahead of them: they wait for their names.
	r.info.Rounds = r.rounds
	r.info.Samples = r.samples
	r.info.Duration = r.lastTime
	r.info.Truncated = min(r.info.Truncated, r.samples)
	r.info.Ended = ended
	return stacks.ReadWarning(fmt.Sprintf("%s; using the %d rounds of its first %v",
		fault, r.rounds, r.lastTime.Round(time.Millisecond)))
}

func isEOF(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// isDamage reports whether this package or gzip found the bytes to be wrong.
func isDamage(err error) bool {
	_, inRecords := errors.AsType[damage](err)
	_, inDeflate := errors.AsType[flate.CorruptInputError](err)
	return inRecords || inDeflate || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader)
}
