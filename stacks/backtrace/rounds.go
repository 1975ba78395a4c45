package backtrace

import (
	"regexp"
	"strconv"
	"time"

	"pmprof/stacks"
)

// maxRound bounds the memory of a round in a file whose threads never repeat.
const maxRound = 1 << 16

// rounds divides a file's samples into rounds: one ends at a time stamp, or when a thread comes again.
type rounds struct {
	each func(stacks.Round) error
	err  error // of each
	info stacks.Info

	round stacks.Round
	seen  map[*stacks.Thread]bool
	// stampsLead says that the file gives the time before each round, where pt-pmp gives it after.
	stampsLead bool
}

func (r *rounds) add(sample stacks.Sample, truncated bool) {
	if r.seen[sample.Thread] || len(r.round.Samples) == maxRound {
		r.end()
	}
	r.seen[sample.Thread] = true
	r.round.Samples = append(r.round.Samples, sample)
	r.info.Samples++
	if truncated {
		r.info.Truncated++
	}
}

func (r *rounds) end() {
	if len(r.round.Samples) > 0 && r.err == nil {
		r.info.Rounds++
		r.err = r.each(r.round)
	}
	r.round.Samples = r.round.Samples[:0]
	clear(r.seen)
}

// pt-pmp puts the nanoseconds first, and the rest of its toolkit the seconds:
//
//	TS 204861137.1769860800 2026-01-31 12:00:00
var timestamp = regexp.MustCompile(`^TS (?:(\d{9})\.(\d{10})|(\d{10})\.(\d{9}))\b`)

func (r *rounds) stamp(line []byte) {
	part := timestamp.FindSubmatch(line)
	seconds, _ := strconv.ParseInt(string(part[2])+string(part[3]), 10, 64)
	nanoseconds, _ := strconv.ParseInt(string(part[1])+string(part[4]), 10, 64)
	now := time.Unix(seconds, nanoseconds)
	if r.info.Rounds == 0 && r.info.Start.IsZero() { // a file is timed from its first round, or not at all
		r.info.Start, r.stampsLead = now, r.info.Samples == 0
	}
	if r.stampsLead {
		r.end()
	}
	if !r.info.Start.IsZero() {
		r.round.Time = max(0, now.Sub(r.info.Start))
		r.info.Duration = max(r.info.Duration, r.round.Time)
	}
	r.end()
}
