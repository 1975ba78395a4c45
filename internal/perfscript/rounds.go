package perfscript

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"time"

	"pmprof/stacks"
)

const (
	// lookahead is how many samples are read before the first is handed on. They tell the usual
	// period, the time between two samples of a thread, and the names of the processes.
	lookahead = 4096
	// maxRound bounds the memory of a round whose threads never repeat.
	maxRound = 1 << 16
	// maxEmptyRounds is how many rounds fill one gap between samples. The rest is a hole in the timeline.
	maxEmptyRounds = 1000

	minInterval     = 50 * time.Microsecond
	defaultInterval = 10 * time.Millisecond
)

var (
	// The period of a clock event is in nanoseconds.
	clockEvent = regexp.MustCompile(`^(cpu|task)-clock\b`)
	// These events tick for as long as a thread is on a CPU.
	cpuTimeEvent = regexp.MustCompile(`\b((cpu|task)-clock|cycles)\b`)
)

// sample is a header with its stacks.
type sample struct {
	header
	process, kernel *stacks.Stack
}

// rounds gathers perf's samples, each of which has its own time, into rounds. A round lasts for one
// sampling interval, and has the threads that ran in it.
type rounds struct {
	each func(stacks.Round) error
	err  error // the first error that each returned
	info stacks.Info
	// boot is the moment at which perf's clock stood at zero.
	boot time.Time

	// early holds the first samples, until the fields below are known from them.
	early       []sample
	calibrated  bool
	usualPeriod float64
	interval    time.Duration
	origin      time.Duration // the first sample's time
	activity    stacks.Activity

	processNames map[int]string
	threads      stacks.Interner[stacks.Thread]

	round stacks.Round
	seen  map[int]bool // the round's threads, by id
}

func newRounds(each func(stacks.Round) error) rounds {
	return rounds{
		each: each, info: stacks.Info{Engine: Engine},
		processNames: map[int]string{}, seen: map[int]bool{},
	}
}

func (r *rounds) add(s sample) {
	if s.pid != 0 && (s.pid == s.tid || r.processNames[s.pid] == "") {
		r.processNames[s.pid] = s.name
	}
	if r.calibrated {
		r.place(s)
		return
	}
	r.early = append(r.early, s)
	if len(r.early) == lookahead {
		r.calibrate()
	}
}

// finish hands on what is left at the end of the file.
func (r *rounds) finish() {
	if len(r.early) > 0 {
		r.calibrate()
	}
	if len(r.round.Samples) > 0 {
		r.endRound()
	}
}

// calibrate learns from the early samples how to weigh and group all of them, and then places those.
func (r *rounds) calibrate() {
	first := r.early[0]
	for _, s := range r.early {
		r.usualPeriod += float64(s.period)
	}
	r.usualPeriod /= float64(len(r.early))
	if cpuTimeEvent.MatchString(first.event) {
		r.activity = stacks.OnCPU
	}
	if first.hasTime {
		r.origin = first.time
		r.info.Start = cmp.Or(r.boot, time.Unix(0, 0).UTC()).Add(r.origin)
		r.interval = usualGap(r.early)
		if clockEvent.MatchString(first.event) && first.period > 0 {
			r.interval = time.Duration(min(r.usualPeriod, float64(time.Hour)))
		}
		r.interval = max(r.interval, minInterval)
	}
	r.calibrated = true
	for _, s := range r.early {
		r.place(s)
	}
	r.early = nil
}

// usualGap returns the median time between two samples of the same thread.
func usualGap(samples []sample) time.Duration {
	var gaps []time.Duration
	latest := map[int]time.Duration{}
	for _, s := range samples {
		if before, ok := latest[s.tid]; ok && s.time > before {
			gaps = append(gaps, s.time-before)
		}
		latest[s.tid] = s.time
	}
	if len(gaps) == 0 {
		return defaultInterval
	}
	slices.Sort(gaps)
	return min(gaps[(len(gaps)-1)/2], time.Hour)
}

func (r *rounds) place(s sample) {
	var at time.Duration
	if r.interval > 0 {
		at = max(0, s.time-r.origin)
	}
	isLater := r.interval > 0 && (at-r.round.Time).Abs() >= r.interval
	// Every CPU's idle thread has the id 0.
	if len(r.round.Samples) > 0 && (isLater || s.tid != 0 && r.seen[s.tid] || len(r.round.Samples) == maxRound) {
		r.endRound()
		r.fillGap(at)
		r.round.Time = at
	}
	r.seen[s.tid] = true
	r.info.Samples++
	r.round.Samples = append(r.round.Samples, stacks.Sample{
		Thread: r.thread(s.header), Stack: s.process, Kernel: s.kernel, Count: r.weight(s.period), Activity: r.activity,
	})
}

// weight returns what a sample counts. perf varies the period to keep up its rate, so a true share
// is one of periods. They are scaled so that an average sample counts 1, since diff takes counts
// for numbers of samples when it judges noise.
func (r *rounds) weight(period uint64) float64 {
	const steps = 1000 // three decimals keep the reports readable
	if period == 0 || r.usualPeriod == 0 {
		return 1
	}
	return max(1, math.Round(steps*float64(period)/r.usualPeriod)) / steps
}

// fillGap hands on an empty round for each interval in which nothing ran. Without them, a timeline
// would show the last samples as lasting until the next.
func (r *rounds) fillGap(until time.Duration) {
	for n := 0; n < maxEmptyRounds && r.interval > 0 && until-r.round.Time > r.interval*3/2; n++ {
		r.round.Time += r.interval
		r.endRound()
	}
}

func (r *rounds) endRound() {
	if r.err == nil {
		r.info.Rounds++
		r.info.Duration = max(r.info.Duration, r.round.Time+r.interval)
		r.err = r.each(r.round)
	}
	r.round.Samples = r.round.Samples[:0]
	clear(r.seen)
}

// thread returns the header's thread. Without a pid, the thread's name is all that is known of its process.
func (r *rounds) thread(h header) *stacks.Thread {
	return r.threads.Intern(stacks.Thread{PID: h.pid, TID: h.tid, Name: h.name, Process: cmp.Or(r.processNames[h.pid], h.name)})
}
