package round

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"pmprof/stacks"
)

// Seat is a thread's place in the rounds. Only the goroutine that delivers them looks inside.
type Seat struct {
	sample    stacks.Sample
	shot      *Shot
	truncated bool
	listed    bool
}

// Change says how a thread differs from the round before. Without a Shot, it leaves the rounds.
type Change struct {
	Seat   *Seat
	Thread *stacks.Thread
	State  stacks.State
	Shot   *Shot
}

// maxBacklog bounds the rounds and changes that wait for names or for a slow consumer, and so the
// queue's memory, to about 200 MB.
const maxBacklog = 1 << 20

type entry struct {
	time    time.Duration
	changes []Change
}

// Queue carries rounds from the sampling goroutine, which never waits for it, to the consumer.
// It stores what changed, so sleeping threads take no room.
type Queue struct {
	meter *Meter
	// wake is rung at intervals, not for each round: waking a goroutine costs more than a round.
	wake  chan struct{}
	woken time.Time

	mu      sync.Mutex
	entries []entry
	backlog int
	closed  bool

	seats []*Seat
	round stacks.Round
	// frames counts the frames of all shots, and unnamed those without a name, by module.
	frames  int
	unnamed map[string]int
}

// NewQueue returns a queue that counts what it delivers in the meter.
func NewQueue(meter *Meter) *Queue {
	return &Queue{meter: meter, wake: make(chan struct{}, 1), unnamed: map[string]int{}}
}

// Full says that no round should be taken now.
func (q *Queue) Full() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.backlog > maxBacklog
}

// Push adds a round, and takes over the slice.
func (q *Queue) Push(at time.Duration, changes []Change) {
	q.mu.Lock()
	q.entries = append(q.entries, entry{at, changes})
	q.backlog += 1 + len(changes)
	q.mu.Unlock()
}

// Flush has the rounds so far delivered soon, if the next is not due before long.
func (q *Queue) Flush(next time.Time) {
	const interval = 250 * time.Millisecond
	if next.Sub(q.woken) > interval {
		q.woken = time.Now()
		q.ring()
	}
}

// Close says that no more rounds come. Every shot must have been finished.
func (q *Queue) Close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.ring()
}

func (q *Queue) ring() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// Deliver hands on the rounds in order, until the queue is closed and empty or each fails.
func (q *Queue) Deliver(each func(stacks.Round) error) error {
	for closed := false; !closed; {
		<-q.wake
		q.mu.Lock()
		entries := q.entries
		q.entries, closed = nil, q.closed
		q.mu.Unlock()
		for i, e := range entries {
			if err := each(q.build(e)); err != nil {
				return err
			}
			entries[i] = entry{}
			q.mu.Lock()
			q.backlog -= 1 + len(e.changes)
			q.mu.Unlock()
		}
	}
	return nil
}

func (q *Queue) build(e entry) stacks.Round {
	for _, change := range e.changes {
		if q.apply(change); !change.Seat.listed {
			change.Seat.listed, q.seats = true, append(q.seats, change.Seat)
		}
	}
	q.round.Time, q.round.Samples = e.time, q.round.Samples[:0]
	truncated := 0
	q.seats = slices.DeleteFunc(q.seats, func(seat *Seat) bool {
		if seat.listed = seat.sample.Stack != nil; seat.listed {
			q.round.Samples = append(q.round.Samples, seat.sample)
			if seat.truncated {
				truncated++
			}
		}
		return !seat.listed
	})
	q.meter.delivered(len(q.round.Samples), truncated)
	return q.round
}

func (q *Queue) apply(change Change) {
	s := change.Seat
	s.sample.Thread, s.sample.State, s.sample.Count = change.Thread, change.State, 1
	if change.Shot == s.shot {
		return
	}
	s.shot, s.sample.Stack = change.Shot, nil
	if s.shot == nil {
		return
	}
	if <-s.shot.done; s.shot.Empty() {
		return
	}
	s.sample.Stack, s.sample.Vars = s.shot.trace.Stack(), s.shot.vars
	for stack := s.sample.Stack; stack != nil; stack = stack.Parent() {
		s.truncated = stack.Leaf().Name == stacks.Truncated
		if q.frames++; stack.Leaf().Name == "" {
			q.unnamed[stack.Leaf().Module]++
		}
	}
}

// Unnamed returns the share of the frames read that had no name, and their modules, those with the
// most first. Call it after Deliver.
func (q *Queue) Unnamed() (share float64, modules []string) {
	for module, count := range q.unnamed {
		share, modules = share+float64(count)/float64(q.frames), append(modules, module)
	}
	slices.SortFunc(modules, func(a, b string) int { return cmp.Or(q.unnamed[b]-q.unnamed[a], cmp.Compare(a, b)) })
	return share, modules
}
