package kernel

// This file keeps, for each thread, a recent stack from a sleep and one from a wait for a CPU.

import (
	"time"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/threads"
	"pmprof/stacks"
)

const (
	// memoryRounds is for how many rounds a stack may stand in for the short spells of its state that were
	// not caught.
	memoryRounds = 64
	// freshRounds is the age up to which such a stack is not worth replacing in a round that does not need it,
	// and staleRounds is the age from which it is worth a chase.
	freshRounds = 4
	staleRounds = 16
	// chaseTime is how long a round may wait for threads to leave their CPUs.
	chaseTime = 300 * time.Microsecond
)

// remembered is a thread's last sample in a state.
type remembered struct {
	threads.Sample
	// times is how often the thread had run by then, and sp is where its stack ended.
	times, sp uint64
	// seen is the last round in which it was found so, and expires is the first in which the sample is too old.
	seen, expires int
}

// remember reads a thread that an iterator has found off the CPUs. It returns false if the thread has got
// one before that was done.
func (e *Engine) remember(p *process, t *thread, task *bpf.Task) (caught bool) {
	activity := task.ActivityBeforeUs()
	sample := threads.Sample{Activity: activity}
	sleep := &proc.Sleep{Syscall: task.Syscall(), Runs: task.Runs}
	if frames := task.KernelFrames(); len(frames) > 0 {
		t.kernelFrames = frames
	}
	for _, known := range t.latest[runnable:] {
		if known.Reading != nil && known.times == task.Runs.Times {
			sample.Reading = known.Reading
			sample.Sleep = known.Sleep
		}
	}
	latest := &t.latest[stateOf(activity)]
	if sample.Reading == nil {
		if len(t.ticks) > 0 && e.isYounger(latest, freshRounds) {
			return true
		}
		if sample.Reading = e.readStill(p, t, task, sleep); sample.Reading == nil {
			return false
		}
	}
	if activity == stacks.Runnable {
		sample.Sleep = nil
	} else if sample.Sleep == nil {
		sample.Sleep = sleep
	}
	if e.roster.SelectsState(stacks.Waiting) {
		e.roster.Examine(t.Thread, sample)
	}
	*latest = remembered{Sample: sample, times: task.Runs.Times, sp: sleep.SP, seen: e.round, expires: e.round + memoryRounds}
	return true
}

// isYounger says that a sample is less than so many rounds old, and will still serve in the next.
func (e *Engine) isYounger(r *remembered, rounds int) bool {
	return e.round-r.seen < rounds && e.round+1 < r.expires
}

// lacking returns a state off the CPUs that the thread is often in, and for which it has no recent stack.
func (e *Engine) lacking(t *thread) state {
	const often = 3
	switch a := &t.account; {
	case a.switches < often:
		return noState
	case a.was[asleep] && !e.isYounger(&t.latest[asleep], staleRounds):
		return asleep
	case a.preempted && a.owedRunnable >= 0.5 && !e.isYounger(&t.latest[runnable], staleRounds):
		return runnable
	}
	return noState
}

// chase looks at a thread again and again, to catch it in a state that it is in only for microseconds. The
// first look of a round is too slow for that, with its cold caches and all that comes between look and copy.
func (e *Engine) chase(p *process, t *thread, wanted state) {
	if e.round < t.nextChase || e.chased >= chaseTime {
		return
	}
	start := time.Now()
	iterator, err := e.probes.ThreadIterator(t.TID)
	if err != nil {
		return
	}
	defer iterator.Close()
	caught := false
	for !caught && err == nil && e.chased+time.Since(start) < chaseTime {
		err = e.probes.Iterate(iterator, func(task *bpf.Task) {
			caught = int(task.PID) == p.PID && !task.IsExiting() && stateOf(task.ActivityBeforeUs()) == wanted && e.remember(p, t, task)
		})
	}
	e.chased += time.Since(start)
	if !caught {
		t.nextChase = e.round + staleRounds
	}
}
