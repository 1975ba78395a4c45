package trace

import (
	"slices"
	"sync"
)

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
	item, q.items[0] = q.items[0], item
	if q.items = q.items[1:]; len(q.items) > 0 {
		q.announce()
	}
	return item, true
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
