package pipeline

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"pmprof/internal/formats"
	"pmprof/internal/message"
	"pmprof/stacks"
)

// window is the rounds from its start up to, but without, its end. A nil *window is all of them.
type window struct {
	Span
	end    time.Duration
	origin time.Time
	// last is the time of the latest round, in the window or not.
	last time.Duration
}

// openWindow returns the window of --since and --until in files that start at origin.
func openWindow(since, until string, origin time.Time) (*window, error) {
	if since == "" && until == "" {
		return nil, nil
	}
	w := &window{origin: origin, end: math.MaxInt64}
	var err error
	if since != "" {
		if w.Start, err = parseMoment("--since", since, origin, origin); err != nil {
			return nil, err
		}
	}
	if until != "" {
		if w.end, err = parseMoment("--until", until, origin, origin.Add(w.Start)); err != nil {
			return nil, err
		}
	}
	switch {
	case origin.IsZero():
		return nil, errors.New("--since and --until need times in every file; only recordings, perf script and pt-pmp's saved samples have them")
	case since != "" && w.end <= w.Start:
		return nil, message.Misuse("--until %s is not after --since %s", until, since)
	}
	w.Start = max(0, w.Start)
	return w, nil
}

// nearMidnight is how far before a start a time of day may lie, and still mean the same day.
const nearMidnight = 6 * time.Hour

// parseMoment returns a time as the span since origin. A time without a zone is in origin's, which
// is where the recording was made. A time of day is the first such time from a little before near.
func parseMoment(flag, text string, origin, near time.Time) (time.Duration, error) {
	if length, ok := ParseDuration(text); ok {
		return length, nil
	}
	for _, layout := range []string{
		time.RFC3339, "2006-01-02 15:04:05 Z07:00", time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly,
	} {
		if at, err := time.ParseInLocation(layout, text, origin.Location()); err == nil {
			return at.Sub(origin), nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if clock, err := time.Parse(layout, text); err == nil {
			earliest := near.Add(-nearMidnight)
			year, month, day := earliest.Date()
			at := time.Date(year, month, day, clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), origin.Location())
			if at.Before(earliest) {
				at = at.AddDate(0, 0, 1)
			}
			return at.Sub(origin), nil
		}
	}
	return 0, message.Misuse("%s %q: give a time since the start such as 90s, a time of day such as 14:05, or '2026-01-31 14:05:30'", flag, text)
}

// ParseDuration reads a length of time. A bare number is seconds.
func ParseDuration(text string) (time.Duration, bool) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	length, err := time.ParseDuration(text)
	return length, err == nil && length >= 0
}

// admit reports whether the round is in the window, and if so counts its time from the window's start.
func (w *window) admit(round *stacks.Round) bool {
	if w == nil {
		return true
	}
	w.last = max(w.last, round.Time)
	if round.Time < w.Start || round.Time >= w.end {
		return false
	}
	round.Shift(-w.Start)
	w.Count(*round)
	return true
}

// clip turns the info of the files, which were read, into that of the window.
func (w *window) clip(info stacks.Info, in formats.Inputs) stacks.Info {
	if w == nil {
		return info
	}
	info = w.Span.Clip(info)
	info.Duration = 0
	for _, file := range in { // they may overlap, or have gaps between them
		start := file.Info.Start.Sub(w.origin)
		info.Duration += max(0, min(w.end, start+file.Info.Duration)-max(w.Start, start))
	}
	return info
}

func (w *window) whyEmpty() string {
	return fmt.Sprintf("no sample lies between --since and --until; the files run for %v from %s",
		w.last.Round(time.Millisecond), w.origin.Format("2006-01-02 15:04:05 -07:00"))
}
