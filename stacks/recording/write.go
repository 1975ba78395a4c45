package recording

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"time"

	"pmprof/stacks"
)

// maxDefinitions bounds the writer's memory. Past it, the writer forgets what it has defined, and
// defines again what later rounds need.
const maxDefinitions = 1 << 20

// Writer writes a recording as the rounds arrive. One goroutine uses it at a time. After an error
// every call returns that error.
type Writer struct {
	zip    *gzip.Writer
	blocks blockWriter
	err    error

	info map[string]json.RawMessage // as last written
	numbering

	time     time.Duration
	previous []stacks.Sample
	position map[*stacks.Thread]int // in previous; empty until a round needs it
	round    payload
}

// numbering holds the number of everything that a record has defined.
type numbering struct {
	strings     map[string]uint64
	frames      map[*stacks.Frame]uint64
	stacks      map[*stacks.Stack]uint64
	threads     map[*stacks.Thread]uint64
	vars        map[string]uint64 // by their payload
	waits       map[stacks.Wait]uint64
	wakers      map[stacks.Thread]*stacks.Thread // so that equal wakers share a number
	definitions int
}

func newNumbering() numbering {
	return numbering{
		strings: map[string]uint64{"": 0},
		frames:  map[*stacks.Frame]uint64{},
		stacks:  map[*stacks.Stack]uint64{nil: 0},
		threads: map[*stacks.Thread]uint64{},
		vars:    map[string]uint64{},
		waits:   map[stacks.Wait]uint64{},
		wakers:  map[stacks.Thread]*stacks.Thread{},
	}
}

// NewWriter starts a recording. The info must have its Start and Captures.
func NewWriter(out io.Writer, info stacks.Info) (*Writer, error) {
	zip := gzip.NewWriter(out)
	w := &Writer{
		zip:       zip,
		blocks:    blockWriter{out: zip},
		numbering: newNumbering(),
		position:  map[*stacks.Thread]int{},
	}
	_, w.err = fmt.Fprintf(zip, "%s%d\n", magic, latestVersion)
	return w, w.Flush(info)
}

// Add records a round that no stage has touched.
func (w *Writer) Add(round stacks.Round) error {
	if w.definitions > maxDefinitions {
		w.emit(kindForget, nil)
		w.numbering = newNumbering()
	}
	for _, wakeup := range round.Wakeups {
		w.emitWakeup(wakeup)
	}
	w.round = w.round[:0].int(int64(round.Time - w.time))
	from := 0
	for rest := round.Samples; len(rest) > 0; {
		from = w.find(rest[0].Thread, from)
		same := 0
		for same < len(rest) && from+same < len(w.previous) && rest[same].Equal(&w.previous[from+same]) {
			same++
		}
		w.round = w.round.uint(uint64(same))
		if same > 0 {
			w.round = w.round.uint(uint64(from))
		} else {
			w.round = w.appendSample(w.round, &rest[0])
		}
		step := max(same, 1)
		rest = rest[step:]
		from += step
	}
	w.emit(kindRound, w.round)
	w.time = round.Time
	w.previous = append(w.previous[:0], round.Samples...)
	clear(w.position)
	return w.err
}

// Flush records the info so far, and makes all that was added readable.
func (w *Writer) Flush(info stacks.Info) error {
	w.emitInfo(info)
	w.endBlock()
	if w.err == nil {
		w.err = w.zip.Flush()
	}
	return w.err
}

