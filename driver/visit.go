package driver

import (
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/round"
	"pmprof/stacks"
)

// seated is a thread on the roster.
type seated struct {
	round.Thread
	seat round.Seat
	// last is what the rounds now say of it.
	last round.Change
	// resting says that its sample, or its absence, holds until runs changes.
	resting bool
	runs    proc.Runs
	// ran is the last round in which it was found to have run.
	ran   int
	audit audit
}

// visit samples a thread, unless it has slept since its last sample, and says whether it lives.
// refresh has its name and state read even so.
func (r *roster) visit(m *member, t *seated, refresh bool) bool {
	r.engine.Poll()
	runs, err := t.Runs()
	slept := t.resting && runs.Same(t.runs) && !t.Volatile && !empty(t.last.Shot)
	if err == nil && (!slept || refresh) {
		err = r.look(m, t, runs, slept)
	}
	if err == nil {
		if t.last.State != stacks.Unknown {
			t.audit.add(r.now, runs.Nanoseconds, t.last.State == stacks.Running)
		}
		return true
	}
	if !proc.Gone(err) {
		m.barred = true
		r.meter.Note("process %d can no longer be sampled: %v", m.PID, cause(t.TID, err))
	}
	r.unseat(m, t)
	return false
}

func empty(shot *round.Shot) bool { return shot != nil && shot.Finished() && shot.Empty() }

func cause(tid int, err error) error {
	if denied := proc.CheckPermission(tid); denied != nil {
		return denied
	}
	return err
}

func (r *roster) unseat(m *member, t *seated) {
	if t.last.Shot != nil {
		r.changes = append(r.changes, round.Change{Seat: &t.seat})
	}
	if t.audit.underseen() {
		r.meter.Note("some threads were seen waiting far more often than they were, as when pmprof takes the CPU of a thread that they wait for; give it an idle CPU with taskset")
	}
	r.engine.Forget(&t.Thread)
	t.Close()
	delete(m.known, t.TID)
}

func (r *roster) look(m *member, t *seated, runs proc.Runs, slept bool) error {
	name, err := t.Name()
	if err != nil {
		return err
	}
	if t.TID == m.PID && name != m.name {
		r.rename(m, name)
	}
	change := round.Change{Seat: &t.seat, Thread: t.last.Thread}
	if thread := (stacks.Thread{PID: m.PID, TID: t.TID, Name: name, Process: m.name}); change.Thread == nil || *change.Thread != thread {
		change.Thread = new(thread)
	}
	if t.resting, t.runs = true, runs; r.selection.Thread(change.Thread) {
		change.Shot, change.State, err = r.sample(t, slept && t.last.Shot != nil)
	} else if !slept {
		_, err = t.Wait() // only this tells of a main thread that has exited
	}
	if err != nil {
		return err
	}
	if change != t.last && (change.Shot != nil || t.last.Shot != nil) {
		r.changes = append(r.changes, change)
	}
	if t.last = change; !slept {
		t.ran = r.rounds
		r.addChildren(m.PID, t.TID)
	}
	return nil
}

// sample learns the thread's state before it touches the thread. It returns no shot for a state that
// is not selected, and the last one if that still holds.
func (r *roster) sample(t *seated, holds bool) (*round.Shot, stacks.State, error) {
	const sleeperTries = 3
	for tries := 1; ; tries++ {
		wait, err := t.Wait()
		if err != nil {
			return nil, 0, err
		}
		state := r.state(t, wait)
		if t.resting = holds || wait != nil; r.selection.State != stacks.Unknown && r.selection.State != state {
			return nil, state, nil
		}
		if holds {
			return t.last.Shot, state, nil
		}
		if tries > sleeperTries { // it keeps waking as we read it
			t.resting, wait = false, nil
		}
		if shot := r.engine.Sample(&t.Thread, wait, t.runs); shot != nil {
			return shot, state, nil
		}
		if t.runs, err = t.Runs(); err != nil {
			return nil, 0, err
		}
	}
}

// state is not misled by a tracer's stop. One of our own that is still under way changes nothing,
// and gdb also stops each thread that takes a signal or starts another, as running threads do.
func (r *roster) state(t *seated, wait *proc.Wait) stacks.State {
	if wait == nil {
		return stacks.Running
	}
	if pending := t.last.Shot != nil && !t.last.Shot.Finished(); pending || r.traced {
		if letter, _ := t.State(); letter == 't' && pending {
			return t.last.State
		} else if letter == 't' {
			return stacks.Running
		}
	}
	return stacks.Waiting
}
