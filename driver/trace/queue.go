package trace

import (
	"slices"
	"sync"
)

// maxQueued is how many items may wait in a queue. Only tests change it.
var maxQueued = 100_000

// endIfBehind ends the run if a queue is full. To wait would hold up the process, and to drop items would
// make the counts wrong.
func (s *session) endIfBehind(queued int, what string) {
	if queued >= maxQueued {
		s.note("the run ended early, when %d %s; trace fewer places, or add a condition", maxQueued, what)
		s.end("pmprof could not keep up")
	}
}

// queue hands items to one consumer. It never blocks the producer, which holds up a process.
type queue[T any] struct {
	// ready has a value whenever there may be items to take.
	ready chan struct{}

	mu    sync.Mutex
	items []T
}

func newQueue[T any]() *queue[T] { return &queue[T]{ready: make(chan struct{}, 1)} }

func (q *queue[T]) put(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, item)
	q.announce()
}

// take returns the oldest item, if there is one.
func (q *queue[T]) take() (item T, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.items) == 0 {
		return item, false
	}
	item = q.items[0]
	clear(q.items[:1])
	q.items = q.items[1:]
	if len(q.items) > 0 {
		q.announce()
	}
	return item, true
}

func (q *queue[T]) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}

func (q *queue[T]) announce() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

func (q *queue[T]) has(such func(T) bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.items, such)
}
