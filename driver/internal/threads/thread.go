package threads

import (
	"time"

	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/waits"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Thread is a thread on the roster.
type Thread struct {
	*proc.Thread
	Process *Process
	Name    string
	// Pauses is what its stops have cost it.
	Pauses meter.Account

	key int
	// innerTID is its id in its own pid namespace, once that was needed.
	innerTID int
	// runtimeName is the name that a NameSource has given it, or "".
	runtimeName string
	// shown is its sample in the rounds at present, and identity says there whose sample that is.
	shown    Sample
	identity *stacks.Thread
	// sleep is what the shown sample waits for, or nil.
	sleep    *waits.Sleep
	examined examined
}

// Sample is what a round says of a thread. Without a Reading, the thread is not in the round.
type Sample struct {
	Reading  *rounds.Reading
	Activity stacks.Activity
	// Sleep is where a waiting thread is, if that is known. Each sleep has one of its own.
	Sleep *proc.Sleep
}

// State says whether the thread was running or waiting.
func (s Sample) State() stacks.State { return s.Activity.State() }

// Shown returns the thread's sample in the rounds at present.
func (t *Thread) Shown() Sample { return t.shown }

// Selects says whether a thread is wanted, whatever its state.
func (r *Roster) Selects(t *Thread) bool {
	return r.targets.Selection.Thread(&stacks.Thread{TID: t.TID, Name: t.shownName()})
}

// SelectsState says whether samples in a state are wanted.
func (r *Roster) SelectsState(state stacks.State) bool {
	wanted := r.targets.Selection.State
	return wanted == stacks.Unknown || wanted == state
}

// SetSample makes a sample the thread's own, in this round and until the next call. Every sample of
// every engine for local processes passes here.
func (r *Roster) SetSample(t *Thread, sample Sample) {
	if !r.SelectsState(sample.State()) {
		sample.Reading = nil
	}
	t.Process.names.stirred = true
	r.followWait(t, sample)
	renamed := t.identify()
	unchanged := sample == t.shown && !renamed
	absent := sample.Reading == nil && t.shown.Reading == nil
	t.shown = sample
	if !unchanged && !absent {
		r.changes = append(r.changes, t.change())
	}
}

func (t *Thread) change() rounds.Change {
	return rounds.Change{
		Key: t.key, Thread: t.identity, Activity: t.sleep.Activity(t.shown.Activity), Wait: t.sleep.Wait(), Reading: t.shown.Reading,
	}
}

// identify brings the thread's identity up to date, and says whether that has changed.
func (t *Thread) identify() (changed bool) {
	p := t.Process
	now := stacks.Thread{PID: p.PID, TID: t.TID, Name: t.shownName(), Process: p.Name, Title: p.title}
	if t.identity != nil && *t.identity == now {
		return false
	}
	t.identity = p.intern(now)
	return true
}

// Add puts a thread on the roster. It is in no round until SetSample.
func (r *Roster) Add(p *Process, tid int) *Thread {
	r.lastKey++
	t := &Thread{Thread: p.Process.Thread(tid), Process: p, key: r.lastKey}
	p.threads[tid] = t
	r.threads[tid] = t
	p.names.unnamedSince = time.Now()
	if p.readerGone {
		p.Code.TID = tid
		p.readerGone = false
	}
	return t
}

// Remove takes a thread that has ended off the roster, and out of this round.
func (r *Roster) Remove(t *Thread) {
	r.SetSample(t, Sample{})
	r.listener.ThreadRemoved(t)
	t.Close()
	p := t.Process
	delete(p.threads, t.TID)
	delete(r.threads, t.TID)
	if p.Code.TID != t.TID {
		return
	}
	p.readerGone = true
	for tid := range p.threads {
		p.Code.TID = tid
		p.readerGone = false
		break
	}
}

// LockedResult is what can be had of a thread while proc.Locked is true of its process: a root that says so,
// and for a thread that sleeps, the kernel's frames. Read the thread again once the lock is free.
func (r *Roster) LockedResult(pid, tid int, asleep bool) rounds.Result {
	r.meter.Note("some stacks of process %d could not be read, because %v", pid, proc.ErrLocked)
	var frames []stacks.Frame
	if asleep {
		frames = proc.KernelStack(tid)
	}
	return rounds.Result{Named: append(frames, walk.Locked.Sites[0].Frame)}
}
