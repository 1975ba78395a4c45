// Package threads knows which processes and threads there are, and what the rounds say of each at present.
package threads

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/osthread"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/waits"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// ErrExited ends a run whose processes have all exited.
var ErrExited = errors.New("the process exited")

// Targets says what to sample, beyond the processes that are given by their pids.
type Targets struct {
	// Follow is the name of a process that is looked for whenever there is none.
	Follow string
	// Group may be set, and gives the processes for as long as the run lasts.
	Group *Group
	// Children adds the descendants.
	Children  bool
	Selection stacks.Selection
	// Exited may be set, and is told of the end of each process that is not just a descendant, and of the last
	// process of a control group.
	Exited func(stacks.Process)
}

// Listener is an engine, as far as it must know who comes and goes.
type Listener interface {
	// ProcessAdded may refuse the process.
	ProcessAdded(p *Process) error
	ProcessRemoved(p *Process)
	ThreadRemoved(t *Thread)
}

// Roster belongs to the sampling goroutine.
type Roster struct {
	// Names may be nil.
	Names NameSource

	targets  Targets
	listener Listener
	library  *module.Cache
	meter    *meter.Meter

	processes map[int]*Process
	// order holds the processes as they came.
	order []*Process
	// threads holds those of all processes, by id.
	threads map[int]*Thread
	lastKey int
	// round counts the rounds, and changes is the one being taken.
	round   int
	changes []rounds.Change
	// failure is why the last process that left could no longer be sampled, or nil if it exited.
	failure error

	waits waits.Tracker

	// followed is the process of Targets.Follow, and nextSearch is when to look for it if there is none.
	followed   *Process
	nextSearch time.Time
}

// NewRoster returns an empty roster.
func NewRoster(targets Targets, library *module.Cache, meter *meter.Meter) *Roster {
	return &Roster{targets: targets, library: library, meter: meter, processes: map[int]*Process{}, threads: map[int]*Thread{}}
}

// Open adds processes and the targets that exist now, and from then on tells the listener of every change.
func (r *Roster) Open(pids []int, listener Listener) error {
	r.listener = listener
	for _, pid := range pids {
		p, err := r.open(pid)
		if err != nil {
			return fmt.Errorf("attach to %d: %w", pid, err)
		}
		p.named = true
	}
	if r.targets.Group != nil {
		r.ScanGroup()
	}
	r.AddDescendants()
	r.follow()
	return nil
}

// Processes returns the processes as they came. The slice must not be changed.
func (r *Roster) Processes() []*Process { return r.order }

// WantsChildren says whether descendants are sampled too.
func (r *Roster) WantsChildren() bool { return r.targets.Children || r.targets.Group != nil }

func (r *Roster) open(pid int) (*Process, error) {
	files, err := proc.Open(pid)
	if err != nil {
		return nil, err
	}
	name, _ := files.Name()
	tid, _ := proc.LiveThread(pid)
	return r.admit(files, name, r.library.NewSpace(tid))
}

func (r *Roster) admit(files *proc.Process, name string, space *module.Space) (*Process, error) {
	p := &Process{
		Process: files, Code: walk.NewProcess(space),
		threads: map[int]*Thread{},
	}
	if err := r.listener.ProcessAdded(p); err != nil {
		space.Close()
		files.Close()
		return nil, err
	}
	r.processes[p.PID] = p
	r.order = append(r.order, p)
	r.Describe(p, name)
	return p, nil
}

// AddChild adds a process that a member has forked, with its parent's name and code, even if it has exited
// since. It says whether it could.
func (r *Roster) AddChild(parent *Process, pid int) bool {
	files, err := proc.Open(pid)
	if proc.Gone(err) {
		files, err = proc.Exited(pid), nil
	}
	if err == nil {
		_, err = r.admit(files, parent.Name, parent.Code.Fork(pid))
	}
	if err != nil {
		r.meter.Note("some children were left out: %v", proc.Explain(pid, err))
	}
	return err == nil
}

