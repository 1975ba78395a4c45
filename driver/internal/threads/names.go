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
	// It returns nil if it has no news. urgent says that a thread has started of late.
	ThreadNames(process *walk.Process, urgent bool) map[int]string
}

// runtimeNames is what a NameSource has said of a process.
type runtimeNames struct {
	byID map[int]string
	// unnamedSince is when a thread last started, until all have names or a while has passed.
	unnamedSince time.Time
}

// refreshNames passes new names on to the threads. A thread gets its name only a moment after it has started.
func (r *Roster) refreshNames(p *Process) {
	const patience = time.Second
	if r.Names == nil {
		return
	}
	urgent := p.names.byID == nil || time.Since(p.names.unnamedSince) < patience
	names := r.Names.ThreadNames(p.Code, urgent)
	if names == nil {
		return
	}
	p.names.byID = names
	if len(names) >= len(p.threads) {
		p.names.unnamedSince = time.Time{}
	}
	r.showAgain(p)
}

// shownName returns the runtime's name for the thread, or else the kernel's.
func (t *Thread) shownName() string {
	names := t.Process.names.byID
	switch {
	case len(names) == 0:
		return t.Name
	case t.TID == t.Process.PID:
		return cmp.Or(names[0], t.Name)
	case t.innerTID == 0:
		status, _ := proc.ReadStatus(t.TID)
		t.innerTID = cmp.Or(int(status.InnerTID), -1)
	}
	return cmp.Or(names[t.innerTID], t.Name)
}
