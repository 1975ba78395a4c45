package schedule

import "time"

const (
	// BatchLength is about how long a batch of rounds lasts, up to a rate of 100 Hz.
	BatchLength = 250 * time.Millisecond
	// At higher rates a batch has only batchRounds, unless it would be over in less than shortestBatch. The kernel ends a
	// timed sleep up to 50 µs early if a clock ticks then. So a period that is kept for long pulls a regular loop into
	// step, and every tick finds it asleep.
	batchRounds   = 25
	shortestBatch = 25 * time.Millisecond
	// recovery is the time in which a rate that the budget has lowered makes up most of that.
	recovery = 10 * time.Minute
)

// Batches is the schedule of an engine whose clocks keep one period for a batch of rounds. Each batch ends at a random
// moment near where even rounds would end it. So the rate is exact, and the rounds meet every phase
// of the process.
type Batches struct {
	asked  time.Duration
	budget float64
	// period is the average time between rounds, and even is when the last would have been without the randomness.
	period time.Duration
	even   time.Time
	// shift is how many periods later than that the last batch was to end.
	shift float64
	// cost is that of a round, on average over about the last BatchLength.
	cost time.Duration
}

// NewBatches returns a schedule whose first round was at start. budget is the share of its time that a thread may
// lose; 1 lifts it.
func NewBatches(start time.Time, rate, budget float64) *Batches {
	period := time.Duration(float64(time.Second) / rate)
	return &Batches{asked: period, budget: budget, period: period, even: start}
}

// Next returns the number of rounds in a batch that starts now, and the time between them. taken counts the rounds
// since the last call, and cost is what each of those took from the thread that lost most.
func (b *Batches) Next(now time.Time, taken int, cost time.Duration) (count int, period time.Duration) {
	b.even = b.even.Add(time.Duration(taken) * b.period)
	b.keepBudget(taken, cost)
	// Rounds that were left out, as while pmprof was stopped, are never made up.
	if now.Sub(b.even.Add(scale(b.period, b.shift))).Abs() > b.period+BatchLength/8 {
		b.even = now
		b.shift = 0
	}
	length := min(max(batchRounds*b.period, shortestBatch), BatchLength)
	count = max(1, int(length/b.period))
	b.shift = nextShift(b.shift, count)
	end := b.even.Add(scale(b.period, float64(count)+b.shift))
	// The clocks keep this period if pmprof comes late, so in a long batch it must stay near the average.
	leeway := scale(b.period, max(0.2, 0.9/float64(count)))
	return count, min(max(end.Sub(now)/time.Duration(count), b.period-leeway), b.period+leeway)
}

// nextShift returns how many periods after the even moment a batch ends. That is a random walk which is pulled back
// gently, so that it favours no phase of a process whose work has our period. In a long batch each step is over a period,
// so that the batch by itself passes through every phase.
func nextShift(last float64, count int) float64 {
	longestStep := max(float64(count)/10, 0.5)
	pull := min(longestStep*longestStep/5, 0.3)
	step := longestStep * (1 + random()) / 2
	if random() < 0.5 {
		step = -step
	}
	return last + step - pull*last
}

// keepBudget lowers the rate at once, and raises it only over minutes. A rate that followed the cost would give a
// costly phase of the process fewer rounds than its share.
func (b *Batches) keepBudget(taken int, cost time.Duration) {
	passed := float64(taken) * float64(b.period)
	b.period -= scale(b.period-b.asked, min(passed/float64(recovery), 1))
	if b.cost == 0 {
		b.cost = cost
	}
	b.cost += scale(cost-b.cost, min(passed/float64(BatchLength), 1))
	if b.budget < 1 {
		b.period = max(b.period, scale(b.cost, 1/b.budget))
	}
}

// IsLowered says that the budget keeps the rate well below the one that was asked for.
func (b *Batches) IsLowered() bool { return b.period > scale(b.asked, 1.05) }
