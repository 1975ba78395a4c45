package meter

import (
	"math"
	"time"

	"pmprof/stacks"
)

const (
	// decay gives the average cost a memory of about 256 rounds, and minWeight keeps one long pause
	// early in a run from counting for more than it would later.
	decay     = 1 - 1.0/256
	minWeight = 128
	// bucketsPerDoubling sets the histogram's resolution, to about 2%.
	bucketsPerDoubling = 32
)

// Account sums the pauses of one thread.
type Account struct {
	total time.Duration
	// recent is the decaying sum of its pauses, as of round.
	recent float64
	round  int
}

type pauses struct {
	totals stacks.Pause
	// histogram counts the pauses by the logarithm of their nanoseconds.
	histogram [40 * bucketsPerDoubling]int
	// worstTotal and worstRecent are the largest of all accounts, and weight is the decaying count of rounds.
	worstTotal          time.Duration
	worstRecent, weight float64
	round               int
}

func (p *pauses) add(account *Account, pause time.Duration, interrupted bool) {
	p.totals.Stops++
	if interrupted {
		p.totals.Interrupted++
	}
	p.totals.Max = max(p.totals.Max, pause)
	bucket := int(math.Log2(float64(max(pause, 1))) * bucketsPerDoubling)
	p.histogram[min(bucket, len(p.histogram)-1)]++

	account.total += pause
	account.recent = account.recent*math.Pow(decay, float64(p.round-account.round)) + float64(pause)
	account.round = p.round
	p.worstTotal = max(p.worstTotal, account.total)
	p.worstRecent = max(p.worstRecent, account.recent)
}

func (p *pauses) endRound() (cost, lost time.Duration) {
	p.round++
	p.weight = p.weight*decay + 1
	average := time.Duration(p.worstRecent / max(p.weight, minWeight))
	p.worstRecent *= decay
	return max(p.median(), average), p.worstTotal
}

func (p *pauses) median() time.Duration {
	left := (p.totals.Stops + 1) / 2
	for bucket := 0; left > 0; bucket++ {
		left -= p.histogram[bucket]
		if left <= 0 {
			return min(time.Duration(math.Exp2((float64(bucket)+0.5)/bucketsPerDoubling)), p.totals.Max)
		}
	}
	return 0
}

func (p *pauses) summary(duration time.Duration) stacks.Pause {
	summary := p.totals
	summary.Median = p.median()
	if duration > 0 {
		summary.Share = min(1, float64(p.worstTotal)/float64(duration))
	}
	return summary
}
