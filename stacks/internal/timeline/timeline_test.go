package timeline

import (
	"slices"
	"testing"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

func TestRepeatsTakeNoMemory(t *testing.T) {
	var m stacktest.Maker
	var timed, untimed Timeline
	for n := range 1000 {
		timed.Add(stacktest.Round(n, m.Sample(1, stacks.Waiting, "main;poll")))
		untimed.Add(stacktest.Round(0, m.Sample(1, stacks.Unknown, []string{"a", "b", "c"}[n%3])))
	}
	if runs := timed.Tracks[0].Runs; len(runs) != 1 || runs[0].Total() != 1000 {
		t.Errorf("an idle thread has the runs %v", runs)
	}
	if runs := untimed.Tracks[0].Runs; len(runs) > 4 || len(untimed.Ticks) != 1 {
		t.Errorf("3 stacks without times take %d runs and %d ticks", len(runs), len(untimed.Ticks))
	}
}

func TestRunEndsWhereItsWaitChanges(t *testing.T) {
	var m stacktest.Maker
	var line Timeline
	for n := range 100 {
		sample := m.Sample(1, stacks.Waiting, "main;lock")
		sample.Wait = &stacks.Wait{Kind: stacks.WaitLock, Owner: 1 + n/60}
		line.Add(stacktest.Round(n, sample))
	}
	if runs := line.Tracks[0].Runs; len(runs) != 2 || runs[1].Ticks != 40 || runs[1].Wait.Owner != 2 {
		t.Errorf("a lock with two owners in turn has the runs %v", runs)
	}
}

func TestRenamedThreadKeepsItsTrack(t *testing.T) {
	var m stacktest.Maker
	var line Timeline
	renamed := m.Sample(1, stacks.Running, "main")
	renamed.Thread = &stacks.Thread{PID: 1, TID: 1, Name: "io"}
	line.Add(stacktest.Round(0, m.Sample(1, stacks.Running, "main")))
	line.Add(stacktest.Round(1, renamed))
	if len(line.Tracks) != 1 || Title(line.Tracks[0].Thread) != "io (1)" {
		t.Errorf("%d tracks, the first of %s", len(line.Tracks), Title(line.Tracks[0].Thread))
	}
}

func TestTicksDoNotSpanHoles(t *testing.T) {
	const ms = time.Millisecond
	line := Timeline{Ticks: []time.Duration{0, 10 * ms, 20 * ms, 45 * ms, 9000 * ms, 5 * ms}}
	want := []time.Duration{10 * ms, 20 * ms, 45 * ms, 55 * ms, 9010 * ms, 15 * ms}
	if got := line.Ends(stacks.Info{}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTicksDoNotSpanTheTimeBetweenFiles(t *testing.T) {
	var line Timeline
	// The second file carries on from the first. The third is slower, and comes after a gap.
	for source, file := range [][]int{{0, 1, 2}, {4, 5, 6}, {10, 20, 30}} {
		for _, n := range file {
			round := stacktest.Round(n)
			round.Source = source
			line.Add(round)
		}
	}
	var got []int64
	for _, end := range line.Ends(stacks.Info{}) {
		got = append(got, end.Milliseconds())
	}
	if want := []int64{10, 20, 40, 50, 60, 70, 200, 300, 400}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
