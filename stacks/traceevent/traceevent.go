// Package traceevent writes the Trace Event Format that Perfetto and Trace Compass read: a track
// for each thread, on which a function is a slice for as long as it stays on the stack.
//
// Every event's args.samples is the count of the samples that end in it, so they add up to the
// profile's total.
package traceevent

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"pmprof/stacks"
	"pmprof/stacks/internal/timeline"
)

// The phases of events.
const (
	complete = "X" // a slice with a start and a duration
	instant  = "i"
	metadata = "M" // the name of a thread or a process
)

// event has its times in whole microseconds: slices must nest, and sums of fractions may not.
type event struct {
	Name     string `json:"name"`
	Category string `json:"cat,omitempty"`
	Phase    string `json:"ph"`
	Start    int64  `json:"ts"`
	Duration *int64 `json:"dur,omitempty"`
	PID      int    `json:"pid"`
	TID      int    `json:"tid"`
	Args     args   `json:"args,omitzero"`
}

type args struct {
	Name     string            `json:"name,omitempty"`
	Samples  float64           `json:"samples,omitempty"`
	Running  float64           `json:"running,omitempty"`
	Stack    []string          `json:"stack,omitempty"`
	Returned *bool             `json:"returned,omitempty"`
	Value    string            `json:"value,omitempty"`
	Overhead int64             `json:"overhead_us,omitempty"`
	Captured map[string]string `json:"captured,omitempty"`
}

type writer struct {
	samples timeline.Timeline
	calls   []call
	// notCalls is reused for the samples of each round that go to the timeline.
	notCalls []stacks.Sample
}

// NewWriter returns a writer of trace events. Its Write fails on samples without times.
func NewWriter() stacks.Writer { return &writer{} }

func (w *writer) Add(round stacks.Round) {
	w.notCalls = w.notCalls[:0]
	for _, sample := range round.Samples {
		if sample.Call != nil {
			w.calls = append(w.calls, call{round.Time, sample})
		} else {
			w.notCalls = append(w.notCalls, sample)
		}
	}
	round.Samples = w.notCalls
	w.samples.Add(round)
}

func (w *writer) Write(out io.Writer, info stacks.Info) error {
	if info.Start.IsZero() && len(w.samples.Tracks)+len(w.calls) > 0 {
		return errors.New("trace-event is a timeline, and these stacks have no times; " +
			"use a recording (record --save), or the format html or speedscope")
	}
	file := eventFile{out: bufio.NewWriter(out), threads: map[stacks.Thread]bool{}, processes: map[int]bool{}}
	fmt.Fprint(file.out, `{"displayTimeUnit":"ms","traceEvents":[`)
	ends := w.samples.Ends(info)
	for _, track := range w.samples.Tracks {
		if info.Engine == "trace" {
			file.add(track.Thread, hitEvents(track, w.samples.Ticks)...)
		} else {
			file.add(track.Thread, sampleEvents(spans(track, w.samples.Ticks, ends))...)
		}
	}
	slices.SortStableFunc(w.calls, func(a, b call) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.Call.Depth, b.Call.Depth))
	})
	for _, c := range w.calls {
		file.add(c.Thread, c.event())
	}
	fmt.Fprint(file.out, "\n]}\n")
	return cmp.Or(file.err, file.out.Flush())
}

// eventFile writes events, a line each, and names each thread and process before its first.
type eventFile struct {
	out       *bufio.Writer
	threads   map[stacks.Thread]bool
	processes map[int]bool
	separator string
	err       error
}

func (f *eventFile) add(thread *stacks.Thread, events ...event) {
	if !f.processes[thread.PID] && thread.Process != "" {
		f.processes[thread.PID] = true
		f.write(thread, event{Name: "process_name", Phase: metadata, Args: args{Name: thread.Process}})
	}
	if id := timeline.Identity(thread); !f.threads[id] && thread.Name != "" {
		f.threads[id] = true
		f.write(thread, event{Name: "thread_name", Phase: metadata, Args: args{Name: thread.Name}})
	}
	for _, e := range events {
		f.write(thread, e)
	}
}

func (f *eventFile) write(thread *stacks.Thread, e event) {
	e.PID, e.TID = thread.PID, thread.TID
	line, err := json.Marshal(e)
	f.err = cmp.Or(f.err, err)
	fmt.Fprintf(f.out, "%s\n%s", f.separator, line)
	f.separator = ","
}
