package pipeline

import (
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"pmprof/stacks"
)

func TestSummingKeepsEveryCount(t *testing.T) {
	type key struct {
		thread *stacks.Thread
		stack  *stacks.Stack
	}
	var table stacks.Table
	some := []*stacks.Stack{table.Stack(table.Frame(stacks.Frame{Name: "a"})), table.Stack(table.Frame(stacks.Frame{Name: "b"}))}
	threads := []*stacks.Thread{{TID: 1}, {TID: 2}, {TID: 3}}
	random := rand.New(rand.NewPCG(1, 2))
	want, got := map[key]float64{}, map[key]float64{}
	passed := 0
	count := func(into map[key]float64, round stacks.Round) {
		for _, s := range round.Samples {
			into[key{s.Thread, s.Stack}] += s.Count
		}
	}
	var s summer
	for range 1000 {
		round := stacks.Round{Samples: []stacks.Sample{{Thread: threads[0], Stack: some[0], Count: 1}}}
		for _, thread := range threads[1+random.IntN(3):] {
			round.Samples = append(round.Samples, stacks.Sample{Thread: thread, Stack: some[random.IntN(2)], Count: 1})
		}
		count(want, round)
		ended := s.add(round)
		count(got, ended)
		for _, sample := range ended.Samples {
			if sample.Thread == threads[0] {
				passed++
			}
		}
	}
	if count(got, s.rest()); !maps.Equal(got, want) || passed != 0 {
		t.Errorf("got %v, want %v; the thread that never moves was passed on %d times before the end", got, want, passed)
	}
}

func TestWhatAPipelineSaysThatItCanDoWithout(t *testing.T) {
	for name, c := range map[string]struct {
		options                  Options
		onlyReads, ignoresKernel bool
	}{
		"folded":        {Options{}, true, true},
		"a recording":   {Options{Save: filepath.Join(t.TempDir(), "r.pmprof")}, true, false},
		"kernel frames": {Options{StageOptions: StageOptions{KernelFrames: true}}, true, false},
		"a filter":      {Options{StageOptions: StageOptions{Focus: "a"}}, false, false},
		"jsonl":         {Options{Format: "jsonl"}, false, false},
	} {
		c.options.Output = filepath.Join(t.TempDir(), "out")
		p, err := c.options.Open()
		if err != nil {
			t.Fatal(err)
		}
		if p.OnlyReads() != c.onlyReads || p.IgnoresKernelFrames() != c.ignoresKernel {
			t.Errorf("%s: OnlyReads is %v, and IgnoresKernelFrames is %v", name, p.OnlyReads(), p.IgnoresKernelFrames())
		}
		var table stacks.Table
		thread := &stacks.Thread{TID: 1}
		for _, function := range []string{"a", "a", "b"} {
			stack := table.Stack(table.Frame(stacks.Frame{Name: function}))
			given := []stacks.Sample{{Thread: thread, Stack: stack, Kernel: stack, Count: 1}}
			samples := slices.Clone(given)
			if err := p.Add(stacks.Round{Samples: samples}); err != nil || c.onlyReads && !samples[0].Equal(&given[0]) {
				t.Errorf("%s: Add has made %+v of %+v, with the error %v", name, samples, given, err)
			}
		}
		if err := p.Close(stacks.Info{}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
