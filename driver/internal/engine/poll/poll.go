// Package poll takes rounds for the snapshot and gdb engines, which the kernel does not tell what threads do.
// It asks /proc which threads have run, and has the engine read only those.
package poll

import (
	"slices"
	"time"

	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
	"pmprof/stacks"
)

// Reader is an engine that reads one thread at a time, when it is asked to.
type Reader interface {
	// Read starts reading a thread that is in a sleep, or running if that is nil. It returns no reading if
	// the thread woke meanwhile. volatile says that the reading must not be reused while the thread sleeps
	// on, as when it holds captured values.
	Read(t *threads.Thread, sleep *proc.Sleep) (reading *rounds.Reading, volatile bool)
	// Serve is called often within a round, to release the threads that have stopped meanwhile.
	Serve()
}

// Poller takes the rounds of a roster's processes.
type Poller struct {
	Roster *threads.Roster
	// Traced says that the engine stays attached between samples, and so stops threads for reasons of its own.
	Traced bool

	reader Reader
	meter  *meter.Meter
	// threads holds each process's threads, in the order in which they were found.
	threads map[*threads.Process][]*thread
	// round counts the rounds, and now is the time of the present one.
	round int
	now   time.Time
	// visited counts the threads of this round so far, and population those of the last round.
	visited, population int
	// locked says that the process which is being visited has its address space locked.
	locked bool
	skew   skew
}

// New returns a poller whose stacks come from the reader.
func New(roster *threads.Roster, reader Reader, meter *meter.Meter) *Poller {
	roster.CallWhileBusy(reader.Serve)
	return &Poller{Roster: roster, reader: reader, meter: meter, threads: map[*threads.Process][]*thread{}}
}

// Round samples each selected thread once.
func (p *Poller) Round(now time.Time) ([]rounds.Change, error) {
	p.round++
	p.now = now
	p.population = p.visited
	p.visited = 0
	p.Roster.BeginRound()
	for i := 0; i < len(p.Roster.Processes()); { // New children are appended during the loop.
		process := p.Roster.Processes()[i]
		failure := p.visitProcess(process)
		// A live process can be without threads for a moment, while an exec gives its thread a new id.
		if failure != nil || len(p.threads[process]) == 0 && process.HasExited() {
			p.Roster.RemoveProcess(process, failure)
			delete(p.threads, process)
		} else {
			i++
		}
	}
	p.skew.note(p.meter)
	return p.Roster.EndRound()
}

// visitProcess returns why the process can no longer be sampled, if it cannot.
func (p *Poller) visitProcess(process *threads.Process) (failure error) {
	p.locked = proc.Locked(process.PID)
	ended := func(t *thread, refresh bool) bool {
		err := p.visit(t, refresh)
		if err != nil {
			p.Roster.Remove(t.Thread)
		}
		if err != nil && !proc.Gone(err) && failure == nil {
			failure = proc.Explain(t.TID, err)
		}
		return err != nil
	}
	before := len(p.threads[process])
	live := slices.DeleteFunc(p.threads[process], func(t *thread) bool { return ended(t, p.refreshDue(t)) })
	if before == 0 || len(live) != before || hasNewThreads(process, len(live)) {
		for _, tid := range process.Threads() {
			if process.Find(tid) != nil {
				continue
			}
			t := &thread{Thread: p.Roster.Add(process, tid)}
			t.ioWorker = t.IsIOWorker()
			if !ended(t, true) {
				live = append(live, t)
			}
		}
	}
	p.threads[process] = live
	return failure
}

// hasNewThreads compares the number of live threads that we know with the kernel's count, which includes
// the main thread even after its end.
func hasNewThreads(process *threads.Process, known int) bool {
	if process.Find(process.PID) == nil {
		known++
	}
	return process.CountThreads() != known
}

// refreshDue says whether it is a thread's turn to have its state and name read. A sleeper can be woken, or
// renamed by another thread, without running. Reading that costs five times as much as schedstat, so many
// threads take turns, and a thread that has slept for long gets a turn less often.
func (p *Poller) refreshDue(t *thread) bool {
	const turnsPerRound, longestWait, longSleep, waitInLongSleep = 8, 100, 100, 16
	wait := min(max(p.population/turnsPerRound, 1), longestWait)
	if p.round-t.lastRan > longSleep {
		wait = max(wait, waitInLongSleep)
	}
	p.visited++
	return (p.round+p.visited)%wait == 0
}

// visit samples a thread, unless it has slept since its last sample. refresh has its name and state read even so.
func (p *Poller) visit(t *thread, refresh bool) error {
	p.reader.Serve()
	runs, err := t.Runs()
	if err != nil {
		return err
	}
	lostItsReading := t.seen.Reading != nil && t.seen.Reading.IsEmpty()
	unlocked := t.readWhileLocked && !p.locked
	slept := t.reusable && runs.Same(t.runs) && !lostItsReading && !unlocked
	if !slept || refresh {
		t.runs = runs
		if err := p.update(t, slept); err != nil {
			return err
		}
	}
	sample := t.seen
	if !p.Traced && sample.State() != stacks.Unknown {
		sample = t.ledger.weigh(sample, runs, p.now)
		p.skew.add(&t.ledger)
	}
	if sample != t.Shown() || !slept || refresh {
		p.Roster.SetSample(t.Thread, sample)
	}
	return nil
}
