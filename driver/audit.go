package driver

import "time"

// audit holds the rounds in which a thread was seen running against the CPU time that the kernel counted.
// With no CPU to spare, pmprof displaces some thread whenever it looks, and one that depends on that
// thread has gone to sleep by the time it is seen.
type audit struct {
	first, last     time.Time
	firstCPU, cpu   uint64
	rounds, running int
}

// add takes a round. cpu is the thread's CPU time so far, in nanoseconds.
func (a *audit) add(now time.Time, cpu uint64, running bool) {
	if a.rounds++; a.rounds == 1 {
		a.first, a.firstCPU = now, cpu
	}
	if a.last, a.cpu = now, cpu; running {
		a.running++
	}
}

// underseen says that the thread ran far more than it was seen to, and more than chance explains.
func (a *audit) underseen() bool {
	const enoughRounds, tolerance = 150, 0.2
	ran := float64(a.cpu-a.firstCPU) / float64(a.last.Sub(a.first))
	return a.rounds >= enoughRounds && ran-float64(a.running)/float64(a.rounds) > tolerance
}
