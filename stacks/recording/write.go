package recording

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"time"

	"pmprof/stacks"
)

// Writer writes a recording as the rounds arrive. One goroutine uses it at a time. After an error
// every call returns that error.
type Writer struct {
	zip *gzip.Writer
	err error

	info    map[string]json.RawMessage // as last written
	strings map[string]uint64
	frames  map[*stacks.Frame]uint64
	stacks  map[*stacks.Stack]uint64
	threads map[*stacks.Thread]uint64
	vars    map[string]uint64 // by their record

	time     time.Duration
	previous []stacks.Sample
	position map[*stacks.Thread]int // in previous; empty until a round needs it
	round    record
}

// record is a record's payload.
type record []byte

func (r record) uint(n uint64) record { return binary.AppendUvarint(r, n) }
func (r record) int(n int64) record   { return binary.AppendVarint(r, n) }

func (r record) bool(b bool) record {
	if b {
		return r.uint(1)
	}
	return r.uint(0)
}

// NewWriter starts a recording. The info must have its Start and Captures.
func NewWriter(out io.Writer, info stacks.Info) (*Writer, error) {
	w := &Writer{
		zip:      gzip.NewWriter(out),
		strings:  map[string]uint64{"": 0},
		frames:   map[*stacks.Frame]uint64{},
		stacks:   map[*stacks.Stack]uint64{nil: 0},
		threads:  map[*stacks.Thread]uint64{},
		vars:     map[string]uint64{},
		position: map[*stacks.Thread]int{},
	}
	w.write(fmt.Appendf(nil, "%s%d\n", magic, version))
	return w, w.Flush(info)
}

// Add records a round that no stage has touched.
func (w *Writer) Add(round stacks.Round) error {
	w.round = w.round[:0].int(int64(round.Time - w.time))
	from := 0
	for rest := round.Samples; len(rest) > 0; {
		from = w.find(rest[0].Thread, from)
		same := 0
		for same < len(rest) && from+same < len(w.previous) && equal(&rest[same], &w.previous[from+same]) {
			same++
		}
		w.round = w.round.uint(uint64(same))
		if same > 0 {
			w.round = w.round.uint(uint64(from))
		} else {
			w.round = w.sample(w.round, &rest[0])
		}
		step := max(same, 1)
		rest, from = rest[step:], from+step
	}
	w.emit(kindRound, w.round)
	w.time, w.previous = round.Time, append(w.previous[:0], round.Samples...)
	clear(w.position)
	return w.err
}

// Flush records the info so far, and makes all that was added readable.
func (w *Writer) Flush(info stacks.Info) error {
	w.emitInfo(info)
	if w.err == nil {
		w.err = w.zip.Flush()
	}
	return w.err
}

// Close ends the recording. It does not close the underlying writer.
func (w *Writer) Close(info stacks.Info) error {
	w.emitInfo(info)
	w.emit(kindEnd, nil)
	if w.err == nil {
		w.err = w.zip.Close()
	}
	return w.err
}

// find returns where the thread was in the round before: at the guess, unless threads came or went.
func (w *Writer) find(thread *stacks.Thread, guess int) int {
	if guess < len(w.previous) && w.previous[guess].Thread == thread {
		return guess
	}
	if len(w.position) == 0 {
		for i, sample := range slices.Backward(w.previous) {
			w.position[sample.Thread] = i
		}
	}
	if i, ok := w.position[thread]; ok {
		return i
	}
	return guess
}

func equal(a, b *stacks.Sample) bool {
	return a.Thread == b.Thread && a.Stack == b.Stack && a.State == b.State && a.Count == b.Count &&
		a.Call == nil && b.Call == nil && maps.Equal(a.Vars, b.Vars)
}

func (w *Writer) sample(r record, s *stacks.Sample) record {
	r = r.uint(w.thread(s.Thread)).uint(w.stack(s.Stack))
	flags := len(r)
	r = append(r, byte(s.State))
	if s.Count != 1 {
		r[flags] |= hasCount
		r = r.uint(math.Float64bits(s.Count))
	}
	if len(s.Vars) > 0 {
		r[flags] |= hasVars
		r = r.uint(w.values(s.Vars))
	}
	if c := s.Call; c != nil {
		r[flags] |= hasCall
		r = r.int(int64(c.Depth)).bool(c.Returned).int(int64(c.Duration)).int(int64(c.Overhead)).uint(w.string(c.Value))
	}
	return r
}

// define returns the number of a key, and emits the record that defines it if it is new.
func define[K comparable](w *Writer, numbers map[K]uint64, key K, kind byte, payload func() record) uint64 {
	number, known := numbers[key]
	if !known {
		w.emit(kind, payload())
		number = uint64(len(numbers))
		numbers[key] = number
	}
	return number
}

func (w *Writer) string(s string) uint64 {
	return define(w, w.strings, s, kindString, func() record { return record(s) })
}

func (w *Writer) frame(f *stacks.Frame) uint64 {
	return define(w, w.frames, f, kindFrame, func() record {
		return record{}.uint(w.string(f.Name)).uint(w.string(f.Module)).uint(w.string(f.BuildID)).
			uint(w.string(f.File)).int(int64(f.Line)).bool(f.Inlined).uint(f.Offset).uint(w.string(f.Label))
	})
}

func (w *Writer) stack(s *stacks.Stack) uint64 {
	return define(w, w.stacks, s, kindStack, func() record {
		parent := w.stack(s.Parent())
		return record{}.uint(uint64(len(w.stacks)) - parent).uint(w.frame(s.Leaf()))
	})
}

func (w *Writer) thread(t *stacks.Thread) uint64 {
	return define(w, w.threads, t, kindThread, func() record {
		return record{}.int(int64(t.PID)).int(int64(t.TID)).uint(w.string(t.Name)).uint(w.string(t.Process))
	})
}

func (w *Writer) values(vars map[string]string) uint64 {
	var r record
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		r = r.uint(w.string(name)).uint(w.string(vars[name]))
	}
	return define(w, w.vars, string(r), kindVars, func() record { return r })
}

// emitInfo writes the fields that changed, so that a long list of processes is not written each second.
func (w *Writer) emitInfo(info stacks.Info) {
	var fields map[string]json.RawMessage
	text, err := json.Marshal(info)
	if err == nil {
		err = json.Unmarshal(text, &fields)
	}
	if err == nil {
		changed := maps.Clone(fields)
		maps.DeleteFunc(changed, func(name string, value json.RawMessage) bool { return bytes.Equal(value, w.info[name]) })
		text, err = json.Marshal(changed)
	}
	if err != nil {
		w.err = err
	}
	w.info = fields
	w.emit(kindInfo, text)
}

func (w *Writer) emit(kind byte, payload record) {
	w.write(record{kind}.uint(uint64(len(payload))))
	w.write(payload)
}

func (w *Writer) write(data []byte) {
	if w.err == nil {
		_, w.err = w.zip.Write(data)
	}
}
