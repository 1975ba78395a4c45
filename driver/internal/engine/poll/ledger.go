package poll

import (
	"math"
	"time"

	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/threads"
	"pmprof/stacks"
)

const (
	// slack is how many rounds the samples may stray from the kernel's account before they are corrected.
	slack = 8
	// maxAge is how long a sample may stand in for one that was not seen.
	maxAge = time.Second
)

// ledger compares the states in which a Poller saw a thread with the kernel's account of its time. With no
// CPU to spare, pmprof displaces some thread whenever it looks, and one that depends on that thread has gone
// to sleep by the time it is seen. So it sees too much of one state, and the account says by how much.
type ledger struct {
	when time.Time
	runs proc.Runs
	// owedRunning and owedRunnable are the rounds that those states are short of, by the account.
	owedRunning, owedRunnable float64
	// latest holds the last sample in each state.
	latest [stacks.Waiting + 1]struct {
		threads.Sample
		when time.Time
	}
	// interval is the usual time between rounds.
	interval float64
	// rounds counts the rounds so far, and seenRunning those in which the thread was seen running.
	rounds, seenRunning int
	// elapsed is how long they took, and active how much of that it ran or waited for a CPU.
	elapsed, active float64
}

// weigh takes what was seen in a round, and returns the sample to use. That is a recent one in the other
// state, if the samples are far from the kernel's accounting and the thread has really been in both states since the last round.
func (l *ledger) weigh(seen threads.Sample, runs proc.Runs, now time.Time) threads.Sample {
	elapsed := float64(now.Sub(l.when))
	before := l.runs
	l.when = now
	l.runs = runs
	l.latest[seen.State()].Sample = seen
	l.latest[seen.State()].when = now
	if before.Times == 0 || elapsed <= 0 {
		return seen
	}
	runnable := float64(runs.Delay - before.Delay)
	active := float64(runs.Nanoseconds-before.Nanoseconds) + runnable
	l.rounds++
	if seen.State() == stacks.Running {
		l.seenRunning++
	}
	l.elapsed += elapsed
	l.active += active
	l.interval += (elapsed - l.interval) / float64(min(l.rounds, 64))
	// If pmprof itself was late, the long gap counts as two rounds at most.
	round := max(l.interval, elapsed/2)
	l.owedRunning += active / round
	l.owedRunnable += runnable / round

	due := seen.State()
	if l.owedRunning > slack {
		due = stacks.Running
	} else if l.owedRunning < -slack {
		due = stacks.Waiting
	}
	shown := seen
	if other := l.latest[due]; runs.Times != before.Times && now.Sub(other.when) < maxAge {
		shown = other.Sample
	}
	if shown.State() == stacks.Running {
		l.owedRunning--
		shown.Activity = stacks.OnCPU
		if l.owedRunnable >= 0.5 {
			l.owedRunnable--
			shown.Activity = stacks.Runnable
		}
	}
	// Cap the debt, so that an old error cannot distort a later phase.
	l.owedRunning = min(max(l.owedRunning, -2*slack), 2*slack)
	l.owedRunnable = min(max(l.owedRunnable, -2*slack), 2*slack)
	return shown
}

// skew is how far the worst thread's share of running, as it was seen, is from the kernel's account.
type skew struct {
	// worst is that of this round, and noted that of the warning.
	worst, noted float64
}

func (s *skew) add(l *ledger) {
	// Fewer rounds could stray by the tolerance through chance alone.
	const enoughRounds = 300
	if l.rounds < enoughRounds {
		return
	}
	off := min(l.active/l.elapsed, 1) - float64(l.seenRunning)/float64(l.rounds)
	if math.Abs(off) > math.Abs(s.worst) {
		s.worst = off
	}
}

// note ends a round. It keeps the warning up to date, so that each period of a long run has it too.
func (s *skew) note(m *meter.Meter) {
	const tolerance = 0.1
	points := math.Round(100 * s.worst)
	if math.Abs(s.worst) >= tolerance && points != s.noted {
		s.noted = points
		state := "running"
		if points > 0 {
			state = "waiting"
		}
		m.NoteIf(true, "a thread was seen %s more often than the kernel's accounting says, by %.0f points, as when pmprof takes the CPU of a thread that it "+
			"waits for; its stacks are skewed, so use --engine kernel, or give pmprof an idle CPU with taskset", state, math.Abs(points))
	}
	s.worst = 0
}
