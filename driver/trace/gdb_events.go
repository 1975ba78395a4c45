package trace

import (
	"slices"
	"sync"
	"time"

	"pmprof/driver/mi"
)

// event is a record from gdb, and when it came.
type event struct {
	mi.Record
	at time.Time
}

// because says whether a stop has the reason. One stop can have several.
func (e event) because(reason string) bool {
	return slices.ContainsFunc(e.Items, func(item mi.Item) bool { return item.Key == "reason" && item.Text == reason })
}

// maxEvents is how many of gdb's events may wait before the run ends.
const maxEvents = 100_000

// events holds the events that have not been handled. Unlike a channel, it lets the session look ahead.
type events struct {
	// ready has a value whenever there may be an event to take.
	ready chan struct{}

	mu      sync.Mutex
	waiting []event
}

// put returns the number of events that wait.
func (q *events) put(e event) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, e)
	q.announce()
	return len(q.waiting)
}

// take returns the oldest event, if there is one.
func (q *events) take() (e event, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		return e, false
	}
	e = q.waiting[0]
	q.waiting = q.waiting[1:]
	q.announce()
	return e, true
}

func (q *events) announce() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

func (q *events) has(such func(event) bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.waiting, such)
}
