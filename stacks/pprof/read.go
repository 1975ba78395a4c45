package pprof

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/google/pprof/profile"
	"google.golang.org/protobuf/encoding/protowire"

	"pmprof/stacks"
)

// A profile is read whole, and a small one can name very deep stacks, so both have limits.
// So have the entries of its tables, which take far more memory than they do room in the file.
const (
	maxBytes   = 256 << 20
	maxDepth   = 100_000
	maxEntries = 4_000_000
)

// Matches says whether head, the start of an unpacked file, looks like a pprof profile. The format
// has no magic number: head must be well-formed fields of a Profile message, and hold the byte 8,
// which begins nearly every inner message and which text lacks.
func Matches(head []byte) bool {
	for rest := head; len(rest) > 0; {
		number, kind, tagSize := protowire.ConsumeTag(rest)
		want := protowire.VarintType
		if number <= profileString || number == profilePeriodType || number == profileComment && kind == protowire.BytesType {
			want = protowire.BytesType
		}
		if tagSize != 1 || kind != want {
			return false
		}
		size := protowire.ConsumeFieldValue(number, kind, rest[tagSize:])
		if size < 0 { // The head may end inside a field.
			return errors.Is(protowire.ParseError(size), io.ErrUnexpectedEOF) && bytes.IndexByte(head[:len(head)-len(rest)], 8) >= 0
		}
		rest = rest[tagSize+size:]
	}
	return bytes.IndexByte(head, 8) >= 0
}

// Read reads an unpacked pprof profile as rounds without times. The counts are its samples if it
// has such values, and else its default values.
func Read(r io.Reader, each func(stacks.Round) error) (stacks.Info, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err != nil {
		return stacks.Info{}, err
	}
	if len(data) > maxBytes {
		return stacks.Info{}, fmt.Errorf("the pprof profile unpacks to more than %d MiB", maxBytes>>20)
	}
	tables, err := parseTables(data)
	if err != nil {
		return stacks.Info{}, err
	}
	in := sampleReader{tables: tables, frames: map[*profile.Location][]*stacks.Frame{}}
	in.column, in.scale = countColumn(tables.Profile)
	info := describe(tables.Profile, in.column)
	total := 0.0
	var samples []stacks.Sample
	for f := range in.fields(data) {
		if f.number != profileSample {
			continue
		}
		sample, err := in.read(f.value)
		if err != nil {
			return info, err
		}
		if sample.Count == 0 {
			continue
		}
		total += sample.Count
		info.Samples = int(total)
		samples = append(samples[:0], sample)
		if err := each(stacks.Round{Samples: samples}); err != nil {
			return info, err
		}
	}
	return info, nil
}

// tables is all of a profile but its samples.
type tables struct {
	*profile.Profile
	strings   []string
	locations map[uint64]*profile.Location
}

func parseTables(data []byte) (*tables, error) {
	if err := checkTableSize(data); err != nil {
		return nil, err
	}
	t := &tables{locations: map[uint64]*profile.Location{}}
	var withoutSamples []byte
	for f := range new(decoder).fields(data) {
		if f.number != profileSample {
			withoutSamples = append(withoutSamples, f.encoded...)
		}
		if f.number == profileString {
			t.strings = append(t.strings, string(f.value))
		}
	}
	var err error
	t.Profile, err = profile.ParseUncompressed(withoutSamples)
	if err == nil {
		err = t.CheckValid()
	}
	if err == nil && len(t.SampleType) == 0 {
		err = errors.New("it has no sample types")
	}
	if err != nil {
		return nil, damaged(err)
	}
	for _, location := range t.Location {
		t.locations[location.ID] = location
	}
	return t, nil
}

// checkTableSize counts the strings, functions, mappings, locations, lines and comments.
func checkTableSize(data []byte) error {
	var d decoder
	entries := 0
	for f := range d.fields(data) {
		switch f.number {
		case profileSample:
			continue
		case profileLocation:
			for part := range d.fields(f.value) {
				if part.number == locationLine {
					entries++
				}
			}
		case profileComment:
			entries += len(f.value) // each takes a byte at least
		}
		entries++
		if entries > maxEntries {
			return fmt.Errorf("the pprof profile has more than %d strings, functions, locations and lines", maxEntries)
		}
	}
	if d.err != nil {
		return damaged(d.err)
	}
	return nil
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
