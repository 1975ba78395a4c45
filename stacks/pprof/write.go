// Package pprof writes and reads the profile.proto files of pprof, Pyroscope and Parca.
package pprof

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/google/pprof/profile"

	"pmprof/stacks"
)

// The types of values. pprof has whole numbers only, so a profile with fractional counts holds
// them rounded as samples, and exactly as millionths.
const (
	samplesType    = "samples"
	wallType       = "wall"
	millionthsType = "microsamples"
)

// The labels of a sample. A captured value has its own name, after capturePrefix if that is taken.
const (
	threadLabel   = "thread"
	processLabel  = "process"
	stateLabel    = "state"
	activityLabel = "activity"
	tidLabel      = "tid"
	pidLabel      = "pid"
	capturePrefix = "capture_"
)

type writer struct {
	sums stacks.List[sampleKey, stacks.Sample]
}

type sampleKey struct {
	stack    *stacks.Stack
	thread   stacks.Thread
	activity stacks.Activity
	vars     string
}

// NewWriter returns a writer of gzipped pprof files.
func NewWriter() stacks.Writer { return new(writer) }

func (w *writer) Add(round stacks.Round) {
	for _, sample := range round.Samples {
		key := sampleKey{stack: sample.Stack, thread: *sample.Thread, activity: sample.Activity}
		if len(sample.Vars) > 0 {
			key.vars = fmt.Sprintf("%q", sample.Vars) // fmt sorts the keys
		}
		count := sample.Count
		sample.Count = 0
		w.sums.Get(key, func() stacks.Sample { return sample }).Count += count
	}
}

// column is a type of value, and how much of it one sample is.
type column struct {
	kind  *profile.ValueType
	scale float64
}

func (w *writer) Write(out io.Writer, info stacks.Info) error {
	p := &profile.Profile{DefaultSampleType: samplesType, DurationNanos: int64(info.Duration), Comments: info.Notes}
	if !info.Start.IsZero() {
		p.TimeNanos = info.Start.UnixNano()
	}
	columns := []column{{&profile.ValueType{Type: samplesType, Unit: "count"}, 1}}
	p.PeriodType, p.Period = columns[0].kind, 1
	if info.Engine != "trace" && info.Rounds > 0 && info.Duration > 0 {
		// A sample stands for a round at the rate achieved, which may be below the rate asked for.
		p.PeriodType = &profile.ValueType{Type: wallType, Unit: "nanoseconds"}
		p.Period = int64(info.Duration) / int64(info.Rounds)
		columns = append(columns, column{p.PeriodType, float64(p.Period)})
	}
	if slices.ContainsFunc(w.sums.Values, isFractional) {
		columns = append(columns, column{&profile.ValueType{Type: millionthsType, Unit: "count"}, 1e6})
	}
	var locations locations
	for _, sum := range w.sums.Values {
		p.Sample = append(p.Sample, labelled(sum, locations.of(sum.Stack)))
	}
	locations.putProgramFirst()
	p.Location, p.Function, p.Mapping = locations.byInlines.Values, locations.functions.Values, locations.mappings.Values
	for _, c := range columns {
		if err := w.addColumn(p, c); err != nil {
			return err
		}
	}
	return p.Write(out)
}

func isFractional(sum stacks.Sample) bool { return sum.Count != math.Trunc(sum.Count) }

// addColumn carries what rounding leaves over into the next sample, so that the total is kept.
func (w *writer) addColumn(p *profile.Profile, c column) error {
	p.SampleType = append(p.SampleType, c.kind)
	carry := 0.0
	for i, sum := range w.sums.Values {
		exact := sum.Count*c.scale + carry
		if exact >= math.MaxInt64 {
			return errors.New("a count is too large for pprof's 64-bit values; use another format")
		}
		value := math.Floor(exact + 0.5)
		carry = exact - value
		p.Sample[i].Value = append(p.Sample[i].Value, int64(value))
	}
	return nil
}

func labelled(sum stacks.Sample, locations []*profile.Location) *profile.Sample {
	s := &profile.Sample{Location: locations, Label: map[string][]string{}, NumLabel: map[string][]int64{}}
	text := func(key, value string) {
		if value != "" {
			s.Label[valid(key)] = []string{valid(value)}
		}
	}
	number := func(key string, value int) {
		if value != 0 {
			s.NumLabel[key] = []int64{int64(value)}
		}
	}
	text(threadLabel, sum.Thread.Name)
	text(processLabel, sum.Thread.Process)
	text(stateLabel, sum.State().String())
	text(activityLabel, sum.Activity.String())
	number(tidLabel, sum.Thread.TID)
	number(pidLabel, sum.Thread.PID)
	for name, value := range sum.Vars {
		if reserved(name) {
			name = capturePrefix + name
		}
		text(name, value)
	}
	return s
}

func reserved(label string) bool {
	return slices.Contains([]string{threadLabel, processLabel, stateLabel, activityLabel, tidLabel, pidLabel}, label)
}
