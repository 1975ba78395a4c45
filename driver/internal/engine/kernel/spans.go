package kernel

import (
	"math"
	"slices"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// forever ends a span that lasts until the kernel says otherwise.
const forever = math.MaxUint64

// span is a thread's sample at all instants after one, and up to another.
type span struct {
	after, until uint64
	reading      *rounds.Reading
	// activity is OnCPU, or the state in which the thread has left its CPU.
	activity stacks.Activity
	// For a thread off the CPUs, left is when it left one. woken is when it became runnable, or 0 if it has not yet.
	left, woken uint64
	sleep       *proc.Sleep
	quota       bpf.Quota
	names
	// provisional says that the thread should be read again while it is off the CPUs.
	provisional bool
}

// names is what a thread and its process were called.
type names struct {
	tid                    int
	thread, program, title string
}

// lost is the reading of a thread whose copy did not arrive.
func lost() *rounds.Reading { return rounds.Finished(rounds.Result{Addresses: walk.Lost}) }

// sampleAt returns the span's sample for one of its instants.
func (s *span) sampleAt(instant uint64) threads.Sample {
	switch {
	case s.activity.State() == stacks.Running:
		return threads.Sample{Reading: s.reading, Activity: s.activity}
	case s.woken != 0 && s.woken <= instant:
		return threads.Sample{Reading: s.reading, Activity: stacks.Runnable}
	}
	return threads.Sample{Reading: s.reading, Activity: s.activity, Sleep: s.sleep}
}

// wake notes that the span's sleep has ended.
func (s *span) wake(time uint64) {
	s.woken = time
	if s.sleep != nil {
		s.sleep.Ended = true
	}
}

// timeline is a thread's spans that rounds may still need, in order. The zero value is ready.
type timeline struct {
	spans []*span
	// open is the span that lasts forever, if there is one.
	open *span
	// reported is the last instant of any other span, or the last before the thread's start.
	reported uint64
}

// add takes a span. Close the open one before adding another without end.
func (l *timeline) add(s *span) {
	index := len(l.spans)
	for index > 0 && l.spans[index-1].after > s.after {
		index--
	}
	l.spans = slices.Insert(l.spans, index, s)
	if s.until == forever {
		l.open = s
	} else {
		l.reported = max(l.reported, s.until)
	}
}

// close ends the open span at an instant, or at its own start if that is later.
func (l *timeline) close(until uint64) {
	until = max(until, l.open.after)
	l.open.until = until
	l.open = nil
	l.reported = max(l.reported, until)
}

// covers says that nothing more is to be learnt about the instants up to one.
func (l *timeline) covers(instant uint64) bool { return l.open != nil || l.reported >= instant }

// at returns the span of an instant, or nil, and drops those that have ended before.
func (l *timeline) at(instant uint64) (found *span) {
	for len(l.spans) > 0 && l.spans[0].until < instant {
		l.spans[0] = nil
		l.spans = l.spans[1:]
	}
	for _, s := range l.spans {
		if s.after >= instant {
			break
		}
		// A clock can tick between a switch and the report of the sleep that this ends. Both then have the instant.
		if s.until >= instant && (found == nil || s.activity == stacks.OnCPU) {
			found = s
		}
	}
	return found
}
