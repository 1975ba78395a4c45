package top

import (
	"maps"
	"slices"
	"sync"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/report"
	"pmprof/stacks/waiting"
)

// rateWindow is how far back the rate on the screen looks.
const rateWindow = 3 * time.Second

type threadID struct{ pid, tid int }

// sumKey is what samples are summed by.
type sumKey struct {
	thread  threadID
	stack   *stacks.Stack
	running bool
	// wait is the zero value for a thread that is on a CPU, or whose wait is not known.
	wait waitKey
	// column is where the samples count in the activity table, if they are active.
	column report.Column
	active bool
}

// waitKey is a row of the table of waits.
type waitKey struct {
	// label is as --waits shows it.
	label string
	idle  bool
}

// counts is all that the screen shows of the samples.
type counts struct {
	sums map[sumKey]float64
	// latest holds each thread's last sample.
	latest map[threadID]stacks.Sample
	// owned holds the last wait with an owner for each row of the table of waits.
	owned  map[waitKey]*stacks.Wait
	rounds int
	// recent holds the times of the last rounds.
	recent []time.Duration
}

// tally gathers counts on the sampler's goroutine, for the screen to copy on its own.
type tally struct {
	mu sync.Mutex
	counts
	classifier waiting.Classifier
}

func (t *tally) add(round stacks.Round) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sums == nil {
		t.sums, t.latest = map[sumKey]float64{}, map[threadID]stacks.Sample{}
		t.owned = map[waitKey]*stacks.Wait{}
	}
	for _, sample := range round.Samples {
		id := threadID{sample.Thread.PID, sample.Thread.TID}
		class := t.classifier.Class(&sample)
		column, active := report.ColumnOf(&sample, class)
		wait := waitKey{waiting.Label(&sample), class == waiting.Idle}
		if wait.idle && sample.Wait != nil { // Idle connections would each take a row.
			wait.label = "[" + string(sample.Wait.Kind) + "]"
		}
		t.sums[sumKey{id, sample.Stack, sample.State() == stacks.Running, wait, column, active}] += sample.Count
		t.latest[id] = sample
		if sample.Wait != nil && waiting.OwnerOrWaker(sample.Wait) != "" && !wait.idle {
			t.owned[wait] = sample.Wait
		}
	}
	t.rounds++
	t.recent = append(t.recent, round.Time)
	for len(t.recent) > 2 && round.Time-t.recent[0] > rateWindow {
		t.recent = t.recent[1:]
	}
}

func (t *tally) snapshot() counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return counts{maps.Clone(t.sums), maps.Clone(t.latest), maps.Clone(t.owned), t.rounds, slices.Clone(t.recent)}
}

func (t *tally) reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts = counts{recent: t.recent}
}

// restartRate keeps a time without sampling out of the rate.
func (t *tally) restartRate() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recent = nil
}

// rate returns the rounds per second of late, or 0 if there have been too few to tell.
func (c counts) rate() float64 {
	if n := len(c.recent); n > 1 && c.recent[n-1] > c.recent[0] {
		return float64(n-1) / (c.recent[n-1] - c.recent[0]).Seconds()
	}
	return 0
}

// meanRunning returns how many threads were running in an average round.
func (c counts) meanRunning() float64 {
	running := 0.0
	for key, count := range c.sums {
		if key.running {
			running += count
		}
	}
	return running / float64(max(c.rounds, 1))
}