// AddDescendants adds the present descendants of all processes, if those are wanted.
func (r *Roster) AddDescendants() {
	for i := 0; r.targets.Children && i < len(r.order); i++ { // The children join it meanwhile.
		pid := r.order[i].PID
		for _, tid := range proc.ThreadIDs(pid) {
			r.AddChildrenOf(pid, tid)
		}
	}
}

// AddChildrenOf adds a thread's new children, if those are wanted. pmprof itself may be among them.
func (r *Roster) AddChildrenOf(pid, tid int) {
	if !r.targets.Children {
		return
	}
	for _, child := range proc.Children(pid, tid) {
		if r.processes[child] != nil || child == os.Getpid() {
			continue
		}
		if _, alive := proc.LiveThread(child); !alive {
			continue
		}
		if _, err := r.open(child); err != nil && !proc.Gone(err) {
			r.meter.Note("some children were left out: %v", err)
		}
	}
}

// follow looks for the process that is followed, now and then while there is none.
func (r *Roster) follow() {
	// A search reads every process's status, so on a large host it is done less often.
	const leastWait, longestWait, share = 200 * time.Millisecond, 5 * time.Second, 50
	start := time.Now()
	if r.targets.Follow == "" || r.followed != nil || start.Before(r.nextSearch) {
		return
	}
	before := osthread.CPUTime()
	// A restarted server may have forked already, so a match whose parent matches too never counts.
	pid, err := proc.Find(r.targets.Follow, true)
	r.nextSearch = start.Add(min(max(leastWait, share*(osthread.CPUTime()-before)), longestWait))
	if err == nil && r.processes[pid] == nil {
		if err = proc.CheckReadable(pid); err == nil {
			r.followed, err = r.open(pid)
		}
		r.AddDescendants()
	}
	if err != nil && !errors.Is(err, proc.ErrNoSuchName) && !proc.Gone(err) {
		r.meter.Note("the process could not be followed for a while: %v", err)
	}
}

// RemoveProcess takes a process off the roster. failure is why it cannot be sampled, or nil if it has exited.
func (r *Roster) RemoveProcess(p *Process, failure error) {
	r.failure = nil
	if failure != nil {
		r.failure = fmt.Errorf("process %d can no longer be sampled: %w", p.PID, failure)
	}
	for _, t := range p.threads {
		r.Remove(t)
	}
	r.listener.ProcessRemoved(p)
	p.waits.Close()
	p.Code.Close()
	p.Close()
	if r.processes[p.PID] == p { // Under an engine that takes its rounds late, the pid may have passed on.
		delete(r.processes, p.PID)
	}
	r.order = slices.DeleteFunc(r.order, func(other *Process) bool { return other == p })
	lastOfGroup := r.targets.Group != nil && len(r.order) == 0
	if (p.named || p == r.followed || lastOfGroup) && failure == nil && r.targets.Exited != nil {
		r.targets.Exited(*p.listed)
	}
	if p == r.followed {
		r.followed = nil
	}
	if failure != nil && !r.ended() {
		r.meter.Note("process %d can no longer be sampled: %v", p.PID, failure)
	}
}

func (r *Roster) ended() bool {
	return len(r.order) == 0 && r.targets.Follow == "" && r.targets.Group == nil
}

// BeginRound starts a round.
func (r *Roster) BeginRound() {
	r.round++
	r.follow()
	now := time.Now()
	for _, p := range r.order {
		p.Code.Tick()
		r.refreshNames(p, now)
	}
	r.waits.BeginRound()
}

// EndRound returns how the threads differ from the round before. Once no process is left there is no
// round, but ErrExited or the failure that took the last one away.
func (r *Roster) EndRound() ([]rounds.Change, error) {
	r.refreshWaits()
	changes := r.changes
	r.changes = nil
	if err := r.Err(); err != nil {
		return nil, err
	}
	return changes, nil
}

// Err returns nil while there is a process to sample or to wait for.
func (r *Roster) Err() error {
	if !r.ended() {
		return nil
	}
	return cmp.Or(r.failure, ErrExited)
}

// Close takes every process off the roster.
func (r *Roster) Close() {
	r.targets.Exited = nil
	for len(r.order) > 0 {
		r.RemoveProcess(r.order[len(r.order)-1], nil)
	}
}
