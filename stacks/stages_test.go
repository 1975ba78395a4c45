package stacks_test

import (
	"reflect"
	"regexp"
	"testing"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

var re = regexp.MustCompile

type stage interface{ Apply(*stacks.Round) }

func TestStages(t *testing.T) {
	for _, c := range []struct {
		stage stage
		want  string
	}{
		{&stacks.Filter{Focus: re("^b$")}, "m;a;b;a;c | m;b"},
		{&stacks.Filter{Ignore: re("c")}, "m;b | x"},
		{&stacks.Filter{From: re("a")}, "a;b;a;c"},
		{&stacks.Filter{Upto: re("a")}, "m;a | m;b | x"},
		{&stacks.Filter{Hide: re("a|x")}, "m;b;c | m;b | "},
		{&stacks.Filter{Depth: 2}, "m;a | m;b | x"},
		{&stacks.Filter{Focus: re("c"), From: re("b"), Hide: re("a|c"), Depth: 2}, "b"},
		{stacks.Selection{TIDs: []int{1, 3}, Name: re("[23]")}, "x"},
		{stacks.Selection{State: stacks.Running}, "m;b"},
		{&stacks.Arranger{}, "m;a;b;a;c | m;b | x"},
		{&stacks.Arranger{Threads: true, Reverse: true}, "t1 (1);c;a;b;a;m | t2 (2);b;m | t3 (3);x"},
		{&stacks.Arranger{Processes: true, Vars: []string{"q"}}, "app (1);[no q];m;a;b;a;c | app (1);GET /;m;b | app (1);[empty q];x"},
	} {
		round := stacktest.Lines("m;a;b;a;c", "m;b", "x")
		round.Samples[1].Activity = stacks.RunningActivity
		round.Samples[1].Vars, round.Samples[2].Vars = map[string]string{"q": "GET /"}, map[string]string{"q": ""}
		if c.stage.Apply(&round); stacktest.Text(round) != c.want {
			t.Errorf("got %q, want %q", stacktest.Text(round), c.want)
		}
	}
}

func TestAStackWithEveryFrameHiddenStillCounts(t *testing.T) {
	round := stacktest.Lines("x")
	(&stacks.Filter{Hide: re("x")}).Apply(&round)
	new(stacks.Arranger).Apply(&round)
	if got := stacktest.Text(round); got != "[no frames]" {
		t.Errorf("got %q", got)
	}
}

func TestFilterSeesThroughLinesAndKnowsWhatMatched(t *testing.T) {
	frame := &stacks.Frame{Name: "parse(int)", Label: "parse(int) (json.c:120)"}
	round := stacktest.Lines("idle")
	round.Samples = append(round.Samples, stacks.Sample{Stack: new(stacks.Table).Stack(frame)})
	filter := stacks.Filter{Focus: re("^parse$"), Hide: re("idle"), Upto: re("typo")}
	filter.Apply(&round)
	if len(round.Samples) != 1 || !filter.Matched(filter.Focus) || !filter.Matched(filter.Hide) || filter.Matched(filter.Upto) {
		t.Errorf("kept %q", stacktest.Text(round))
	}
}

func TestRepeatedStacksAllocateNothing(t *testing.T) {
	original := stacktest.Lines("m;a;b", "m;c")
	chain := []stage{new(stacks.Labeler), &stacks.Filter{Hide: re("a")}, &stacks.Arranger{Threads: true}}
	var (
		profile stacks.Profile
		round   stacks.Round
	)
	if n := testing.AllocsPerRun(100, func() {
		round.Samples = append(round.Samples[:0], original.Samples...)
		for _, stage := range chain {
			stage.Apply(&round)
		}
		profile.Add(round)
	}); n > 0 {
		t.Errorf("%v allocations a round", n)
	}
}

func TestProfileMergesByLabel(t *testing.T) {
	var profile stacks.Profile
	profile.Add(stacktest.Lines("m;b 2", "m;a 2", "m 0.5"))
	profile.Add(stacktest.Lines("m 3"))
	want := []stacks.Row{{Labels: []string{"m"}, Count: 3.5}, {Labels: []string{"m", "a"}, Count: 2}, {Labels: []string{"m", "b"}, Count: 2}}
	if got := profile.Rows(); !reflect.DeepEqual(got, want) || profile.Total() != 7.5 {
		t.Errorf("got %v, total %v", got, profile.Total())
	}
}

func TestFormatCount(t *testing.T) {
	tenth := 0.1
	for count, want := range map[float64]string{tenth + 0.2: "0.3", 1e15 + 1: "1000000000000001", 1e-7: "0.0000001"} {
		if got := stacks.FormatCount(count); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestMergerMakesEqualStacksOne(t *testing.T) {
	var merger stacks.Merger
	a, b := stacktest.Lines("m;a"), stacktest.Lines("m;a")
	merger.Merge(a)
	merger.NextFile()
	merger.Merge(b)
	if x, y := a.Samples[0], b.Samples[0]; x.Stack != y.Stack || x.Thread != y.Thread || stacktest.Text(b) != "m;a" {
		t.Errorf("%+v and %+v", x, y)
	}
}

func TestMergeInfo(t *testing.T) {
	start, x, y := time.Unix(100, 0), stacks.Capture{Name: "x"}, stacks.Capture{Name: "y"}
	a := stacks.Info{Host: "a", Start: start.Add(time.Hour), Duration: 1, Rounds: 1, Rate: 99, Captures: []stacks.Capture{x, y},
		Pause: stacks.Pause{Stops: 1, Max: 9}}
	b := stacks.Info{Host: "b", Start: start, Duration: 2, Rounds: 2, Rate: 99, Captures: []stacks.Capture{y},
		Pause: stacks.Pause{Stops: 2, Max: 3}}
	want := stacks.Info{Host: "a, b", Start: start, Duration: 3, Rounds: 3, Rate: 99, Captures: []stacks.Capture{y},
		Pause: stacks.Pause{Stops: 3, Max: 9}}
	if got := stacks.MergeInfo(a, b); !reflect.DeepEqual(got, want) || a.Captures[0] != x {
		t.Errorf("got %+v", got)
	}
	if got := stacks.MergeInfo(a, stacks.Info{}, b); !got.Start.IsZero() {
		t.Errorf("a file without times left the start at %v", got.Start)
	}
}
