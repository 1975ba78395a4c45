package pprof

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/google/pprof/profile"

	"pmprof/stacks"
)

// A profile is read whole, and a small one can name very deep stacks, so both have limits.
const (
	maxBytes = 256 << 20
	maxDepth = 100_000
)

// Matches says whether head, the start of an unpacked file, looks like a pprof profile. The format
// has no magic number: head must be well-formed fields of a Profile message, and hold the byte 8,
// which begins nearly every inner message and which text lacks.
func Matches(head []byte) bool {
	const varint, delimited = 0, 2
	for rest := head; len(rest) > 0; {
		field, wire := rest[0]>>3, rest[0]&7
		want := byte(varint)
		if field <= 6 || field == 11 || field == 13 && wire == delimited {
			want = delimited
		}
		value, size := binary.Uvarint(rest[1:])
		if field < 1 || field > 15 || wire != want || size < 0 {
			return false
		}
		rest = rest[1+size:]
		if size == 0 || wire == delimited && value > uint64(len(rest)) {
			return bytes.IndexByte(head[:len(head)-len(rest)], 8) >= 0 // head ends inside this field
		}
		if wire == delimited {
			rest = rest[value:]
		}
	}
	return bytes.IndexByte(head, 8) >= 0
}

// Read reads an unpacked pprof profile as rounds without times. The counts are its samples if it
// has such values, and else its default values.
func Read(r io.Reader, each func(stacks.Round) error) (stacks.Info, error) {
	p, err := parse(r)
	if err != nil {
		return stacks.Info{}, err
	}
	column, scale := countColumn(p)
	in := reader{threads: map[stacks.Thread]*stacks.Thread{}, frames: map[*profile.Location][]*stacks.Frame{}}
	info := describe(p, column)
	total := 0.0
	for _, s := range p.Sample {
		if s.Value[column] == 0 {
			continue
		}
		sample, err := in.sample(s, float64(s.Value[column])/scale)
		if err != nil {
			return info, err
		}
		total += sample.Count
		info.Samples = int(total)
		if err := each(stacks.Round{Samples: []stacks.Sample{sample}}); err != nil {
			return info, err
		}
	}
	return info, nil
}

func parse(r io.Reader) (*profile.Profile, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxBytes {
		return nil, fmt.Errorf("the pprof profile unpacks to more than %d MiB", maxBytes>>20)
	}
	p, err := profile.ParseUncompressed(data)
	if err == nil {
		err = p.CheckValid()
	}
	if err == nil && len(p.SampleType) == 0 {
		err = errors.New("it has no sample types")
	}
	if err != nil {
		return nil, fmt.Errorf("the pprof profile is damaged or cut short: %w", err)
	}
	return p, nil
}

// countColumn returns which value of a sample to count, and how much of it makes a count of 1.
func countColumn(p *profile.Profile) (column int, scale float64) {
	find := func(name string) int {
		return slices.IndexFunc(p.SampleType, func(t *profile.ValueType) bool { return t.Type == name })
	}
	if at := find(millionthsType); at >= 0 {
		return at, 1e6
	}
	for _, name := range []string{samplesType, p.DefaultSampleType} {
		if at := find(name); at >= 0 {
			return at, 1
		}
	}
	return len(p.SampleType) - 1, 1
}

func describe(p *profile.Profile, column int) stacks.Info {
	info := stacks.Info{Duration: time.Duration(max(p.DurationNanos, 0))}
	if kind := p.SampleType[column]; kind.Type != samplesType && kind.Type != millionthsType {
		info.Notes = []string{fmt.Sprintf("the counts are the pprof file's %s (%s), not samples", kind.Type, kind.Unit)}
	} else if period := p.PeriodType; period != nil && period.Type == wallType && period.Unit == "nanoseconds" && p.Period > 0 {
		info.Rounds = int(int64(info.Duration) / p.Period)
	}
	return info
}

type reader struct {
	table   stacks.Table
	threads map[stacks.Thread]*stacks.Thread
	frames  map[*profile.Location][]*stacks.Frame
}

func (r *reader) sample(s *profile.Sample, count float64) (stacks.Sample, error) {
	sample := stacks.Sample{Thread: r.thread(s), Count: count}
	if count < 0 {
		return sample, errors.New("the pprof profile has negative counts, as a difference does; give pmprof diff the two profiles")
	}
	for _, location := range slices.Backward(s.Location) {
		for _, f := range r.framesAt(location) {
			sample.Stack = r.table.Push(sample.Stack, f)
		}
		if sample.Stack.Depth() > maxDepth {
			return sample, fmt.Errorf("the pprof profile has a stack of more than %d frames", maxDepth)
		}
	}
	if sample.Stack == nil {
		sample.Stack = r.table.Stack(r.table.Frame(stacks.Frame{Name: stacks.Truncated}))
	}
	for state, name := range stateNames {
		if first(s.Label[stateLabel]) == name {
			sample.State = state
		}
	}
	sample.Vars = captured(s)
	return sample, nil
}

func (r *reader) thread(s *profile.Sample) *stacks.Thread {
	thread := stacks.Thread{
		PID: int(first(s.NumLabel[pidLabel])), TID: int(first(s.NumLabel[tidLabel])),
		Name: first(s.Label[threadLabel]), Process: first(s.Label[processLabel]),
	}
	if r.threads[thread] == nil {
		r.threads[thread] = &thread
	}
	return r.threads[thread]
}

// framesAt returns a location's frames, outermost first.
func (r *reader) framesAt(location *profile.Location) []*stacks.Frame {
	if known, ok := r.frames[location]; ok {
		return known
	}
	var f stacks.Frame
	if m := location.Mapping; m != nil {
		f.Module, f.BuildID = m.File, m.BuildID
	}
	var frames []*stacks.Frame
	for _, line := range slices.Backward(location.Line) {
		f.Name = cmp.Or(line.Function.Name, line.Function.SystemName)
		f.File, f.Line, f.Inlined = line.Function.Filename, int(line.Line), len(frames) > 0
		frames = append(frames, r.table.Frame(f))
	}
	if len(frames) == 0 {
		frames = append(frames, r.table.Frame(f))
	}
	r.frames[location] = frames
	return frames
}

func captured(s *profile.Sample) map[string]string {
	var vars map[string]string
	for name, values := range s.Label {
		if reserved(name) {
			continue
		}
		if bare := strings.TrimPrefix(name, capturePrefix); reserved(bare) {
			name = bare
		}
		if vars == nil {
			vars = map[string]string{}
		}
		vars[name] = first(values)
	}
	return vars
}

func first[T any](values []T) (value T) {
	if len(values) > 0 {
		value = values[0]
	}
	return value
}
