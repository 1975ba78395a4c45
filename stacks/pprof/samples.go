package pprof

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/pprof/profile"

	"pmprof/stacks"
)

// sampleReader turns the Sample messages of one profile into samples.
type sampleReader struct {
	decoder
	tables *tables
	// A sample's count is its value in column, divided by scale.
	column int
	scale  float64

	table   stacks.Table
	threads stacks.Interner[stacks.Thread]
	frames  map[*profile.Location][]*stacks.Frame
	// path holds the locations of the sample that is being read, leaf first.
	path []*profile.Location
}

// read returns a sample with a count of 0 if the message has nothing to count.
func (r *sampleReader) read(message []byte) (stacks.Sample, error) {
	var sample stacks.Sample
	var err error
	sample.Count, err = r.count(message)
	if err != nil || sample.Count == 0 {
		return sample, err
	}
	sample.Stack, err = r.stack(message)
	if err != nil {
		return sample, err
	}
	r.readLabels(message, &sample)
	if r.err != nil {
		return sample, damaged(r.err)
	}
	return sample, nil
}

func (r *sampleReader) count(message []byte) (float64, error) {
	var count float64
	values := 0
	for f := range r.fields(message) {
		if f.number != sampleValue {
			continue
		}
		for value := range r.numbers(f) {
			if values == r.column {
				count = float64(int64(value)) / r.scale
			}
			values++
		}
	}
	if types := len(r.tables.SampleType); values != types {
		return 0, damaged(fmt.Errorf("a sample has %d values for %d types", values, types))
	}
	if count < 0 {
		return 0, errors.New("the pprof profile has negative counts, as a difference does; give pmprof diff the two profiles")
	}
	return count, nil
}

func (r *sampleReader) stack(message []byte) (*stacks.Stack, error) {
	r.path = r.path[:0]
	depth := 0
	for f := range r.fields(message) {
		if f.number != sampleLocation {
			continue
		}
		for id := range r.numbers(f) {
			location := r.tables.locations[id]
			if location == nil {
				return nil, damaged(fmt.Errorf("a sample has the unknown location %d", id))
			}
			depth += max(len(location.Line), 1)
			if depth > maxDepth {
				return nil, fmt.Errorf("the pprof profile has a stack of more than %d frames", maxDepth)
			}
			r.path = append(r.path, location)
		}
	}
	if depth == 0 {
		return r.table.Stack(r.table.Frame(stacks.Frame{Name: stacks.Truncated})), nil
	}
	var stack *stacks.Stack
	for _, location := range slices.Backward(r.path) {
		for _, f := range r.framesAt(location) {
			stack = r.table.Push(stack, f)
		}
	}
	return stack, nil
}

// framesAt returns a location's frames, outermost first.
func (r *sampleReader) framesAt(location *profile.Location) []*stacks.Frame {
	if known, ok := r.frames[location]; ok {
		return known
	}
	var f stacks.Frame
	if m := location.Mapping; m != nil {
		f.Module = m.File
		f.BuildID = m.BuildID
	}
	var frames []*stacks.Frame
	for _, line := range slices.Backward(location.Line) {
		f.Name = cmp.Or(line.Function.Name, line.Function.SystemName)
		f.File = line.Function.Filename
		f.Line = int(line.Line)
		f.Inlined = len(frames) > 0
		frames = append(frames, r.table.Frame(f))
	}
	if len(frames) == 0 {
		frames = append(frames, r.table.Frame(f))
	}
	r.frames[location] = frames
	return frames
}

// readLabels fills in the sample's thread, states and captured values. Of labels with the same key,
// the first counts.
func (r *sampleReader) readLabels(message []byte, sample *stacks.Sample) {
	var thread stacks.Thread
	var state stacks.State
	for f := range r.fields(message) {
		if f.number != sampleLabel {
			continue
		}
		key, text, number := r.label(f.value)
		switch {
		case key == pidLabel:
			thread.PID = cmp.Or(thread.PID, number)
		case key == tidLabel:
			thread.TID = cmp.Or(thread.TID, number)
		case key == threadLabel:
			thread.Name = cmp.Or(thread.Name, text)
		case key == processLabel:
			thread.Process = cmp.Or(thread.Process, text)
		case key == stateLabel:
			state = cmp.Or(state, statesByName[text])
		case key == activityLabel && activityNamed(text) != stacks.UnknownActivity:
			sample.Activity = cmp.Or(sample.Activity, activityNamed(text))
		case text != "":
			addCaptured(sample, key, text)
		}
	}
	sample.Activity = cmp.Or(sample.Activity, state.Activity())
	sample.Thread = r.threads.Intern(thread)
}

func (r *sampleReader) label(message []byte) (key, text string, number int) {
	for f := range r.fields(message) {
		switch f.number {
		case labelKey:
			key = r.text(f.uint())
		case labelText:
			text = r.text(f.uint())
		case labelNumber:
			number = int(f.uint())
		}
	}
	return key, text, number
}

func (r *sampleReader) text(index uint64) string {
	if index >= uint64(len(r.tables.strings)) {
		r.err = errMalformed
		return ""
	}
	return r.tables.strings[index]
}

var statesByName = map[string]stacks.State{
	stacks.Running.String(): stacks.Running,
	stacks.Waiting.String(): stacks.Waiting,
}

func activityNamed(name string) stacks.Activity {
	for activity := stacks.OnCPU; activity <= stacks.Stopped; activity++ {
		if activity.String() == name {
			return activity
		}
	}
	return stacks.UnknownActivity
}

func addCaptured(sample *stacks.Sample, name, value string) {
	if bare := strings.TrimPrefix(name, capturePrefix); reserved(bare) {
		name = bare
	}
	if sample.Vars == nil {
		sample.Vars = map[string]string{}
	}
	sample.Vars[name] = cmp.Or(sample.Vars[name], value)
}
