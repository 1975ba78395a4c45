package waiting

import (
	"math"
	"slices"
	"time"
	"unsafe"

	"pmprof/stacks"
)

const (
	// FullPatience is how long a Resolver holds a round back for a result that is written at the end.
	FullPatience = 10 * time.Minute
	// LivePatience is the same for a result that somebody follows as it comes.
	LivePatience = time.Second
	// maxHeldBytes bounds the rounds that are held back.
	maxHeldBytes = 64 << 20
)

// Resolver is the stage that gives waits their Waker. A waker is known only when the wait ends, so the
// Resolver holds each round back until then. If that takes longer than Patience or too much memory, it
// hands the round on with those waits marked as Unended. It goes by the times of the rounds and by no
// clock, so a recording gives the same result as the live run.
type Resolver struct {
	Patience time.Duration

	tracker wakerTracker
	holds   []behind
	// previous is the last round that was added, and interval is the time between it and the one before.
	previous stacks.Round
	interval time.Duration

	// Each round in the queue is stored as its differences from the one before it, so that a thread
	// that sleeps takes no room. oldest and newest are the first and the last round in full.
	queue          []heldRound
	oldest, newest []heldSample
	bytes          int

	waits    stacks.Cache[stacks.Wait, *stacks.Wait]
	released []stacks.Sample
}

type heldRound struct {
	time            time.Duration
	source, samples int
	changes         []change
	bytes           int
}

type heldSample struct {
	stacks.Sample
	behind
}

type change struct {
	index int
	heldSample
}

// Add takes a round as it was sampled, and hands each round that is now ready to next, in order and
// without its Wakeups. It stops at the first error of next.
func (r *Resolver) Add(round stacks.Round, next func(stacks.Round) error) error {
	if r.followsGap(round) {
		if err := r.Flush(next); err != nil {
			return err
		}
	}
	r.interval = round.Time - r.previous.Time
	r.previous = stacks.Round{Time: round.Time, Source: round.Source}
	r.holds = r.tracker.add(round, r.holds[:0])
	if len(r.queue) == 0 && len(r.tracker.waiters) == 0 {
		round.Wakeups = nil
		return next(round)
	}
	r.push(round)
	for len(r.queue) > 0 && r.oldestIsReady() {
		if err := next(r.pop()); err != nil {
			return err
		}
	}
	return nil
}

// Flush hands on all rounds that are held back. Call it after the last Add.
func (r *Resolver) Flush(next func(stacks.Round) error) error {
	r.tracker = wakerTracker{}
	for len(r.queue) > 0 {
		if err := next(r.pop()); err != nil {
			return err
		}
	}
	return nil
}

// followsGap says whether wakeups may be missing before a round. The files of one long run have no gaps.
func (r *Resolver) followsGap(round stacks.Round) bool {
	const longestInterval = 4 // Rounds come at random, from half a period to one and a half apart.
	interval := round.Time - r.previous.Time
	return round.Source != r.previous.Source && (interval <= 0 || interval > longestInterval*r.interval)
}

func (r *Resolver) oldestIsReady() bool {
	if r.previous.Time-r.queue[0].time >= r.Patience || r.bytes > maxHeldBytes {
		return true
	}
	return !slices.ContainsFunc(r.oldest, func(s heldSample) bool { return s.hold != nil && !s.hold.over })
}

func (r *Resolver) push(round stacks.Round) {
	if len(r.queue) == 0 {
		r.newest = r.newest[:0]
	}
	held := heldRound{time: round.Time, source: round.Source, samples: len(round.Samples)}
	for i := range round.Samples {
		s := &round.Samples[i]
		if i < len(r.newest) && r.newest[i].behind == r.holds[i] && r.newest[i].Equal(s) {
			continue
		}
		held.changes = append(held.changes, change{i, heldSample{*s, r.holds[i]}})
		for name, value := range s.Vars {
			held.bytes += len(name) + len(value)
		}
	}
	held.bytes += int(unsafe.Sizeof(held)) + cap(held.changes)*int(unsafe.Sizeof(change{}))
	r.bytes += held.bytes
	r.newest = held.applyTo(r.newest)
	r.queue = append(r.queue, held)
	if len(r.queue) == 1 {
		r.oldest = held.applyTo(r.oldest)
	}
}

// applyTo turns the samples of the round before into those of this one.
func (h *heldRound) applyTo(samples []heldSample) []heldSample {
	samples = slices.Grow(samples, max(0, h.samples-len(samples)))[:h.samples]
	for _, c := range h.changes {
		samples[c.index] = c.heldSample
	}
	return samples
}

// pop returns the oldest round, with all that is known of its waits by now.
func (r *Resolver) pop() stacks.Round {
	held := r.queue[0]
	r.released = r.released[:0]
	at := instant{time: held.time, next: math.MaxInt64}
	if len(r.queue) > 1 {
		at.next = r.queue[1].time
	}
	for _, s := range r.oldest {
		if s.placeHold != nil {
			at.parked.Put(s.Thread.TID, s.placeHold, len(r.oldest))
		}
	}
	for _, s := range r.oldest {
		if s.hold != nil {
			s.Wait = r.waits.Load(at.resolve(&s), func(w stacks.Wait) *stacks.Wait { return &w }, maxRemembered)
		}
		r.released = append(r.released, s.Sample)
	}
	r.bytes -= held.bytes
	r.queue[0] = heldRound{}
	r.queue = r.queue[1:]
	if len(r.queue) > 0 {
		r.oldest = r.queue[0].applyTo(r.oldest)
	}
	return stacks.Round{Time: held.time, Source: held.source, Samples: r.released}
}

// instant is a round that is being resolved.
type instant struct {
	// time is that of the round, and next that of the one after it.
	time, next time.Duration
	// parked has the placeHold of each thread that waits for a parking lock.
	parked stacks.Cache[int, *hold]
}

// resolve returns the wait of a sample, with what its hold tells.
func (at *instant) resolve(s *heldSample) stacks.Wait {
	wait, waker := *s.Wait, s.hold.waker
	wait.Unended = !s.hold.over
	if waker == nil || at.time <= s.hold.after || waker.TID == s.Thread.TID {
		return wait
	}
	if s.handover || s.placeHold != nil && at.wasOvertaken(s) {
		wait.Handover = true
		return wait
	}
	wait.Waker, wait.WakerName = waker.TID, waker.Name
	// An owner is read some time after the instant. If another thread let go first, the lock had changed hands by then.
	if wait.Owner != waker.TID && waker.PID == s.Thread.PID {
		wait.Owner, wait.OwnerName = 0, ""
	}
	return wait
}

// wasOvertaken says whether the waker of a thread at a parking lock may have got that lock only after this instant.
func (at *instant) wasOvertaken(s *heldSample) bool {
	waker, first := s.hold.waker, s.placeHold
	if at.parked[waker.TID] == first { // It was waiting too, so the chain goes on.
		return false
	}
	// Another thread was the first to let go, or the waker itself had to wait in between, too briefly for a round to show it.
	return first.waker == nil || first.waker.TID != waker.TID || at.time < first.wakerWoken && first.wakerWoken < at.next
}
