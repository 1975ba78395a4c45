package kernel

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// sampleProcess gives each active thread its sample. Afterwards only those are active that the next round
// must sample too.
func (e *Engine) sampleProcess(p *process) {
	ran := false
	for _, t := range p.active {
		if t.observed == e.round && t.observation >= 0 {
			e.observed(p, t, &e.observations[t.observation])
			ran = ran || t.account.was[onCPU]
		}
	}
	if ran {
		e.roster.Ran(p.Process)
	}
	p.active = slices.DeleteFunc(p.active, func(t *thread) bool {
		if t.ended && len(t.ticks) == 0 && !e.rehearsing {
			e.roster.Remove(t.Thread)
			return true
		}
		t.active = !e.sampleThread(t)
		if !t.active && e.bySlot != nil {
			t.Close() // Each open file takes a page of the kernel's memory.
		}
		return !t.active
	})
	if p.readAgain != 0 && p.readAgain <= e.now {
		p.readMappings()
	}
}

// observed books an iterator's report, and reads the thread's stack if it is off the CPUs in a new place.
func (e *Engine) observed(p *process, t *thread, task *bpf.Task) {
	seen := stateOf(task.ActivityBeforeUs())
	runs := task.Runs
	runs.Delay = task.Delay()
	if t.stillFor >= roundsToSettle {
		// A long sleep has lasted into this round, but says nothing of where the thread takes the short ones
		// that may follow.
		t.latest[asleep].expires = e.round + 1
	}
	t.stillFor++
	if seen != asleep || !runs.Same(t.account.runs) {
		t.stillFor = 0
	}
	if t.account.runs.Times != 0 && !e.rehearsing {
		// After a hiccup of our own, the one round that follows stands for all of it.
		t.account.update(runs, task.Voluntary, seen, max(e.usualInterval, e.interval/2))
	} else {
		t.account.open(runs, task.Voluntary, seen)
		// A new thread that waits for a CPU may only have been displaced by us, or by what we woke.
		if !e.rehearsing && rand.Uint64N(runs.Delay+runs.Nanoseconds+1) > runs.Delay {
			t.account.was[runnable] = false
		}
	}
	if !e.roster.Selects(t.Thread) {
		return
	}
	missed := seen != onCPU && !e.remember(p, t, task)
	if missed && task.Syscall().SP != t.latest[seen].sp {
		e.chase(p, t, seen)
	} else if wanted := e.lacking(t); wanted != noState {
		e.chase(p, t, wanted)
	}
}

// sampleThread shows an active thread in the state that is due, and says whether it has settled in a sleep.
func (e *Engine) sampleThread(t *thread) (settled bool) {
	ticked := len(t.ticks) > 0
	if ticked {
		sample := threads.Sample{Reading: t.ticks[0], Activity: stacks.OnCPU}
		t.latest[onCPU] = remembered{Sample: sample, seen: e.round, expires: e.round + memoryRounds}
		t.ticks = slices.Delete(t.ticks, 0, 1)
	}
	observed := t.observed == e.round && t.observation >= 0
	if !observed {
		t.account.was = [stateCount]bool{}
	}
	selected := e.roster.Selects(t.Thread)
	sleep := &t.latest[asleep]
	inItsSleep := observed && t.account.seen == asleep && sleep.Reading != nil && sleep.times == t.account.runs.Times
	if e.rehearsing {
		if observed && selected {
			e.rehearse(t)
		}
		return false
	}
	var sample threads.Sample
	if selected {
		sample = e.due(t, ticked)
	}
	t.rehearsed = threads.Sample{}
	e.roster.SetSample(t.Thread, sample)
	return observed && t.stillFor >= roundsToSettle && len(t.ticks) == 0 && (!selected || inItsSleep && sample == sleep.Sample)
}

// rehearse keeps a thread's sample for the first round, and asks for another rehearsal if it has none.
// Nothing waits for a thread that was born meanwhile, since there may be no end of those.
func (e *Engine) rehearse(t *thread) {
	if latest := t.latest[t.account.seen]; latest.Reading != nil {
		t.rehearsed = latest.Sample
	} else if t.firstRound <= e.firstRehearsal {
		e.learning = true
		t.rehearsed = cmp.Or(t.rehearsed, withoutStack(t.account.seen))
	}
}

// due returns the sample of this round.
func (e *Engine) due(t *thread, ticked bool) threads.Sample {
	var samples [stateCount]threads.Sample
	for s, latest := range t.latest {
		if e.round < latest.expires {
			samples[s] = latest.Sample
		}
	}
	// A thread that waits for a CPU is where it was woken, or where it lost the last one.
	if t.latest[runnable].seen != e.round {
		reading := cmp.Or(samples[runnable].Reading, samples[onCPU].Reading)
		if !t.account.preempted {
			reading = cmp.Or(samples[asleep].Reading, reading)
		}
		samples[runnable] = threads.Sample{Reading: reading, Activity: stacks.Runnable}
	}
	// A wait for a lock must not stand in for the sleep of the thread that now holds it, and that others wait for.
	if t.latest[runnable].seen == e.round && t.WasGranted(samples[asleep].Sleep) {
		samples[asleep] = threads.Sample{}
	}
	var has [stateCount]bool
	for s, sample := range samples {
		has[s] = sample.Reading != nil
	}
	if t.account.was[asleep] && !has[asleep] && t.account.owedCPU <= -2*slack {
		e.Meter.Note("some threads sleep too briefly to be read, so they are shown running more than they were")
	}
	if chosen := t.account.choose(ticked, has); chosen != noState {
		return samples[chosen]
	}
	last := cmp.Or(t.rehearsed, t.Shown())
	if t.observed != e.round || last.Reading == nil { // It is so new that nothing has caught it yet, or has ended.
		return threads.Sample{}
	}
	if e.round < t.latest[stateOf(last.Activity)].expires {
		return last
	}
	return withoutStack(t.account.seen)
}

// withoutStack returns the sample of a thread that was seen, but could not be read.
func withoutStack(seen state) threads.Sample {
	activity := [stateCount]stacks.Activity{stacks.OnCPU, stacks.Runnable, stacks.Sleeping}[seen]
	return threads.Sample{Reading: rounds.Finished(rounds.Result{Addresses: walk.Unknown}), Activity: activity}
}
