package kernel

import (
	"time"

	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/schedule"
)

// batch is a run of instants with one period.
type batch struct {
	// The instants are at start plus each multiple of period, up to limit.
	start, period, limit uint64
	// count is how many are planned. If pmprof comes late, there are more. passed is how many have become due.
	count, passed uint64
}

func (b *batch) instant(number uint64) uint64 { return b.start + number*b.period }

func (b *batch) end() uint64 { return b.instant(b.count) }

func (b *batch) isOver() bool { return b.passed >= b.count }

// beginBatch drops those instants of the last batch that are not due yet.
func (e *Engine) beginBatch(count int, period time.Duration) error {
	lasting := time.Duration(count) * period
	if count > 1 {
		lasting += longestDelay
	}
	start, err := e.probes.SetSchedule(period, lasting, e.last)
	e.batch = batch{start: start, period: uint64(period), limit: start + uint64(lasting), count: uint64(count)}
	return err
}

// nextBatch follows a batch that is over. The first round of a run comes at once, in a batch of its own.
func (e *Engine) nextBatch() error {
	now := e.probes.Now()
	taken := int(e.batch.passed)
	switch {
	case taken == 0:
		return e.beginBatch(1, soon)
	case e.batches == nil:
		e.batches = schedule.NewBatches(e.probes.Time(e.last), e.Rate, e.MaxPause)
		taken = 0
	case now > e.batch.limit+uint64(longestDelay) || e.batch.count > 1 && now > e.batch.limit:
		e.Meter.Note("no rounds were taken for a while, because pmprof was stopped or got no CPU for over %v", longestDelay)
	}
	count, period := e.batches.Next(e.probes.Time(now), taken, e.costOfRound())
	if e.batches.IsLowered() {
		e.Meter.Note("the rate was lowered to keep each thread's pauses within %.3g%% of its time (--max-pause)", e.MaxPause*100)
	}
	return e.beginBatch(count, period)
}

// addDue adds the instants up to a time, as far as they are wanted.
func (e *Engine) addDue(until uint64, wanted engine.Wanted) {
	for b := &e.batch; b.period != 0 && len(e.due) < wanted.Rounds; b.passed++ {
		instant := b.instant(b.passed + 1)
		if instant > min(until, b.limit) || e.probes.Time(instant).After(wanted.Until) {
			return
		}
		e.due = append(e.due, instant)
		e.last = instant
	}
}

// nextVisit returns when the batch is over, or the run, if that comes first. If rounds are far apart, events are
// taken in between.
func (e *Engine) nextVisit(roundsLeft int, until time.Time) time.Time {
	b := &e.batch
	last := b.instant(min(b.count, b.passed+uint64(max(roundsLeft-len(e.due), 0))))
	next := e.probes.Time(min(last, e.probes.Now()+uint64(2*schedule.BatchLength)))
	if until.Before(next) {
		next = until
	}
	return next.Add(time.Duration(settling))
}

// costOfRound returns what each round of the last batch took from the thread that lost most, and starts the count anew.
func (e *Engine) costOfRound() time.Duration {
	var most time.Duration
	for _, t := range e.active {
		most = max(most, t.cost)
		t.cost = 0
	}
	return max(fixedCost, most/time.Duration(max(e.batch.passed, 1)))
}
