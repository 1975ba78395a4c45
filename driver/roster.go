package driver

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/round"
	"pmprof/stacks"
)

// engine reads the stacks of local threads. Its methods without a comment are those of source.
type engine interface {
	Add(pid int) error
	Remove(pid int)
	// Tick starts a round, and Poll must be called often within one.
	Tick()
	Poll()
	// Sample starts reading a thread that is at wait, or running if that is nil. runs was read
	// before wait. It returns nil if the thread woke while it was being read.
	Sample(t *round.Thread, wait *proc.Wait, runs proc.Runs) *round.Shot
	Forget(t *round.Thread)

	Err() error
	Ready(ctx context.Context) error
	Begin() error
	Idle(until time.Time)
	Release()
	Close()
	Helpers() []int
	Abandon()
}

// maxListed bounds the processes that Info lists: a tree may fork without end.
const maxListed = 1000

// roster is the source for local processes. It follows their threads and children, and asks the
// engine only about the threads that have run.
type roster struct {
	engine
	selection stacks.Selection
	children  bool
	meter     *round.Meter
	// traced says that the engine stays attached between samples.
	traced bool

	members map[int]*member
	// order holds the members as they came, and changes is the round being taken.
	order   []*member
	changes []round.Change
	// visited counts the threads of this round so far, and population those of the last.
	rounds, visited, population int
	// now is when this round began.
	now time.Time

	mu     sync.Mutex
	listed []stacks.Process
}

// member is a process on the roster.
type member struct {
	*proc.Process
	name string
	// index is its place among the listed processes.
	index   int
	threads []*seated
	known   map[int]bool
	// count is the number of threads when they were last listed.
	count  int
	barred bool
}

func (r *roster) add(pid int) error {
	process, err := proc.Open(pid)
	if err != nil {
		return err
	}
	if err := r.engine.Add(pid); err != nil {
		process.Close()
		return err
	}
	m := &member{Process: process, known: map[int]bool{}, index: len(r.listed)}
	r.members[pid], r.order = m, append(r.order, m)
	name, _ := process.Name()
	r.rename(m, name)
	return nil
}

// rename notes a process's name, and its command line, which changes with that at an exec.
func (r *roster) rename(m *member, name string) {
	if m.name = name; m.index >= maxListed {
		return
	}
	process := stacks.Process{PID: m.PID, Name: name, Command: proc.Command(m.PID)}
	r.mu.Lock()
	defer r.mu.Unlock()
	if m.index == len(r.listed) {
		r.listed = append(r.listed, process)
	}
	r.listed[m.index] = process
}

// addDescendants adds the present descendants of processes.
func (r *roster) addDescendants(pids []int) {
	for _, pid := range pids {
		for _, tid := range proc.ThreadIDs(pid) {
			r.addDescendants(r.addChildren(pid, tid))
		}
	}
}

// addChildren adds a thread's new children, and returns them. pmprof itself may be among them.
func (r *roster) addChildren(pid, tid int) (added []int) {
	if !r.children {
		return nil
	}
	for _, child := range proc.Children(pid, tid) {
		if r.members[child] != nil || child == os.Getpid() {
			continue
		}
		if _, alive := proc.LiveThread(child); !alive {
			continue
		}
		if err := r.add(child); err == nil {
			added = append(added, child)
		} else if !proc.Gone(err) {
			r.meter.Note("some children were left out: %v", err)
		}
	}
	return added
}

// Round samples each selected thread once.
func (r *roster) Round() (changes []round.Change, alive bool, err error) {
	r.changes, r.rounds, r.population, r.visited = nil, r.rounds+1, r.visited, 0
	r.now = time.Now()
	r.engine.Tick()
	for i := 0; i < len(r.order); i++ { // children join it meanwhile
		r.visitProcess(r.order[i])
	}
	r.order = slices.DeleteFunc(r.order, func(m *member) bool {
		if len(m.threads) > 0 {
			return false
		}
		if m.CountThreads() > 0 && !m.barred {
			if _, alive := proc.LiveThread(m.PID); alive {
				return false // an exec is giving its thread a new id
			}
		}
		r.remove(m)
		return true
	})
	return r.changes, len(r.order) > 0, r.engine.Err()
}

func (r *roster) remove(m *member) {
	for _, t := range m.threads {
		r.unseat(m, t)
	}
	r.engine.Remove(m.PID)
	m.Close()
	delete(r.members, m.PID)
}

// refreshDue says whether it is a thread's turn to have its state and name read. A sleeper can be woken,
// or renamed by another thread, without running; but reading that costs five times what a look at
// schedstat does. So among many threads each has a turn only every so many rounds, as has one that has
// slept for long.
func (r *roster) refreshDue(t *seated) bool {
	const perRound, longestWait, long, waitAfterLong = 8, 100, 100, 16
	wait := min(max(r.population/perRound, 1), longestWait)
	if r.rounds-t.ran > long {
		wait = max(wait, waitAfterLong)
	}
	r.visited++
	return (r.rounds+r.visited)%wait == 0
}

func (r *roster) visitProcess(m *member) {
	count := len(m.threads)
	m.threads = slices.DeleteFunc(m.threads, func(t *seated) bool { return !r.visit(m, t, r.refreshDue(t)) })
	if now := m.CountThreads(); now != m.count || len(m.threads) < count || len(m.threads) == 0 {
		m.count = now
		r.addThreads(m)
	}
}

func (r *roster) addThreads(m *member) {
	for _, tid := range m.Threads() {
		if !m.known[tid] {
			m.known[tid] = true
			if t := (&seated{Thread: round.Thread{Thread: m.Thread(tid), PID: m.PID}}); r.visit(m, t, true) {
				m.threads = append(m.threads, t)
			}
		}
	}
}

// Processes returns the processes that were sampled.
func (r *roster) Processes() []stacks.Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.listed)
}

// Close frees everything.
func (r *roster) Close() {
	for _, m := range r.order {
		r.remove(m)
	}
	r.order = nil
	r.engine.Close()
}
