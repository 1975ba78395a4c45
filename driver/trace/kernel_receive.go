package trace

// This file empties the kernel's ring buffer on a goroutine of its own, since the session may wait for gdb.

import (
	"iter"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"pmprof/driver/trace/internal/follow"
	"pmprof/driver/trace/internal/uprobe"
)

// maxBacklog bounds the bytes of the hits that wait for the session.
const maxBacklog = 512 << 20

// happening is a batch of hits, and perhaps an event that came after them.
type happening struct {
	hits  []uprobe.Hit
	event *follow.Event
	at    time.Time
	size  int64
}

// receive yields all that happens, in order, up to the last hit before the run was stopped.
func (s *kernelSession) receive() iter.Seq[happening] {
	const maxBatches = 1 << 17 // That is many minutes' worth, and more events than the follower lets wait.
	batches := make(chan happening, maxBatches)
	var backlog atomic.Int64
	events := make(chan follow.Event, 1)
	go s.readEvents(events)
	go func() {
		defer close(batches)
		signalled := signalledThreads{}
		for stopped := false; !stopped; {
			if stopped = s.shared.ctx.Err() != nil; stopped {
				s.shared.uprobes.Disable()
			}
			batch := s.readBatch(events)
			signalled.update(batch)
			if backlog.Add(batch.size) > maxBacklog || len(batches) > maxBatches/2 || s.shared.uprobes.Overflowed() {
				s.shared.fellBehind("hits came faster than pmprof could read their stacks")
			}
			if len(batch.hits) > 0 || batch.event != nil {
				batches <- batch
			}
			if !stopped && len(events) == 0 {
				s.shared.uprobes.Wait()
			}
		}
	}()
	return func(yield func(happening) bool) {
		for batch := range batches {
			backlog.Add(-batch.size)
			if !yield(batch) {
				return
			}
		}
	}
}

func (s *kernelSession) readEvents(events chan<- follow.Event) {
	for failed := false; !failed; {
		e := s.follower.Next()
		if e.Kind == follow.Overdue { // The session may be stuck, so this does not go through it.
			s.shared.note("the run ended early, because thread %d had waited %v for pmprof; nothing later was counted; raise --max-hold if it may wait longer",
				e.ID, s.shared.target.maxHold())
			s.shared.stop("a thread waited longer than --max-hold allows")
			return
		}
		failed = e.Kind == follow.Failed || e.Kind == follow.Died
		select {
		case events <- e:
			s.shared.uprobes.Wake()
		case <-s.shared.ctx.Done():
			return
		}
	}
}

// readBatch takes an event first, if there is one. All hits that came before it are then in the ring.
func (s *kernelSession) readBatch(events <-chan follow.Event) (batch happening) {
	select {
	case e := <-events:
		batch.event = &e
		batch.at = time.Now()
		if e.Kind == follow.Died { // It had no chance to turn the probes off.
			const inFlight = 20 * time.Millisecond
			s.shared.uprobes.Disable()
			time.Sleep(inFlight)
		}
	default:
	}
	batch.hits = s.shared.uprobes.Read()
	for i := range batch.hits {
		h := &batch.hits[i]
		batch.size += int64(h.Size())
		if h.Outcome <= uprobe.ConditionFailed {
			s.charge(h.TID, h.Time, s.shared.uprobes.Cost)
		}
	}
	return batch
}

// signalledThreads holds the pid of each thread that was sent a hold signal which the follower has not reported yet.
type signalledThreads map[int]int

// update takes note of a batch. If the follower has died, a hold signal that is a SIGSTOP would stop its process
// for good, so it is cancelled.
func (threads signalledThreads) update(batch happening) {
	for i := range batch.hits {
		if h := &batch.hits[i]; h.Held {
			threads[h.TID] = h.PID
		}
	}
	if batch.event == nil {
		return
	}
	switch batch.event.Kind {
	case follow.Held, follow.Exited, follow.ThreadExited:
		delete(threads, batch.event.ID)
	case follow.Died:
		for _, pid := range threads {
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
	default:
	}
}

// charge adds to what a thread has lost, and ends the run if that is more than it may.
func (s *kernelSession) charge(tid int, at time.Time, lost time.Duration) {
	if s.shared.ctx.Err() == nil && !s.budget.allows(tid, at, lost) {
		s.shared.note("the run ended early, because the probes cost thread %d (%s) more than %g%% of its time; trace a colder place, or raise --max-pause",
			tid, nameOf(tid), s.budget.share*100)
		s.shared.stop("the probes cost more than --max-pause allows")
	}
}

// pauseBudget keeps count of the time that each thread loses, a second at a time. Any goroutine may use it.
type pauseBudget struct {
	// share is how much of its time a thread may lose. There is no limit if it is 0 or 1.
	share float64

	mu    sync.Mutex
	since time.Time
	lost  map[int]time.Duration
}

func (b *pauseBudget) allows(tid int, at time.Time, lost time.Duration) bool {
	const window = time.Second
	if b.share == 0 || b.share >= 1 {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if at.Sub(b.since) >= window {
		b.since = at
		b.lost = map[int]time.Duration{}
	}
	b.lost[tid] += lost
	return b.lost[tid].Seconds() <= b.share*window.Seconds()
}
