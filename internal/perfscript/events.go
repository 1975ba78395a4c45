package perfscript

import (
	"fmt"
	"slices"
	"strings"

	"pmprof/stacks"
)

// recordPrefix starts what perf prints in an event's place for the records that are no samples, such
// as those of --show-task-events.
const recordPrefix = "PERF_RECORD_"

// maxEvents is how many events a message names.
const maxEvents = 16

// events counts a file's samples by their event. Only those of the first are read, since a sum of
// cycles and page faults would mean nothing.
type events struct {
	counts []eventCount
	// others counts the samples of the events beyond maxEvents.
	others int
}

type eventCount struct {
	name    string
	samples int
}

// admit counts a sample, and reports whether it is of the first event.
func (e *events) admit(name string) bool {
	at := slices.IndexFunc(e.counts, func(c eventCount) bool { return c.name == name })
	switch {
	case at >= 0:
		e.counts[at].samples++
	case len(e.counts) < maxEvents:
		at = len(e.counts)
		e.counts = append(e.counts, eventCount{name, 1})
	default:
		e.others++
	}
	return at == 0
}

// doubts returns the warning for a file that mixes events, or nothing.
func (e *events) doubts() []string {
	if len(e.counts) < 2 {
		return nil
	}
	var names []string
	for _, c := range e.counts {
		names = append(names, fmt.Sprintf("%.80s (%d)", stacks.Printable(c.name), c.samples))
	}
	if e.others > 0 {
		names = append(names, fmt.Sprintf("others (%d)", e.others))
	}
	return []string{fmt.Sprintf("it mixes events, so only the samples of %s were read, and not those of %s; "+
		"perf script --per-event-dump writes a file for each", names[0], strings.Join(names[1:], ", "))}
}
