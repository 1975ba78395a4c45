package kernel

import (
	"cmp"
	"os"
	"slices"
	"time"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/rounds"
)

// inbox holds what the kernel has gathered between rounds.
type inbox struct {
	samples []*bpf.Sample
	// news is what has not been applied yet, and ticks are the walked samples that a round may still use.
	news  []bpf.News
	ticks []tick
	// readUntil is the time up to which all news has been applied.
	readUntil uint64
	// lostBefore is the number of samples that were lost outside the run. The others count what was lost in it.
	lostBefore, lostSamples, lostNews uint64
}

// tick is a clock's sample of a thread.
type tick struct {
	time    uint64
	thread  *thread
	reading *rounds.Reading
}

// drain takes in the kernel's samples and news in the order of their times, so that each sample is walked
// through the code that its process had then. It leaves out the samples that no round from now on can use,
// and returns how many threads were born.
func (e *Engine) drain(now uint64) (births int) {
	in := &e.inbox
	e.drained = time.Now()
	// Later news waits, since a sample from before it may still be on its way.
	in.readUntil = bpf.Now()
	in.samples = e.probes.TakeSamples(in.samples[:0], now-uint64(e.clockPeriod))
	in.news = e.probes.TakeNews(in.news)
	slices.SortFunc(in.samples, func(a, b *bpf.Sample) int { return cmp.Compare(a.Time, b.Time) })
	slices.SortStableFunc(in.news, func(a, b bpf.News) int { return cmp.Compare(a.Time, b.Time) })

	lostNews := uint64(0)
	overflowed := false
	applied := 0
	applyUntil := func(until uint64) {
		for ; applied < len(in.news) && in.news[applied].Time <= until; applied++ {
			news := &in.news[applied]
			lostNews += news.Count
			overflowed = overflowed || news.Kind == bpf.Overflowed
			if e.apply(news) {
				births++
			}
		}
	}
	for _, sample := range in.samples {
		applyUntil(sample.Time)
		e.takeSample(sample)
		e.probes.Recycle(sample)
	}
	applyUntil(in.readUntil)
	in.news = slices.Delete(in.news, 0, applied)
	in.ticks = slices.DeleteFunc(in.ticks, func(t tick) bool { return t.time+uint64(e.clockPeriod) <= now })

	if overflowed {
		e.catchUp()
	}
	if !e.rehearsing {
		e.noteLosses(lostNews)
	}
	return births
}

func (e *Engine) noteLosses(lostNews uint64) {
	in := &e.inbox
	if lostNews > 0 {
		in.lostNews += lostNews
		e.Meter.NoteIf(true, "%d records of new processes and libraries were lost, because the host makes more than pmprof could read; "+
			"some short-lived ones may be missing", in.lostNews)
	}
	if lost := e.probes.LostSamples() - in.lostBefore; lost != in.lostSamples {
		in.lostSamples = lost
		e.Meter.NoteIf(true, "%d samples of running threads were lost, because the kernel's buffer was full; lower the rate", lost)
	}
}

// apply follows a change to a process, and says whether a thread of the roster was born.
func (e *Engine) apply(news *bpf.News) (born bool) {
	p := e.processes[e.roster.Find(news.PID)]
	switch {
	case news.Kind == bpf.Overflowed:
		for _, p := range e.processes {
			p.doubted = true
		}
	case news.Kind == bpf.Throttled:
		e.Meter.Note("the kernel has left out some ticks of the clocks; lower the rate, or raise kernel.perf_event_max_sample_rate")
	case news.Kind == bpf.Born && news.PID != news.Parent:
		return e.addChild(news, p)
	case p == nil:
	case news.Kind == bpf.Born:
		p.activate(e.thread(p, news.TID))
		return true
	case news.Kind == bpf.Replaced:
		p.Code.Replace()
		p.knownSince = max(p.knownSince, news.Time)
		e.roster.Describe(p.Process, news.Name)
	case news.Kind == bpf.Mapped:
		p.Code.Map(news.Mapping, e.roster.Processes()[0].Code.TID)
		p.knownSince = max(p.knownSince, news.Time)
		// Nothing tells of code that is unmapped, whose modules should be closed some time.
		p.readMappingsWithin(10 * time.Second)
	}
	return false
}

// addChild adds a new process, if it is wanted. known is the process of the roster that has its pid, if any.
func (e *Engine) addChild(news *bpf.News, known *process) (added bool) {
	if known != nil && !known.HasExited() { // It was found in /proc first.
		return false
	}
	if known != nil { // Its pid has passed to the new process.
		e.roster.RemoveProcess(known.Process, nil)
	}
	parent := e.roster.Find(news.Parent)
	return parent != nil && e.roster.WantsChildren() && news.PID != os.Getpid() && e.roster.AddChild(parent, news.PID)
}

func (e *Engine) takeSample(sample *bpf.Sample) {
	e.sampleCost = max(e.sampleCost, fixedCost+time.Duration(sample.Size()>>10)*costPerKiB)
	p := e.processes[e.roster.Find(int(sample.PID))]
	// Another library may have lain in the same place. The account makes up for a sample that is dropped.
	if p == nil || sample.TID == 0 || p.doubted || sample.Time < p.knownSince {
		return
	}
	t := e.thread(p, int(sample.TID))
	if t.observed != e.round {
		e.identify(p, t, &sample.Task)
	}
	if e.roster.Selects(t.Thread) {
		if reading := e.readRunning(p, t, sample); reading != nil {
			e.inbox.ticks = append(e.inbox.ticks, tick{sample.Time, t, reading})
		}
	}
	p.activate(t)
}

// dealClockSamples gives the round the last tick of each CPU's clock. The round's time is random, so that is
// a fair sample of what ran there, whatever the periods of the clock and of the process's work.
func (e *Engine) dealClockSamples() {
	for _, tick := range e.inbox.ticks {
		t := tick.thread
		if p := e.processes[t.Process]; p != nil && p.threads[t.TID] == t && tick.time <= e.now {
			// A thread that moved between CPUs can have two. The second serves the next round.
			t.ticks = append(t.ticks[:min(len(t.ticks), 1)], tick.reading)
			p.activate(t)
		}
	}
}
