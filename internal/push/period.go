package push

import (
	"fmt"

	"pmprof/stacks"
)

// Period sums the labelled samples of one period. It is a pipeline.Sink.
type Period struct {
	pusher *Pusher
	sums   []sum
	index  map[identity]int
	// recent has, for each place in the round before, where its sample was summed. Most threads
	// sleep, and so need no look into the index.
	recent []int
}

// identity is what samples are summed by.
type identity struct {
	stack  *stacks.Stack
	thread *stacks.Thread
	state  string
}

type sum struct {
	identity
	count float64
}

// NewPeriod starts the next period.
func (p *Pusher) NewPeriod() *Period { return &Period{pusher: p, index: map[identity]int{}} }

// Add never fails.
func (p *Period) Add(round stacks.Round) error {
	for i := range round.Samples {
		sample := &round.Samples[i]
		id := identity{sample.Stack, sample.Thread, stateOf(sample)}
		if i == len(p.recent) {
			p.recent = append(p.recent, p.place(id))
		} else if p.sums[p.recent[i]].identity != id {
			p.recent[i] = p.place(id)
		}
		p.sums[p.recent[i]].count += sample.Count
	}
	return nil
}

func (p *Period) place(id identity) int {
	at, known := p.index[id]
	if !known {
		at = len(p.sums)
		p.index[id] = at
		p.sums = append(p.sums, sum{identity: id})
	}
	return at
}

func stateOf(sample *stacks.Sample) string {
	switch {
	case sample.Activity.Exact():
		return sample.Activity.String()
	case sample.State() == stacks.Running:
		return "running"
	case sample.State() == stacks.Waiting:
		return "waiting"
	}
	return ""
}

// Finish returns the work of encoding the period and putting it in the queue. An empty one is not sent.
func (p *Period) Finish(info stacks.Info) func() error {
	return func() error {
		if len(p.sums) == 0 {
			return nil
		}
		encoded, samples := encode(p.sums, info, p.pusher.labels)
		body, err := p.pusher.receiver.pack(encoded)
		if err != nil {
			return fmt.Errorf("encode a period for --push: %w", err)
		}
		p.pusher.enqueue(request{body, samples})
		return nil
	}
}

// Abort drops the period.
func (p *Period) Abort() {}
