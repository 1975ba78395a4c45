package stacktest

import (
	"strconv"
	"strings"
	"testing"

	"pmprof/stacks"
)

// Lines returns a round with a sample for each line such as "main;parse 3"; the count may be left out. Frames
// have their name as their label, and the threads are "t1" with id 1, "t2" with id 2, and so on.
func Lines(lines ...string) stacks.Round {
	var (
		m     Maker
		round stacks.Round
	)
	for i, line := range lines {
		sample := stacks.Sample{Thread: &stacks.Thread{PID: 1, TID: i + 1, Name: "t" + strconv.Itoa(i+1), Process: "app"}, Count: 1}
		if at := strings.LastIndexByte(line, ' '); at >= 0 {
			if count, err := strconv.ParseFloat(line[at+1:], 64); err == nil {
				line, sample.Count = line[:at], count
			}
		}
		sample.Stack = m.Parse(line)
		round.Samples = append(round.Samples, sample)
	}
	return round
}

// Text returns the labels of a round's stacks as "main;parse | main".
func Text(round stacks.Round) string {
	lines := make([]string, len(round.Samples))
	for i, sample := range round.Samples {
		lines[i] = strings.Join(sample.Stack.Labels(), ";")
	}
	return strings.Join(lines, " | ")
}

// Output returns what a writer makes of the rounds.
func Output(t testing.TB, w stacks.Writer, rounds ...stacks.Round) string {
	t.Helper()
	return string(Write(t, w, stacks.Info{}, rounds...))
}
