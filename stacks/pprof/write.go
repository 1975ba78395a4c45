// Package pprof writes and reads the profile.proto files of pprof, Pyroscope and Parca.
package pprof

import (
	"errors"
	"fmt"
	"io"
	"math"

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

var stateNames = map[stacks.State]string{stacks.Running: "running", stacks.Waiting: "waiting"}

type writer struct {
	sums  []stacks.Sample
	index map[sampleKey]int
}

type sampleKey struct {
	stack    *stacks.Stack
	thread   stacks.Thread
	activity stacks.Activity
	vars     string
}

// NewWriter returns a writer of gzipped pprof files.
func NewWriter() stacks.Writer { return &writer{index: map[sampleKey]int{}} }

func (w *writer) Add(round stacks.Round) {
	for _, sample := range round.Samples {
		key := sampleKey{stack: sample.Stack, thread: *sample.Thread, activity: sample.Activity}
		if len(sample.Vars) > 0 {
			key.vars = fmt.Sprintf("%q", sample.Vars) // fmt sorts the keys
		}
		if at, ok := w.index[key]; ok {
			w.sums[at].Count += sample.Count
		} else {
			w.index[key] = len(w.sums)
			w.sums = append(w.sums, sample)
		}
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
	if w.fractional() {
		columns = append(columns, column{&profile.ValueType{Type: millionthsType, Unit: "count"}, 1e6})
	}
	locations := newLocations(p)
	for _, sum := range w.sums {
		p.Sample = append(p.Sample, labelled(sum, locations.of(sum.Stack)))
	}
	locations.putProgramFirst()
	for _, c := range columns {
		if err := w.addColumn(p, c); err != nil {
			return err
		}
	}
	return p.Write(out)
}

func (w *writer) fractional() bool {
	for _, sum := range w.sums {
		if sum.Count != math.Trunc(sum.Count) {
			return true
		}
	}
	return false
}

// addColumn carries what rounding leaves over into the next sample, so that the total is kept.
func (w *writer) addColumn(p *profile.Profile, c column) error {
	p.SampleType = append(p.SampleType, c.kind)
	carry := 0.0
	for i, sum := range w.sums {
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
	text(stateLabel, stateNames[sum.State()])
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
	switch label {
	case threadLabel, processLabel, stateLabel, activityLabel, tidLabel, pidLabel:
		return true
	}
	return false
}
