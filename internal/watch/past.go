package watch

import (
	"bytes"
	"compress/gzip"
	"slices"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/recording"
)

const (
	// segmentLength is how much of the past is forgotten at a time.
	segmentLength = 5 * time.Second
	// maxPastBytes bounds the past, whatever --before asks for. A segment ends early once it takes
	// 1/leastSegments of that, so that forgetting one never loses much.
	maxPastBytes  = 32 << 20
	leastSegments = 16
)

// past holds the recent rounds as a list of short recordings in memory. That way a sleeping thread takes
// no room, the size is known exactly, and the driver's stacks can be garbage-collected.
type past struct {
	// room is how many bytes the segments may take.
	room     int
	segments []*segment // oldest first
	// writer adds to the last segment. It is nil when that has ended.
	writer *recording.Writer
	// latest is the time of the latest round.
	latest time.Duration
	// overflowed is the time up to which rounds were forgotten for lack of room.
	overflowed time.Duration
}

// segment is a recording whose rounds have the times of the run. It never changes once it has ended.
type segment struct {
	first, last time.Duration
	// pause is what sampling had cost the process before the segment.
	pause stacks.Pause
	data  bytes.Buffer
}

func (p *past) add(round stacks.Round, run func() stacks.Info) (err error) {
	if p.writer == nil {
		next := &segment{first: round.Time, pause: run().Pause}
		if p.writer, err = recording.NewWriter(&next.data, stacks.Info{}); err != nil {
			return err
		}
		p.segments = append(p.segments, next)
	}
	current := p.segments[len(p.segments)-1]
	current.last, p.latest = round.Time, round.Time
	err = p.writer.Add(round)
	if round.Time-current.first >= segmentLength || current.data.Len() >= p.room/leastSegments {
		p.endSegment()
	}
	return err
}

// endSegment closes the segment that is being written, and forgets the oldest ones if there is no room for them.
func (p *past) endSegment() {
	if p.writer == nil {
		return
	}
	_ = p.writer.Close(stacks.Info{}) // writing to memory cannot fail
	p.writer = nil
	size := 0
	for i, s := range slices.Backward(p.segments) {
		size += s.data.Len()
		if size > p.room && i < len(p.segments)-1 {
			p.overflowed = s.last
			p.segments = slices.Delete(p.segments, 0, i+1)
			return
		}
	}
}

// forget drops the segments that ended before a time.
func (p *past) forget(before time.Duration) {
	for len(p.segments) > 1 && p.segments[0].last < before {
		p.segments = slices.Delete(p.segments, 0, 1)
	}
}

// since returns the rounds from a time on, which any goroutine may then read.
func (p *past) since(from time.Duration) excerpt {
	p.endSegment()
	e := excerpt{from: max(from, 0)}
	if p.overflowed > e.from {
		e.from, e.shortened = p.segments[0].first, true
	}
	for _, s := range p.segments {
		if s.last >= e.from {
			e.segments = append(e.segments, s)
		}
	}
	return e
}

// excerpt is a part of a past.
type excerpt struct {
	segments []*segment
	from     time.Duration
	// shortened says that from is later than was asked for, for lack of room.
	shortened bool
}

// read hands on the rounds, with times that count from the start of the excerpt.
func (e excerpt) read(each func(stacks.Round) error) error {
	var merger stacks.Merger
	for _, s := range e.segments {
		merger.NextFile()
		unpacked, err := gzip.NewReader(bytes.NewReader(s.data.Bytes()))
		if err != nil {
			return err
		}
		_, err = recording.Read(unpacked, func(round stacks.Round) error {
			if round.Time < e.from {
				return nil
			}
			round.Shift(-e.from)
			merger.Merge(round)
			return each(round)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
