// Package stacktest builds labelled rounds for tests from short strings.
package stacktest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
)

// Timed is the info of a run of 100 rounds a second.
var Timed = stacks.Info{Engine: "snapshot", Start: time.Unix(1_700_000_000, 0), Duration: time.Second, Rate: 100, Rounds: 100}

// Maker makes samples whose equal stacks are the same pointers.
type Maker struct{ stacks.Table }

// Parse returns a stack written as "main;serve;parse".
func (m *Maker) Parse(folded string) *stacks.Stack {
	var s *stacks.Stack
	for label := range strings.SplitSeq(folded, ";") {
		s = m.Push(s, m.Frame(stacks.Frame{Label: label, Name: label}))
	}
	return s
}

// Sample returns a sample of the thread "worker-TID" of the process "app".
func (m *Maker) Sample(tid int, state stacks.State, folded string) stacks.Sample {
	thread := &stacks.Thread{PID: 1, TID: tid, Name: fmt.Sprint("worker-", tid), Process: "app"}
	return stacks.Sample{Thread: thread, Stack: m.Parse(folded), Activity: state.Activity(), Count: 1}
}

// Round returns the nth round of a Timed run.
func Round(n int, samples ...stacks.Sample) stacks.Round {
	return stacks.Round{Time: time.Duration(n) * 10 * time.Millisecond, Samples: samples}
}

// Random returns rounds with repeats, recursion, fractions, threads that come and go or are
// sampled twice, holes in time, and time that goes back; and the count of each folded stack.
func Random(seed uint64) ([]stacks.Round, map[string]float64) {
	var m Maker
	random := rand.New(rand.NewPCG(seed, 0))
	shapes := []string{"a", "a", "a;b", "a;b;a", "a;b;c", "a;c", "d;c"}
	counts := map[string]float64{}
	var rounds []stacks.Round
	for n := 0; len(rounds) < 60; n = max(0, n+[]int{1, 1, 1, 1, 1, 1, 0, 500, -7}[random.IntN(9)]) {
		round := Round(n)
		for range random.IntN(5) {
			shape := shapes[random.IntN(1+int(seed)%len(shapes))]
			sample := m.Sample(1+random.IntN(3), stacks.State(1+random.IntN(2)), shape)
			sample.Count = []float64{1, 1, 1, 0.25, 3}[random.IntN(5)]
			counts[shape] += sample.Count
			round.Samples = append(round.Samples, sample)
		}
		rounds = append(rounds, round)
	}
	return rounds, counts
}

// Write returns what the writer makes of the rounds.
func Write(t testing.TB, w stacks.Writer, info stacks.Info, rounds ...stacks.Round) []byte {
	t.Helper()
	for _, round := range rounds {
		w.Add(round)
	}
	var out bytes.Buffer
	if err := w.Write(&out, info); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}
