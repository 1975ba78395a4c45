package top

import (
	"maps"
	"slices"
	"sync"
	"time"

	"pmprof/stacks"
)

// rateWindow is how far back the rate on the screen looks.
const rateWindow = 3 * time.Second

type threadID struct{ pid, tid int }

// activity is what samples are summed by.
type activity struct {
	thread  threadID
	stack   *stacks.Stack
	running bool
}

// counts is all that the screen shows of the samples.
type counts struct {
	sums map[activity]float64
	// latest holds each thread's last sample.
	latest map[threadID]stacks.Sample
	rounds int
	// recent holds the times of the last rounds.
	recent []time.Duration
}

// tally gathers counts on the sampler's goroutine, for the screen to copy on its own.
type tally struct {
	mu sync.Mutex
	counts
}

func (t *tally) add(round stacks.Round) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sums == nil {
		t.sums, t.latest = map[activity]float64{}, map[threadID]stacks.Sample{}
	}
	for _, sample := range round.Samples {
		id := threadID{sample.Thread.PID, sample.Thread.TID}
		t.sums[activity{id, sample.Stack, sample.State == stacks.Running}] += sample.Count
		t.latest[id] = sample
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
	return counts{maps.Clone(t.sums), maps.Clone(t.latest), t.rounds, slices.Clone(t.recent)}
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
	for a, count := range c.sums {
		if a.running {
			running += count
		}
	}
	return running / float64(max(c.rounds, 1))
}
