package threads

import (
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/waits"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// Process is a process on the roster.
type Process struct {
	*proc.Process
	Name string
	// Code is empty until an engine has it read the mappings.
	Code *walk.Process

	threads map[int]*Thread
	// waits is nil until one of its threads has slept.
	waits *waits.Process
	// readerGone says that the thread through which Code reads has ended, and that there is no other yet.
	readerGone bool
	// named says that it was asked for by its pid, and listed is its entry among the processes of the run.
	named      bool
	listed     *stacks.Process
	identities stacks.Cache[stacks.Thread, *stacks.Thread]

	names runtimeNames

	title string
	// titleRead and titleChanged are the rounds in which the title was last read, and last found changed.
	titleRead, titleChanged int
}

// Find returns the process's thread with an id, or nil.
func (p *Process) Find(tid int) *Thread { return p.threads[tid] }

// HasExited says whether the process has no living thread left.
func (p *Process) HasExited() bool {
	if p.CountThreads() <= 0 {
		return true
	}
	_, alive := proc.LiveThread(p.PID)
	return !alive
}

// intern keeps a server that switches between a few titles from making a new identity at each switch.
func (p *Process) intern(identity stacks.Thread) *stacks.Thread {
	const maxIdentities = 64
	return p.identities.Load(identity, func(t stacks.Thread) *stacks.Thread { return &t }, maxIdentities)
}

// Describe notes a process's name, and its command line, which changes with that at an exec.
func (r *Roster) Describe(p *Process, name string) {
	p.Name = name
	r.Relist(p, name)
	r.readTitle(p)
	r.showAgain(p)
}

// Relist describes a process anew among those of the run.
func (r *Roster) Relist(p *Process, name string) {
	p.listed = r.meter.List(p.listed, stacks.Process{PID: p.PID, Name: name, Command: proc.Command(p.PID)})
}

// Rename is for an engine that knows a process's name and title at each round. A title of "" is not known.
func (r *Roster) Rename(p *Process, name, title string) {
	if title == "" {
		title = p.title
	}
	if name != p.Name || title != p.title {
		p.Name = name
		p.title = title
		r.showAgain(p)
	}
}

// Ran says that a thread of the process has run since the last round, and so may have changed its title.
// A title that has long stayed the same is read less often.
func (r *Roster) Ran(p *Process) {
	const long, roundsApart = 500, 16
	wait := 1
	if r.round-p.titleChanged > long {
		wait = roundsApart
	}
	if r.round-p.titleRead >= wait && r.readTitle(p) {
		r.showAgain(p)
	}
}

func (r *Roster) readTitle(p *Process) (changed bool) {
	title := p.Title()
	p.titleRead = r.round
	if title == p.title || title == "" { // A process that is exiting has none.
		return false
	}
	p.title = title
	p.titleChanged = r.round
	return true
}

// showAgain passes a change of the process's name or title on to all its threads.
func (r *Roster) showAgain(p *Process) {
	for _, t := range p.threads {
		r.SetSample(t, t.shown)
	}
}

// Code returns the code of every process.
func (r *Roster) Code() (all []*walk.Process) {
	for _, p := range r.order {
		all = append(all, p.Code)
	}
	return all
}
