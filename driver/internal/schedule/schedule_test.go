package schedule

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pmprof/driver/internal/meter"
)

func init() { random = rand.New(rand.NewPCG(1, 2)).Float64 }

// simulate takes rounds for a minute of made-up time, with a budget of 2%; pause says what the nth costs.
func simulate(rate float64, pause func(n int) time.Duration) (ticks []time.Duration, lost time.Duration) {
	var start time.Time
	var account meter.Account
	m := &meter.Meter{}
	schedule := New(start, rate, 0.02, m)
	for now := start; now.Sub(start) < time.Minute; {
		cost := pause(len(ticks))
		ticks = append(ticks, now.Sub(start))
		lost += cost
		if cost > 0 {
			m.Stopped(&account, cost, false)
		}
		now = now.Add(cost)
		if next := schedule.Next(now, 0); next.After(now) {
			now = next
		}
	}
	return ticks, lost
}

func TestRateIsExactAndPhaseIsEven(t *testing.T) {
	ticks, _ := simulate(100, func(int) time.Duration { return 50 * time.Microsecond })
	var phases [10]int
	for _, tick := range ticks {
		phases[tick/time.Millisecond%10]++
	}
	for _, count := range phases {
		if len(ticks) < 5994 || len(ticks) > 6007 || count < 450 || count > 750 {
			t.Fatalf("%d ticks, by phase %v", len(ticks), phases)
		}
	}
}

func TestBudgetHolds(t *testing.T) {
	for name, pause := range map[string]func(int) time.Duration{
		"even":       func(int) time.Duration { return 3 * time.Millisecond },
		"heavy tail": func(n int) time.Duration { return 50*time.Microsecond + time.Duration(n%10/9)*20*time.Millisecond },
	} {
		if _, lost := simulate(99, pause); lost > time.Minute/50 || lost < time.Minute/100 {
			t.Errorf("%s: %v of a minute lost", name, lost)
		}
	}
}

func TestOneLongPauseNeitherSlowsNorIsMadeUp(t *testing.T) {
	ticks, _ := simulate(100, func(n int) time.Duration {
		if n == 3000 {
			return 35 * time.Millisecond
		}
		return 10 * time.Microsecond
	})
	if len(ticks) < 5990 || len(ticks) > 6005 {
		t.Errorf("%d ticks", len(ticks))
	}
	if first := ticks[3001]; ticks[3005]-first < 2*time.Millisecond {
		t.Errorf("a burst: %v", ticks[3000:3006])
	}
}

// A thread that sleeps costs nothing, but must not be sampled faster for that.
func TestRateDoesNotFollowWhatThreadsDo(t *testing.T) {
	ticks, _ := simulate(99, func(n int) time.Duration { return time.Duration(1-n/100%2) * 3 * time.Millisecond })
	if busy, idle := ticks[300]-ticks[200], ticks[200]-ticks[100]; idle < busy*8/10 {
		t.Errorf("100 rounds took %v while busy and %v while idle", busy, idle)
	}
}

// A long stop swallows the ticks that come during it, which then count its moment again.
func TestSlowStopsFavourNoPartOfThePeriod(t *testing.T) {
	const period, ticks = 10 * time.Millisecond, 200_000
	start := time.Unix(0, 0)
	s := New(start, 100, 1, &meter.Meter{})
	var tenths [10]int
	for i, tick, stopped := 0, start, start; i < ticks; i++ {
		if tick = s.Next(tick, 0); tick.Sub(stopped) > period*6/10 {
			stopped = tick
		}
		tenths[stopped.Sub(start)%period/time.Millisecond]++
	}
	if least, most := slices.Min(tenths[:]), slices.Max(tenths[:]); most-least > ticks/100 {
		t.Errorf("counts by tenth of the period: %v", tenths)
	}
}
