package schedule

import (
	"math"
	"testing"
	"time"
)

// runBatches returns the times of the rounds of so many seconds. cost gives what a round costs at a time.
func runBatches(rate float64, seconds int, cost func(time.Duration) time.Duration) (times []time.Duration) {
	start := time.Unix(0, 0)
	b := NewBatches(start, rate, 0.02)
	for now, taken := time.Duration(0), 0; now < time.Duration(seconds)*time.Second; now += time.Millisecond {
		count, period := b.Next(start.Add(now), taken, cost(now))
		for range count {
			now += period
			times = append(times, now)
		}
		taken = count
	}
	return times
}

func cheap(time.Duration) time.Duration { return 20 * time.Microsecond }

func TestBatchesKeepTheRate(t *testing.T) {
	for _, rate := range []float64{0.5, 3, 19, 99, 900} {
		times := runBatches(rate, int(max(100, 10_000/rate)), cheap)
		if got := float64(len(times)) / times[len(times)-1].Seconds(); math.Abs(got/rate-1) > 0.005 {
			t.Errorf("got %v Hz, want %v", got, rate)
		}
	}
}

func TestBatchesMeetEveryPhaseOfWorkWithTheirOwnPeriod(t *testing.T) {
	for _, rate := range []float64{1, 20, 100} {
		times := runBatches(rate, int(100_000/rate), cheap)
		var tenths [10]int
		for _, at := range times {
			tenths[int(at.Seconds()*rate*10)%10]++
		}
		for _, count := range tenths {
			if share := float64(count) / float64(len(times)); math.Abs(share-0.1) > 0.015 {
				t.Errorf("at %v Hz, the tenths of the period have %v rounds", rate, tenths)
			}
		}
	}
}

func TestACostlyPhaseKeepsItsShareOfTheRounds(t *testing.T) {
	costly := func(at time.Duration) bool { return at/time.Second%2 == 0 }
	times := runBatches(99, 100, func(at time.Duration) time.Duration {
		if costly(at) {
			return time.Millisecond
		}
		return cheap(at)
	})
	inCostly := 0
	for _, at := range times {
		if costly(at) {
			inCostly++
		}
	}
	if share := float64(inCostly) / float64(len(times)); math.Abs(share-0.5) > 0.02 || len(times) > 2050 {
		t.Errorf("the costly half has %.3f of %d rounds, and the budget allows 2,000", share, len(times))
	}
}

func TestABatchThatStartsLateDoesNotRace(t *testing.T) {
	start := time.Unix(0, 0)
	if _, period := NewBatches(start, 20, 1).Next(start.Add(80*time.Millisecond), 0, 0); period < 40*time.Millisecond {
		t.Errorf("its period is %v, for an average of 50 ms", period)
	}
}

// The loop works for 60% of its cycle, and then sleeps. A tick in the last 50 µs of the sleep ends it, as on Linux.
func TestBatchesDoNotPullASleepingLoopIntoStep(t *testing.T) {
	const slack = 50 * time.Microsecond
	for _, rate := range []float64{99, 500, 1000} {
		times := runBatches(rate, int(20_000/rate), cheap)
		for cycle := time.Millisecond; cycle < 11*time.Millisecond; cycle += cycle / 50 {
			work := cycle * 6 / 10
			var began, worked time.Duration
			working := 0
			for _, tick := range times {
				for ; began+cycle <= tick; began += cycle {
					worked += work
				}
				if tick < began+work {
					working++
				} else if tick > began+cycle-slack {
					began = tick
					worked += work
				}
			}
			got, want := float64(working)/float64(len(times)), worked.Seconds()/began.Seconds()
			if math.Abs(got-want) > 0.06 {
				t.Errorf("at %v Hz, a cycle of %v works in %.3f of the rounds, and for %.3f of the time", rate, cycle, got, want)
			}
		}
	}
}

func TestOneSlowCopyDoesNotLowerAHighRate(t *testing.T) {
	start := time.Unix(0, 0)
	b := NewBatches(start, 1000, 0.02)
	count, _ := b.Next(start, 0, 10*time.Microsecond)
	if b.Next(start, count, 10*time.Microsecond+time.Millisecond/time.Duration(count)); b.IsLowered() {
		t.Errorf("the period is %v", b.period)
	}
}
