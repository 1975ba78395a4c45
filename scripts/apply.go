package scripts

import (
	"fmt"

	"pmprof/scripts/internal/lua51"
	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// apply passes a round through the rule. After an error the round holds the samples before it.
func (r *rule) apply(round *stacks.Round, holders waiting.Holders) error {
	if r.frame == nil && r.stack == nil {
		return nil
	}
	if r.table.Len()+len(r.relabelled) > maxInterned {
		r.forgetStacks()
	}
	samples := round.Samples
	round.Samples = samples[:0]
	facts, err := r.factsOf(round, holders)
	if err != nil {
		return err
	}
	recent := r.cache.recentFor(len(samples))
	for i := range samples {
		s, last := &samples[i], &recent[i]
		if last.question != questionOf(s) {
			*last, err = r.evaluate(s, facts)
			if err != nil {
				return err
			}
		}
		if last.result == nil {
			r.rules.dropped += s.Count
			continue
		}
		s.Stack = last.result
		round.Samples = append(round.Samples, *s)
	}
	return nil
}

// forgetStacks lets go of every frame and stack that the rule has seen or made.
func (r *rule) forgetStacks() {
	r.table = stacks.Table{}
	r.relabelled = map[*stacks.Frame]*frame{}
	r.frames = map[*stacks.Frame]*frame{}
	r.cache = cache{}
}

// factsOf gathers what the samples of a round share. The holders' frames pass the frame hook now,
// because that hook cannot run while the stack hook does.
func (r *rule) factsOf(round *stacks.Round, holders waiting.Holders) (*roundFacts, error) {
	facts := &roundFacts{
		number: r.rules.rounds, start: r.rules.start, time: round.Time, classifier: &r.rules.classifier, holders: holders,
	}
	for holder := range holders.All() {
		if facts.holderFrames == nil {
			facts.holderFrames = map[*stacks.Stack][]*frame{}
		}
		known, err := r.know(holder.Stack)
		if err != nil {
			return nil, err
		}
		facts.holderFrames[holder.Stack] = known.frames
	}
	return facts, nil
}

// know returns the cache's entry for a stack, which it makes if there is none.
func (r *rule) know(stack *stacks.Stack) (*knownStack, error) {
	if known := r.cache.stacks[stack]; known != nil {
		return known, nil
	}
	frames, err := r.relabelAll(stack)
	if err != nil {
		return nil, err
	}
	return r.cache.add(stack, frames), nil
}

// evaluate finds the result for a sample, from the cache if it can.
func (r *rule) evaluate(s *stacks.Sample, facts *roundFacts) (answer, error) {
	if result, found := r.cache.byThread[questionOf(s).withoutWait()]; found {
		return answer{questionOf(s), result}, nil
	}
	known, err := r.know(s.Stack)
	if err != nil {
		return answer{}, err
	}
	m := moment{Sample: *s, round: facts}
	result, found := r.cache.lookup(known, &m)
	if !found {
		r.reads = 0
		result, err = r.run(known.frames, m)
		if err != nil || !r.pure {
			return answer{result: result}, err
		}
		r.cache.store(known, &m, r.reads, result)
	}
	return r.cache.answer(known, s, result), nil
}

// run calls the stack hook, if there is one. A nil result drops the sample.
func (r *rule) run(frames []*frame, m moment) (*stacks.Stack, error) {
	if r.stack == nil {
		var result *stacks.Stack
		for _, f := range frames {
			result = r.table.Push(result, f.Frame)
		}
		return result, nil
	}
	results, err := r.vm.Call(r.stack, r.rules.patience, r.newList(frames, &m))
	if err != nil {
		return nil, err
	}
	result, err := r.join(results, frames)
	if err != nil {
		return nil, fmt.Errorf("%s stack returned %w", lua51.Position(r.stack), err)
	}
	return result, nil
}