// Close ends the recording. It does not close the underlying writer.
func (w *Writer) Close(info stacks.Info) error {
	w.emitInfo(info)
	w.emit(kindEnd, nil)
	w.endBlock()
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

func (w *Writer) appendSample(p payload, s *stacks.Sample) payload {
	flags := uint64(s.State())
	parts := make(payload, 0, 32)
	if s.Count != 1 {
		flags |= hasCount
		parts = parts.uint(math.Float64bits(s.Count))
	}
	if len(s.Vars) > 0 {
		flags |= hasVars
		parts = parts.uint(w.values(s.Vars))
	}
	if call := s.Call; call != nil {
		flags |= hasCall
		parts = parts.int(int64(call.Depth)).bool(call.Returned)
		parts = parts.int(int64(call.Duration)).int(int64(call.Overhead)).uint(w.string(call.Value))
	}
	if s.Activity.Exact() {
		flags |= hasActivity
		parts = parts.uint(uint64(s.Activity))
	}
	if s.Wait != nil {
		flags |= hasWait
		parts = parts.uint(w.wait(s.Wait))
	}
	if s.Kernel != nil {
		flags |= hasKernel
		parts = parts.uint(w.stack(s.Kernel))
	}
	p = p.uint(w.thread(s.Thread)).uint(w.stack(s.Stack)).uint(flags)
	return append(p, parts...)
}

// define returns the number of a key, and emits the record that defines it if it is new.
func define[K comparable](w *Writer, numbers map[K]uint64, key K, kind byte, encode func() payload) uint64 {
	number, known := numbers[key]
	if !known {
		w.emit(kind, encode())
		number = uint64(len(numbers))
		numbers[key] = number
		w.definitions++
	}
	return number
}

func (w *Writer) string(s string) uint64 {
	return define(w, w.strings, s, kindString, func() payload { return payload(s) })
}

func (w *Writer) frame(f *stacks.Frame) uint64 {
	return define(w, w.frames, f, kindFrame, func() payload {
		p := payload{}.uint(w.string(f.Name)).uint(w.string(f.Module)).uint(w.string(f.BuildID))
		p = p.uint(w.string(f.File)).int(int64(f.Line)).bool(f.Inlined)
		p = p.uint(f.Offset).uint(w.string(f.Label)).uint(f.Address).bool(f.Kernel)
		if f.Language != "" || f.Interpreter {
			p = p.uint(w.string(f.Language)).bool(f.Interpreter)
		}
		return p
	})
}

func (w *Writer) stack(s *stacks.Stack) uint64 {
	return define(w, w.stacks, s, kindStack, func() payload {
		parent := w.stack(s.Parent())
		return payload{}.uint(uint64(len(w.stacks)) - parent).uint(w.frame(s.Leaf()))
	})
}

func (w *Writer) thread(t *stacks.Thread) uint64 {
	return define(w, w.threads, t, kindThread, func() payload {
		p := payload{}.int(int64(t.PID)).int(int64(t.TID))
		return p.uint(w.string(t.Name)).uint(w.string(t.Process)).uint(w.string(t.Title))
	})
}

func (w *Writer) values(vars map[string]string) uint64 {
	var p payload
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		p = p.uint(w.string(name)).uint(w.string(vars[name]))
	}
	return define(w, w.vars, string(p), kindVars, func() payload { return p })
}

func (w *Writer) wait(wait *stacks.Wait) uint64 {
	return define(w, w.waits, *wait, kindWait, func() payload {
		p := payload{}.uint(w.string(string(wait.Kind))).uint(w.string(wait.Call)).uint(w.string(wait.Object))
		p = p.int(int64(wait.Owner)).uint(w.string(wait.OwnerName)).bool(wait.Deadlocked)
		if wait.Peer != 0 || wait.Awaits != stacks.AwaitsInput {
			p = p.int(int64(wait.Peer)).uint(w.string(wait.PeerName))
		}
		if wait.Awaits != stacks.AwaitsInput {
			p = p.uint(uint64(wait.Awaits))
		}
		return p
	})
}

// emitWakeup writes a wakeup ahead of the round that it belongs to.
func (w *Writer) emitWakeup(wakeup stacks.Wakeup) {
	p := payload{}.int(int64(wakeup.Time - w.time)).int(int64(wakeup.TID))
	p = p.uint(w.optionalThread(wakeup.Waker)).uint(w.optionalThread(wakeup.Bystander)).int(int64(wakeup.Signal))
	p = p.bool(wakeup.WakerAge != 0)
	if wakeup.WakerAge != 0 { // A thread's start packs better than its age, since it stays the same.
		p = p.int(int64(wakeup.Time - wakeup.WakerAge))
	}
	// Only the time since the round before matters, and leaving out the rest keeps recordings small.
	if wakeup.WakerAwake > 0 && wakeup.Time-wakeup.WakerAwake > w.time {
		p = p.int(int64(wakeup.WakerAwake))
	}
	w.emit(kindWakeup, p)
}

// optionalThread returns one more than a thread's number, or 0 for nil.
func (w *Writer) optionalThread(t *stacks.Thread) uint64 {
	if t == nil {
		return 0
	}
	if w.wakers[*t] == nil {
		w.wakers[*t] = t
	}
	return 1 + w.thread(w.wakers[*t])
}

// emitInfo writes the fields that changed, so that a long list of processes is not written each second.
func (w *Writer) emitInfo(info stacks.Info) {
	var members map[string]json.RawMessage
	text, err := json.Marshal(info)
	if err == nil {
		err = json.Unmarshal(text, &members)
	}
	if err == nil {
		changed := maps.Clone(members)
		maps.DeleteFunc(changed, func(name string, value json.RawMessage) bool { return bytes.Equal(value, w.info[name]) })
		text, err = json.Marshal(changed)
	}
	if err != nil {
		w.err = err
	}
	w.info = members
	w.emit(kindInfo, text)
}

func (w *Writer) emit(kind byte, content payload) {
	if w.err == nil {
		w.err = w.blocks.write(payload{kind}.uint(uint64(len(content))))
	}
	if w.err == nil {
		w.err = w.blocks.write(content)
	}
}

func (w *Writer) endBlock() {
	if w.err == nil {
		w.err = w.blocks.flush()
	}
}
