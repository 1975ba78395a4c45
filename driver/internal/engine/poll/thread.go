package poll

import (
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// thread adds what polling needs to a thread of the roster.
type thread struct {
	*threads.Thread
	// seen is the thread's sample as it was last read. If reusable is set, it holds until runs changes.
	seen     threads.Sample
	reusable bool
	runs     proc.Runs
	// readWhileLocked says that seen lacks its stack, because the address space was locked.
	readWhileLocked bool
	// lastRan is the last round in which the thread was found to have run.
	lastRan  int
	ioWorker bool
	ledger   ledger
}

// update reads a thread's name and state, and its stack unless it has slept.
func (p *Poller) update(t *thread, slept bool) (err error) {
	if t.Name, err = t.Thread.Thread.Name(); err != nil {
		return err
	}
	if t.TID == t.Process.PID && t.Name != t.Process.Name {
		p.Roster.Describe(t.Process, t.Name)
		clear(t.ledger.latest[:]) // No stack from before an exec may stand in for one after it.
	}
	t.reusable = true
	switch {
	case !p.Roster.Selects(t.Thread):
		t.seen = threads.Sample{}
		if !slept && !t.ioWorker {
			_, err = t.Syscall() // Only this file tells that a main thread has exited.
		}
	case t.ioWorker:
		err = t.readIOWorker()
	default:
		err = p.read(t, slept && t.seen.Reading != nil)
	}
	if err == nil && !slept {
		t.lastRan = p.round
		p.Roster.Ran(t.Process)
		p.Roster.AddChildrenOf(t.Process.PID, t.TID)
	}
	return err
}

func (t *thread) readIOWorker() error {
	letter, err := t.State()
	if t.seen.Reading == nil {
		t.seen.Reading = rounds.Finished(rounds.Result{Addresses: walk.IOWorker})
	}
	t.seen.Activity = activityOf(letter)
	t.reusable = letter != 'R'
	return err
}

// read learns the thread's state before anything touches the thread. It leaves a thread in a state that is
// not selected alone. sameStack says that the last reading is still good.
func (p *Poller) read(t *thread, sameStack bool) error {
	const sleeperTries = 3
	for tries := 1; ; tries++ {
		call, err := t.Syscall()
		if err != nil {
			return err
		}
		if sameStack && call != nil && t.seen.State() == stacks.Waiting {
			return nil
		}
		sample := p.stateOf(t, call)
		t.reusable = sameStack || call != nil
		if sameStack {
			sample.Reading = t.seen.Reading
		}
		if sameStack || !p.Roster.SelectsState(sample.State()) {
			t.seen = sample
			return nil
		}
		p.Roster.Examine(t.Thread, sample)
		sleep := sample.Sleep
		// A thread that keeps waking while we copy it is treated as a running one, and stopped. We try for
		// longer if it would notice that.
		if call != nil && tries > sleeperTries && (call.SurvivesStop() || tries > 4*sleeperTries) {
			t.reusable = false
			sleep = nil
		}
		var volatile bool
		if sample.Reading, volatile = p.readStack(t, sleep); sample.Reading != nil {
			t.reusable = t.reusable && !volatile
			t.seen = sample
			return nil
		}
		if t.runs, err = t.Runs(); err != nil {
			return err
		}
	}
}

// readStack is Reader.Read, unless the process's memory cannot be read. Then no thread is stopped.
func (p *Poller) readStack(t *thread, sleep *proc.Sleep) (reading *rounds.Reading, volatile bool) {
	if !p.locked {
		reading, volatile = p.reader.Read(t.Thread, sleep)
		p.locked = proc.Locked(t.Process.PID)
	}
	if t.readWhileLocked = p.locked; p.locked {
		return rounds.Finished(p.Roster.LockedResult(t.Process.PID, t.TID, sleep != nil)), false
	}
	return reading, volatile
}

// stateOf returns a sample without a reading. A thread in a tracer's stop (state t) does not count as stopped
// if the stop is ours: one that is still under way keeps the earlier state, and gdb also stops each thread that
// takes a signal or starts another thread, which only running threads do.
func (p *Poller) stateOf(t *thread, call *proc.Syscall) threads.Sample {
	if call == nil {
		return threads.Sample{Activity: stacks.RunningActivity}
	}
	sample := threads.Sample{Sleep: &proc.Sleep{Syscall: *call, Runs: t.runs}}
	switch letter, _ := t.State(); {
	case letter == 't' && t.seen.Reading != nil && !t.seen.Reading.IsFinished():
		sample.Activity = t.seen.Activity
	case letter == 't' && p.Traced:
		sample.Activity = stacks.RunningActivity
	case letter == 'R': // It has just woken, most likely from an ordinary sleep.
		sample.Activity = stacks.Sleeping
	default:
		sample.Activity = activityOf(letter)
	}
	return sample
}

// activityOf translates the kernel's letter for a state. R does not tell whether the thread has a CPU.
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
