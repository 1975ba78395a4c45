package kernel

import (
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

// state is one of the three ways in which the scheduler counts a thread's time.
type state uint8

const (
	onCPU state = iota
	runnable
	asleep
	stateCount
	// noState is chosen for a thread that has no stack for any state that it was in.
	noState = stateCount
)

func stateOf(activity stacks.Activity) state {
	switch activity {
	case stacks.OnCPU:
		return onCPU
	case stacks.Runnable:
		return runnable
	}
	return asleep
}

// slack is how many rounds on a CPU the clocks may be ahead of the scheduler's account, or behind it. Within
// that each of their samples counts exactly once, which favours no part of the thread's work.
const slack = 3

// account decides in which state a round shows a thread, so that the rounds in each state add up to the
// time that the scheduler has counted for it.
type account struct {
	// runs, with the wait that is under way, and voluntary are the scheduler's figures at the last round.
	runs      proc.Runs
	voluntary uint64
	seen      state
	// owedCPU and owedRunnable are the rounds that those states are short of. Sleep takes the rest.
	owedCPU, owedRunnable float64

	// was says in which states the thread has been since the last round. preempted says that more of its
	// waits for a CPU began with losing one than with waking up.
	was       [stateCount]bool
	preempted bool
	// switches counts how often it has got a CPU since the last round.
	switches int64
}

// update books what the thread has done since the last round. round is the nanoseconds that one stands for.
func (a *account) update(runs proc.Runs, voluntary uint64, seen state, round float64) {
	ran := int64(runs.Nanoseconds - a.runs.Nanoseconds)
	waited := int64(runs.Delay - a.runs.Delay)
	sleeps := int64(voluntary - a.voluntary)
	a.was = [stateCount]bool{onCPU: ran > 0, runnable: waited > 0, asleep: sleeps > 0 || a.seen == asleep}
	a.was[seen] = true
	a.switches = int64(runs.Times - a.runs.Times)
	a.preempted = 2*sleeps <= a.switches && a.seen != asleep
	// What could not be made up for soon must not be when the thread does something else.
	a.owedCPU = min(max(a.owedCPU+float64(ran)/round, -2*slack), 2*slack)
	a.owedRunnable = min(max(a.owedRunnable+float64(waited)/round, -2*slack), 2*slack)
	a.runs = runs
	a.voluntary = voluntary
	a.seen = seen
}

// open starts the account afresh, as for a thread that is seen for the first time.
func (a *account) open(runs proc.Runs, voluntary uint64, seen state) {
	*a = account{runs: runs, voluntary: voluntary, seen: seen, preempted: true}
	a.was[seen] = true
}

// choose returns the state of this round. ticked says that a clock has sampled the thread for it, and has says
// for which states there is a recent stack.
func (a *account) choose(ticked bool, has [stateCount]bool) state {
	can := func(s state) bool { return a.was[s] && has[s] }
	waits := can(runnable) && a.owedRunnable >= 0.5
	elsewhere := waits || can(asleep)
	switch {
	case ticked && (a.owedCPU > -slack || !elsewhere), can(onCPU) && (a.owedCPU > slack || !elsewhere):
		a.owedCPU--
		return onCPU
	case waits, can(runnable) && !can(asleep):
		a.owedRunnable--
		return runnable
	case can(asleep):
		return asleep
	}
	return noState
}
