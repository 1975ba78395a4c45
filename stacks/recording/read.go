package recording

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"pmprof/stacks"
)

// Read hands each round of an unpacked recording to each, and stops at its first error. The Info is
// what the file had said by then. For a file that was cut short, the error is a stacks.ReadWarning.
func Read(in io.Reader, each func(stacks.Round) error) (stacks.Info, error) {
	r := reader{in: bufio.NewReader(in), strings: []string{""}, stacks: []*stacks.Stack{nil}}
	err := r.read(each)
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		// The last info may be behind the rounds, or ahead of them: they wait for their names.
		r.info.Rounds, r.info.Samples, r.info.Duration = r.rounds, r.samples, r.time
		r.info.Truncated = min(r.info.Truncated, r.samples)
		r.info.Ended = "the recording was cut short"
		err = stacks.ReadWarning(fmt.Sprintf("the recording was cut short, or is still being written; "+
			"using the %d rounds of its first %v", r.rounds, r.info.Duration.Round(time.Millisecond)))
	}
	return r.info, err
}

type reader struct {
	in      *bufio.Reader
	payload []byte

	info    stacks.Info
	table   stacks.Table
	strings []string
	frames  []*stacks.Frame
	stacks  []*stacks.Stack
	threads []*stacks.Thread
	vars    []map[string]string

	time              time.Duration
	current, previous []stacks.Sample
	rounds, samples   int
}

func (r *reader) read(each func(stacks.Round) error) error {
	if err := r.readVersion(); err != nil {
		return err
	}
	var handed []stacks.Sample // each may change it
	for number := 1; ; number++ {
		kind, err := r.next()
		if err != nil {
			return err
		}
		f := fields{rest: r.payload}
		if r.decode(kind, &f); f.damaged {
			return fmt.Errorf("the recording is damaged at record %d", number)
		}
		switch kind {
		case kindEnd:
			return r.readEnd()
		case kindRound:
			r.rounds, r.samples = r.rounds+1, r.samples+len(r.current)
			handed = append(handed[:0], r.current...)
			if err := each(stacks.Round{Time: r.time, Samples: handed}); err != nil {
				return err
			}
		}
	}
}

func (r *reader) readVersion() error {
	line, err := r.in.ReadSlice('\n')
	if !Matches(line) {
		return errors.New("not a recording")
	}
	if err != nil {
		return err
	}
	if found := strings.TrimSpace(string(line[len(magic):])); found != strconv.Itoa(version) {
		return fmt.Errorf("the recording has format version %.20s, and this pmprof reads version %d; use a newer pmprof", found, version)
	}
	return nil
}

func (r *reader) next() (kind byte, err error) {
	if kind, err = r.in.ReadByte(); err != nil {
		return 0, err
	}
	size, err := binary.ReadUvarint(r.in)
	if err != nil {
		return 0, err
	}
	if size > maxRecord {
		return 0, fmt.Errorf("the recording is damaged: a record is past the limit of %d MiB", maxRecord>>20)
	}
	r.payload = slices.Grow(r.payload[:0], int(size))[:size]
	_, err = io.ReadFull(r.in, r.payload)
	return kind, err
}

// readEnd reads on to the end of the input, where gzip checks its sum.
func (r *reader) readEnd() error {
	switch _, err := r.in.ReadByte(); {
	case err == nil:
		return errors.New("more follows the end of the recording; name several recordings one by one, rather than joining them")
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return nil
	default:
		return err
	}
}

// decode takes in a record. It skips kinds that it does not know, and fields after the known ones.
func (r *reader) decode(kind byte, f *fields) {
	text := func() string { return lookup(f, r.strings) }
	switch kind {
	case kindInfo:
		f.require(json.Unmarshal(f.rest, &r.info) == nil)
	case kindString:
		r.strings = append(r.strings, string(f.rest))
	case kindFrame:
		r.frames = append(r.frames, r.table.Frame(stacks.Frame{Name: text(), Module: text(), BuildID: text(),
			File: text(), Line: int(f.int()), Inlined: f.uint() != 0, Offset: f.uint(), Label: text()}))
	case kindStack:
		back, frame := f.uint(), lookup(f, r.frames)
		if f.require(0 < back && back <= uint64(len(r.stacks))) {
			s := r.table.Push(r.stacks[len(r.stacks)-int(back)], frame)
			f.require(s.Depth() <= maxDepth)
			r.stacks = append(r.stacks, s)
		}
	case kindThread:
		r.threads = append(r.threads, &stacks.Thread{PID: int(f.int()), TID: int(f.int()), Name: text(), Process: text()})
	case kindVars:
		vars := map[string]string{}
		for f.more() {
			name := text()
			vars[name] = text()
		}
		r.vars = append(r.vars, vars)
	case kindRound:
		r.decodeRound(f)
	}
}

func (r *reader) decodeRound(f *fields) {
	r.time += time.Duration(f.int())
	r.previous, r.current = r.current, r.previous[:0]
	for f.more() {
		if same := f.uint(); same == 0 {
			r.current = append(r.current, r.decodeSample(f))
		} else if from, known := f.uint(), uint64(len(r.previous)); f.require(from < known && same <= known-from) {
			r.current = append(r.current, r.previous[from:from+same]...)
		}
		f.require(len(r.current) <= maxRound)
	}
}

func (r *reader) decodeSample(f *fields) stacks.Sample {
	s := stacks.Sample{Thread: lookup(f, r.threads), Stack: lookup(f, r.stacks), Count: 1}
	flags := f.uint()
	s.State = stacks.State(flags & stateMask)
	if flags&hasCount != 0 {
		s.Count = math.Float64frombits(f.uint())
	}
	if flags&hasVars != 0 {
		s.Vars = lookup(f, r.vars)
	}
	if flags&hasCall != 0 {
		s.Call = &stacks.Call{Depth: int(f.int()), Returned: f.uint() != 0, Duration: time.Duration(f.int()),
			Overhead: time.Duration(f.int()), Value: lookup(f, r.strings)}
		f.require(0 <= s.Call.Depth && s.Call.Depth <= maxDepth)
	}
	f.require(flags < 2*hasCall && s.State <= stacks.Waiting && 0 < s.Count && s.Count < math.MaxInt64)
	return s
}

// fields reads the numbers of a payload. What is missing or out of range reads as zero, and sets damaged.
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

func lookup[T any](f *fields, defined []T) (value T) {
	if i := f.uint(); f.require(i < uint64(len(defined))) {
		value = defined[i]
	}
	return value
}
