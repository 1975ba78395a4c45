package threads

import (
	"cmp"
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/walk"
)

// NameSource knows the names that a runtime such as Python has for threads, which the kernel does not know.
type NameSource interface {
	// ThreadNames returns the names by thread id, as the process itself sees those, with the main thread under 0.
	// It returns nil if it has no news, and an empty map if the process has no such runtime. urgent says that a
	// thread has started of late.
	ThreadNames(process *walk.Process, urgent bool) map[int]string
}

// runtimeNames is what a NameSource has said of a process.
type runtimeNames struct {
	byID map[int]string
	// asked says that the source was asked before.
	asked bool
	// unnamedSince is when a thread last started. It is zero once all have names.
	unnamedSince time.Time
	// stirred says that a thread has got a new sample since the last round. Names change only while threads run,
	// so the source is asked no more after askUntil.
	stirred  bool
	askUntil time.Time
}

// refreshNames passes new names on to the threads. A thread gets its name only a moment after it has started.
func (r *Roster) refreshNames(p *Process, now time.Time) {
	const patience = time.Second
	const slowestAnswer = 3 * time.Second // A source may put off reading the names for that long.
	if p.names.stirred || !p.names.asked {
		p.names.stirred = false
		p.names.askUntil = now.Add(slowestAnswer)
	}
	if r.Names == nil || now.After(p.names.askUntil) {
		return
	}
	names := r.Names.ThreadNames(p.Code, !p.names.asked || now.Sub(p.names.unnamedSince) < patience)
	p.names.asked = true
	if names == nil || len(names) == 0 && len(p.names.byID) == 0 {
		return
	}
	p.names.byID = names
	if len(names) >= len(p.threads) {
		p.names.unnamedSince = time.Time{}
	}
	r.showAgain(p)
}

// shownName returns the runtime's name for the thread, or else the kernel's. A thread keeps that name when the runtime
// forgets it, since samples may be of a time before it ended.
func (t *Thread) shownName() string {
	names := t.Process.names.byID
	switch {
	case len(names) == 0:
		t.runtimeName = ""
	case t.TID == t.Process.PID:
		t.runtimeName = cmp.Or(names[0], t.runtimeName)
	default:
		if t.innerTID == 0 {
			status, _ := proc.ReadStatus(t.TID)
			t.innerTID = cmp.Or(int(status.InnerTID), -1)
		}
		t.runtimeName = cmp.Or(names[t.innerTID], t.runtimeName)
	}
	return cmp.Or(t.runtimeName, t.Name)
}
