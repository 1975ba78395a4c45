package backtrace

import (
	"regexp"
	"slices"
	"strconv"
	"time"

	"pmprof/stacks"
)

// maxRound bounds the memory of a round in a file whose threads never repeat.
const maxRound = 1 << 16

// maxRepeats is how often someone may show one stack again, in another form, before that counts as sampling it.
const maxRepeats = 3

// rounds divides a file's samples into rounds: one ends at a time stamp, or when a thread comes again.
type rounds struct {
	each func(stacks.Round) error
	err  error // the first error that each returned
	info stacks.Info

	round stacks.Round
	seen  map[*stacks.Thread]bool
	// unknown is the thread of the stacks without a heading.
	unknown stacks.Thread
	// repeats are more of those, which came directly after the round's own and show the same.
	repeats []stacks.Sample
	// stampsLead says that the file gives the time before each round, where pt-pmp gives it after.
	stampsLead bool
}

// add takes the stack of a thread, which is nil if the stack had no heading.
func (r *rounds) add(thread *stacks.Thread, stack *stacks.Stack, truncated bool) {
	if thread == nil {
		thread = &r.unknown
	}
	sample := stacks.Sample{Thread: thread, Stack: stack, Count: 1}
	if r.isRepeat(sample) {
		r.repeats = append(r.repeats, sample)
	} else {
		if r.seen[thread] || len(r.round.Samples) == maxRound {
			r.end()
		}
		r.seen[thread] = true
		r.round.Samples = append(r.round.Samples, sample)
	}
	r.info.Samples++
	if truncated {
		r.info.Truncated++
	}
}

func (r *rounds) isRepeat(sample stacks.Sample) bool {
	if sample.Thread != &r.unknown || len(r.round.Samples) == 0 || len(r.repeats) == maxRepeats {
		return false
	}
	last := r.round.Samples[len(r.round.Samples)-1]
	return last.Thread == sample.Thread && sameFrames(last.Stack, sample.Stack)
}

// end hands on the round. Repeats that no thread with a heading accounts for are rounds of their own.
func (r *rounds) end() {
	if r.seen[&r.unknown] {
		r.dropRepeatedThread()
	}
	r.handOn()
	for _, sample := range r.repeats {
		r.round.Samples = append(r.round.Samples, sample)
		r.handOn()
	}
	r.repeats = nil
	clear(r.seen)
}

func (r *rounds) handOn() {
	if len(r.round.Samples) > 0 && r.err == nil {
		r.info.Rounds++
		r.err = r.each(r.round)
	}
	r.round.Samples = r.round.Samples[:0]
}

// dropRepeatedThread drops the round's stacks without a heading, if one with a heading shows the same.
// People often ask gdb for "bt", "bt full" and "thread apply all bt", and so get one thread three times.
func (r *rounds) dropRepeatedThread() {
	samples := r.round.Samples
	at := slices.IndexFunc(samples, func(s stacks.Sample) bool { return s.Thread == &r.unknown })
	for i, other := range samples {
		if i == at || !sameFrames(samples[at].Stack, other.Stack) {
			continue
		}
		for _, dropped := range append(r.repeats, samples[at]) {
			r.info.Samples--
			if dropped.Stack.Frames()[0].Name == stacks.Truncated {
				r.info.Truncated--
			}
		}
		r.repeats = nil
		r.round.Samples = slices.Delete(samples, at, at+1)
		return
	}
}

// sameFrames reports whether two stacks agree from the leaf on, as far as both go: "bt 5" gives only
// a part. It goes by names and lines, since the end of such a part does not show what is inlined.
func sameFrames(a, b *stacks.Stack) bool {
	for ; a != nil && b != nil; a, b = a.Parent(), b.Parent() {
		x, y := a.Leaf(), b.Leaf()
		if x.Name == stacks.Truncated || y.Name == stacks.Truncated {
			return true
		}
		if x.Name != y.Name || x.Line != y.Line || x.Module != y.Module {
			return false
		}
	}
	return a == nil && b == nil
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
