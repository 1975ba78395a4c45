package push

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"pmprof/stacks"
)

// By default Pyroscope refuses a profile of over 16,000 samples, or of over 2 MB.
const (
	maxRequestSums  = 16_000
	maxRequestBytes = 1 << 20
)

// Period sums the labelled samples of one period. It is a pipeline.Sink.
type Period struct {
	pusher *Pusher
	sums   stacks.List[identity, sum]
}

// identity is what samples are summed by. It has no pid and no thread id: Pyroscope makes a series
// of each, and takes no more once it has 5,000.
type identity struct {
	stack                  *stacks.Stack
	process, thread, state string
}

type sum struct {
	identity
	count float64
}

// NewPeriod starts the next period.
func (p *Pusher) NewPeriod() *Period { return &Period{pusher: p} }

// Add never fails.
func (p *Period) Add(round stacks.Round) error {
	for i := range round.Samples {
		sample := &round.Samples[i]
		id := identity{sample.Stack, sample.Thread.Process, sample.Thread.Name, cmp.Or(sample.Activity.String(), sample.State().String())}
		p.sums.Get(id, func() sum { return sum{identity: id} }).count += sample.Count
	}
	return nil
}

// Finish returns the work of encoding the period and putting it in the queue. An empty one is not sent.
func (p *Period) Finish(info stacks.Info) func() error {
	return func() error {
		sums := p.sums.Values
		if p.pusher.onCPU { // A thread that waits for a CPU uses none.
			sums = slices.DeleteFunc(sums, func(s sum) bool { return s.state == stacks.Runnable.String() })
		}
		parts, err := p.pusher.split(sums, &info)
		if err != nil {
			return fmt.Errorf("encode a period for --push: %w", err)
		}
		period := &delivery{queued: time.Now(), pending: len(parts)}
		for _, part := range parts {
			part.period = period
			p.pusher.enqueue(part)
		}
		return nil
	}
}

// split encodes sums as requests that are within the limits, by halving those that are not.
func (p *Pusher) split(sums []sum, info *stacks.Info) ([]request, error) {
	if len(sums) == 0 {
		return nil, nil
	}
	if len(sums) <= maxRequestSums {
		encoded, samples := p.encode(sums, *info)
		if proto.Size(encoded) <= maxRequestBytes || len(sums) == 1 {
			// Each part gets a time of its own, so that no store takes it for a copy of another.
			info.Start = info.Start.Add(time.Nanosecond)
			body, err := p.receiver.pack(encoded)
			return []request{{body: body, samples: samples}}, err
		}
	}
	first, firstErr := p.split(sums[:len(sums)/2], info)
	second, err := p.split(sums[len(sums)/2:], info)
	return append(first, second...), cmp.Or(firstErr, err)
}

// Abort drops the period.
func (p *Period) Abort() {}
