package threads

import (
	"slices"
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Reader is an engine that reads one thread at a time, when it is asked to.
type Reader interface {
	// Read starts reading a thread that is in a sleep, or running if that is nil. It returns no reading if
	// the thread woke meanwhile. volatile says that the reading must not be reused while the thread sleeps
	// on, as when it holds captured values.
	Read(t *Thread, sleep *proc.Sleep) (reading *rounds.Reading, volatile bool)
	// Serve is called often within a round, for the threads that have stopped meanwhile.
	Serve()
}

// Poller takes rounds by asking /proc which threads have run, and a Reader about only those.
type Poller struct {
	Roster *Roster
	Reader Reader
	// Traced says that the engine stays attached between samples, and so stops threads for reasons of its own.
	Traced bool

	// visited counts the threads of this round so far, and population those of the last.
	visited, population int
	now                 time.Time
	skew                skew
}

// polled is what a Poller knows of a thread.
type polled struct {
	// seen is the thread's sample as it was last read. It holds while resting is set and runs stays the same.
	seen    Sample
	resting bool
	runs    proc.Runs
	// ran is the last round in which the thread was found to have run.
	ran      int
	ioWorker bool
	ledger   ledger
}

// Round samples each selected thread once.
func (p *Poller) Round(now time.Time) ([]rounds.Change, error) {
	p.now = now
	p.population = p.visited
	p.visited = 0
	r := p.Roster
	r.waits.Serve = p.Reader.Serve
	r.BeginRound()
	for i := 0; i < len(r.order); { // Children join it meanwhile.
		process := r.order[i]
		// A process can be without threads for a moment, while an exec gives its thread a new id.
		if failure := p.visitProcess(process); failure != nil || len(process.threads) == 0 && process.HasExited() {
			r.RemoveProcess(process, failure)
		} else {
			i++
		}
	}
	p.skew.note(r)
	return r.EndRound()
}

// visitProcess returns why the process can no longer be sampled, if it cannot.
func (p *Poller) visitProcess(process *Process) (failure error) {
	ended := func(t *Thread, refresh bool) bool {
		err := p.visit(t, refresh)
		if err != nil {
			p.Roster.Remove(t)
		}
		if err != nil && !proc.Gone(err) && failure == nil {
			failure = proc.Explain(t.TID, err)
		}
		return err != nil
	}
	before := len(process.order)
	process.order = slices.DeleteFunc(process.order, func(t *Thread) bool { return ended(t, p.refreshDue(t)) })
	if process.CountThreads() == process.countKnownThreads() && len(process.order) == before && before > 0 {
		return failure
	}
	for _, tid := range process.Threads() {
		if process.Find(tid) != nil {
			continue
		}
		t := p.Roster.Add(process, tid)
		t.polled.ioWorker = t.IsIOWorker()
		if !ended(t, true) {
			process.order = append(process.order, t)
		}
	}
	return failure
}

// countKnownThreads returns what CountThreads gives if no thread is new. The kernel counts the main thread even
// after its end. Any other that is ending must not count, or a new one could take its place unnoticed.
func (p *Process) countKnownThreads() int {
	if p.Find(p.PID) == nil {
		return len(p.order) + 1
	}
	return len(p.order)
}

// refreshDue says whether it is a thread's turn to have its state and name read. A sleeper can be woken,
// or renamed by another thread, without running; but reading that costs five times what a look at
// schedstat does. So among many threads each has a turn only every so many rounds, as has one that has
// slept for long.
func (p *Poller) refreshDue(t *Thread) bool {
	const perRound, longestWait, long, waitAfterLong = 8, 100, 100, 16
	wait := min(max(p.population/perRound, 1), longestWait)
	if p.Roster.round-t.polled.ran > long {
		wait = max(wait, waitAfterLong)
	}
	p.visited++
	return (p.Roster.round+p.visited)%wait == 0
}

// visit samples a thread, unless it has slept since its last sample. refresh has its name and state read even so.
func (p *Poller) visit(t *Thread, refresh bool) error {
	p.Reader.Serve()
	runs, err := t.Runs()
	if err != nil {
		return err
	}
	known := &t.polled
	lostItsReading := known.seen.Reading != nil && known.seen.Reading.IsEmpty()
	slept := known.resting && runs.Same(known.runs) && !lostItsReading
	if !slept || refresh {
		known.runs = runs
		if err := p.update(t, slept); err != nil {
			return err
		}
	}
	sample := known.seen
	if !p.Traced && sample.State() != stacks.Unknown {
		sample = known.ledger.weigh(sample, runs, p.now)
		p.skew.add(&known.ledger)
	}
	if sample != t.shown || !slept || refresh {
		p.Roster.SetSample(t, sample)
	}
	return nil
}

// update reads a thread's name and state, and its stack unless it has slept.
func (p *Poller) update(t *Thread, slept bool) (err error) {
	if t.Name, err = t.Thread.Name(); err != nil {
		return err
	}
	if t.TID == t.Process.PID && t.Name != t.Process.Name {
		p.Roster.Describe(t.Process, t.Name)
	}
	known := &t.polled
	known.resting = true
	switch {
	case !p.Roster.Selects(t):
		known.seen = Sample{}
		if !slept && !known.ioWorker {
			_, err = t.Syscall() // Only this tells of a main thread that has exited.
		}
	case known.ioWorker:
		err = p.readIOWorker(t)
	default:
		err = p.read(t, slept && known.seen.Reading != nil)
	}
	if err == nil && !slept {
		known.ran = p.Roster.round
		p.Roster.Ran(t.Process)
		p.Roster.addChildren(t.Process.PID, t.TID)
	}
	return err
}

func (p *Poller) readIOWorker(t *Thread) error {
	letter, err := t.State()
	seen := &t.polled.seen
	if seen.Reading == nil {
		seen.Reading = rounds.Finished(rounds.Result{Addresses: walk.IOWorker})
	}
	seen.Activity = activityOf(letter)
	if letter == 'R' {
		t.polled.resting = false
	}
	return err
}

// read learns the thread's state before anything touches the thread. It leaves a thread in a state that is
// not selected alone. holds says that the last reading is still good.
func (p *Poller) read(t *Thread, holds bool) error {
	const sleeperTries = 3
	known := &t.polled
	for tries := 1; ; tries++ {
		call, err := t.Syscall()
		if err != nil {
			return err
		}
		if holds && call != nil && known.seen.State() == stacks.Waiting {
			return nil
		}
		sample := p.stateOf(t, call)
		known.resting = holds || call != nil
		if holds {
			sample.Reading = known.seen.Reading
		}
		if holds || !p.Roster.SelectsState(sample.State()) {
			known.seen = sample
			return nil
		}
		p.Roster.Examine(t, sample)
		sleep := sample.Sleep
		// A thread that keeps waking as we read it is as good as running, where a stop can do it no harm.
		if call != nil && tries > sleeperTries && (call.SurvivesStop() || tries > 4*sleeperTries) {
			known.resting = false
			sleep = nil
		}
		var volatile bool
		if sample.Reading, volatile = p.Reader.Read(t, sleep); sample.Reading != nil {
			known.resting = known.resting && !volatile
			known.seen = sample
			return nil
		}
		if known.runs, err = t.Runs(); err != nil {
			return err
		}
	}
}

// stateOf returns a sample without a reading. It is not misled by a tracer's stop: one of our own that is
// still under way changes nothing, and gdb also stops each thread that takes a signal or starts another,
// as running threads do.
func (p *Poller) stateOf(t *Thread, call *proc.Syscall) Sample {
	if call == nil {
		return Sample{Activity: stacks.RunningActivity}
	}
	sleep := &proc.Sleep{Syscall: *call, Runs: t.polled.runs}
	last := t.polled.seen
	letter, _ := t.State()
	switch {
	case letter == 't' && last.Reading != nil && !last.Reading.IsFinished():
		return Sample{Activity: last.Activity, Sleep: sleep}
	case letter == 't' && p.Traced:
		return Sample{Activity: stacks.RunningActivity, Sleep: sleep}
	case letter == 'R': // It has just woken, most likely from an ordinary sleep.
		letter = 'S'
	}
	return Sample{Activity: activityOf(letter), Sleep: sleep}
}

// activityOf takes a state's letter. R does not tell whether the thread has a CPU.
func activityOf(letter byte) stacks.Activity {
	switch letter {
	case 'R':
		return stacks.RunningActivity
	case 'S', 'I':
		return stacks.Sleeping
	case 'D':
		return stacks.Uninterruptible
	case 'T', 't':
		return stacks.Stopped
	}
	return stacks.WaitingActivity
}
