// Package schedule says when to take rounds: at a rate that is exact on average, never in step with the
// process, and within the budget for pauses.
package schedule

import (
	"math/rand/v2"
	"time"

	"pmprof/driver/internal/meter"
)

const (
	// maxChange is the factor by which the period may change from one round to the next.
	maxChange = 1.5
	// headroom is the part of the budget that is planned with: a thread also loses the time that
	// it takes to wake, which cannot be seen from outside.
	headroom = 0.85
	// maxDuty is the part of one CPU that sampling may take. It may run at real-time priority.
	maxDuty = 0.6
	// settling is the least time that the pauses so far are averaged over, so that early ones do not lower the rate.
	settling = 2 * time.Second
)

// random returns a number from 0 up to 1. Tests put a seeded source in its place.
var random = rand.Float64

// Schedule says when to take rounds. The time from one tick to the next is random, from about half a period
// to one and a half, so ticks cannot fall in step with the process; yet they are drawn back to where even
// ticks would be, so the rate is exact. A tick that has passed is skipped, never made up.
//
// A random moment in each period would not do. A tick that comes right after the last finds its stop still
// under way, and counts that stack again, which favours what the process does at the end of our periods.
type Schedule struct {
	// Ticks counts the ticks that were due, and Missed those of them that were skipped.
	Ticks, Missed int
	// ByBudget and ByDuty count the periods that the pause budget, or our own work, made longer.
	ByBudget, ByDuty int

	meter         *meter.Meter
	budget        float64
	asked, period time.Duration
	start, tick   time.Time
	work          time.Duration
	// shift is how far the last tick was from an even one, in periods.
	shift float64
}

// New returns a schedule whose first tick is at start. budget is the share of its time that
// a thread may lose; 1 lifts it.
func New(start time.Time, rate, budget float64, meter *meter.Meter) *Schedule {
	period := time.Duration(float64(time.Second) / rate)
	return &Schedule{Ticks: 1, meter: meter, budget: budget, asked: period, period: period, start: start, tick: start}
}

// Next returns the time of the next tick, given the CPU time that the last round took.
func (s *Schedule) Next(now time.Time, work time.Duration) time.Time {
	s.adjust(now, work)
	s.tick = s.tick.Add(scale(s.period, 1+s.wander()))
	skipped := max(0, now.Sub(s.tick)/s.period)
	s.tick = s.tick.Add(skipped * s.period)
	s.Ticks += 1 + int(skipped)
	s.Missed += int(skipped)
	return s.tick
}

// wander takes one step of the random walk of shift, and returns that step. A pull toward 0 keeps shift within about
// one period. A hard bound would not do, since ticks would gather at that phase of the period.
func (s *Schedule) wander() (step float64) {
	const pull = 0.05
	step = random() - 0.5 - pull*s.shift
	s.shift += step
	return step
}

// Resume starts afresh after a break that should not count as lateness.
func (s *Schedule) Resume(now time.Time) { s.tick = now }

// adjust sets the period to the one that was asked for, unless the pause budget or our own CPU time needs a longer one.
func (s *Schedule) adjust(now time.Time, work time.Duration) {
	// The first rounds open files and fill caches, so one round can move this average only a little.
	s.work += (min(work, 2*s.period) - s.work) / 32
	want := max(s.asked, scale(s.work, 1/maxDuty))
	var allowed time.Duration
	cost, lost := s.meter.EndRound()
	if s.budget < 1 {
		overspent := float64(lost) / (s.budget * float64(max(now.Sub(s.start), settling)))
		allowed = scale(cost, min(max(overspent, 1), 2)/(s.budget*headroom))
		// A run that has spent half its first budget already cannot afford to slow down by degrees.
		if overspent > 0.5 && now.Sub(s.start) < settling {
			s.period = max(s.period, allowed)
		}
	}
	switch {
	case allowed > want:
		want = allowed
		s.ByBudget++
	case want > s.asked:
		s.ByDuty++
	}
	s.period = min(max(want, scale(s.period, 1/maxChange)), scale(s.period, maxChange))
}

func scale(d time.Duration, factor float64) time.Duration {
	return time.Duration(min(float64(d)*factor, float64(24*time.Hour)))
}
