package traceevent

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

func eventsOf(t *testing.T, info stacks.Info, rounds ...stacks.Round) []event {
	t.Helper()
	var file struct{ TraceEvents []event }
	if err := json.Unmarshal(stacktest.Write(t, NewWriter(), info, rounds...), &file); err != nil {
		t.Fatal(err)
	}
	return file.TraceEvents
}

func expect(t *testing.T, events []event, want ...string) {
	t.Helper()
	var got []string
	for _, e := range events {
		text := fmt.Sprintf("%s %s %d", e.Phase, e.Name, e.Start)
		if e.Duration != nil {
			text += fmt.Sprint("+", *e.Duration)
		}
		got = append(got, strings.TrimSpace(text+" "+e.Args.Name+e.Args.Value))
	}
	want = append([]string{"M process_name 0 app", "M thread_name 0 worker-7"}, want...)
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestSlicesLastWhileTheFunctionIsOnTheStack(t *testing.T) {
	var m stacktest.Maker
	at := func(n int, stack string) stacks.Round { return stacktest.Round(n, m.Sample(7, stacks.Running, stack)) }
	events := eventsOf(t, stacktest.Timed, at(0, "main;a"), at(1, "main;a"), at(2, "main;b"), stacktest.Round(3), at(4, "main"), at(900, "main"))
	expect(t, events, "X main 0+29999", "X a 0+19999", "X b 20000+9999", "X main 40000+9999", "X main 9000000+9999")
}

func TestTracedCallsHaveTheirDurationsAndHitsNone(t *testing.T) {
	var m stacktest.Maker
	inner, outer := m.Sample(7, stacks.Running, "main;f;g"), m.Sample(7, stacks.Running, "main;f")
	inner.Call = &stacks.Call{Depth: 1, Returned: true, Duration: 3 * time.Millisecond, Value: "42"}
	outer.Call = &stacks.Call{Duration: 25 * time.Millisecond}
	info := stacks.Info{Engine: "trace", Start: stacktest.Timed.Start}
	expect(t, eventsOf(t, info, stacktest.Round(2, inner), stacktest.Round(1, outer)), "X f 10000+25000", "X g 20000+3000 42")

	hit := m.Sample(7, stacks.Running, "main;f")
	expect(t, eventsOf(t, info, stacktest.Round(1, hit), stacktest.Round(2, hit)), "i f 10000", "i f 20000")
}

// The stacks are rebuilt as a viewer does it, from nothing but the times.
func TestSlicesNestAndKeepEveryCount(t *testing.T) {
	for seed := range uint64(50) {
		rounds, want := stacktest.Random(seed)
		got := map[string]float64{}
		open := map[int][]event{}
		for _, e := range eventsOf(t, stacktest.Timed, rounds...) {
			if e.Phase == metadata {
				continue
			}
			callers := slices.DeleteFunc(open[e.TID], func(c event) bool { return c.Start+*c.Duration < e.Start })
			var names []string
			for _, c := range callers {
				if e.Start < c.Start || e.Start+*e.Duration > c.Start+*c.Duration {
					t.Fatalf("seed %d: %+v overlaps %+v", seed, e, c)
				}
				names = append(names, c.Name)
			}
			open[e.TID] = append(callers, e)
			if e.Args.Samples > 0 {
				got[strings.Join(append(names, e.Name), ";")] += e.Args.Samples
			}
		}
		if !maps.Equal(got, want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
	}
}

func TestSamplesWithoutTimesAreRefused(t *testing.T) {
	var m stacktest.Maker
	w := NewWriter()
	w.Add(stacktest.Round(0, m.Sample(7, stacks.Unknown, "main")))
	if err := w.Write(io.Discard, stacks.Info{}); err == nil || !strings.Contains(err.Error(), "no times") {
		t.Errorf("got %v", err)
	}
}
