package rounds

import (
	"iter"
	"sync"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/stacks"
)

// maxBacklog bounds the bytes of the rounds that wait for names or for a slow consumer.
const maxBacklog = 200 << 20

// Taken is a round as the sampling goroutine leaves it.
type Taken struct {
	// Time counts from the start of the run.
	Time    time.Duration
	Changes []Change
	Wakeups []stacks.Wakeup
	// Unused are the modules that no later round needs.
	Unused []*module.Module

	size int
}

// Queue carries rounds from the sampling goroutine, which never waits for it, to the consumer.
type Queue struct {
	wake chan struct{}

	mu      sync.Mutex
	waiting []Taken
	backlog int
	closed  bool
}

// NewQueue returns an empty queue.
func NewQueue() *Queue { return &Queue{wake: make(chan struct{}, 1)} }

// Full says that no round should be taken now.
func (q *Queue) Full() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.backlog > maxBacklog
}

// Push adds a round, and takes over its slices.
func (q *Queue) Push(round Taken) {
	const overhead = 128
	round.size = overhead
	for i := range round.Changes {
		round.size += round.Changes[i].size()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, round)
	q.backlog += round.size
}

// Flush has the rounds so far delivered.
func (q *Queue) Flush() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// Close says that no more rounds come. Every reading must have been finished.
func (q *Queue) Close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.Flush()
}

// All yields the rounds in order, until the queue is closed and empty.
func (q *Queue) All() iter.Seq[Taken] {
	return func(yield func(Taken) bool) {
		for closed := false; !closed; {
			<-q.wake
			q.mu.Lock()
			batch := q.waiting
			q.waiting = nil
			closed = q.closed
			q.mu.Unlock()
			for i, round := range batch {
				if !yield(round) {
					return
				}
				batch[i] = Taken{}
				q.mu.Lock()
				q.backlog -= round.size
				q.mu.Unlock()
			}
		}
	}
}
