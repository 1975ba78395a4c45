package kernel

import (
	"fmt"
	"os"
	"time"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/threads"
	"pmprof/stacks"
)

// process adds what the probes need to a process of the roster.
type process struct {
	*threads.Process
	// added is when it came onto the roster. admitted is when it became a member, or 0 if it is none yet.
	added, admitted uint64
	hostPID         uint32
	// parent is an ancestor that has forked it during the run, or nil.
	parent *process
	// living counts its threads that have not ended, and shown those that are on the roster.
	living, shown int
	// lastInstant is the last one in the life of any thread that has ended.
	lastInstant uint64

	// Its mappings are those of every moment from knownSince on, unless doubted is set.
	knownSince uint64
	doubted    bool
	// mappingsRead is when they were last read from /proc, and readAgain is when they should be, or 0.
	mappingsRead, readAgain uint64

	// commandLine is the last that was copied, and title is its text.
	commandLine []byte
	title       string
	// titleRead is the last instant that was due when the title was last read from /proc.
	titleRead uint64
}

// thread is a thread of a member. It is on the roster only from its first round to its last.
type thread struct {
	task    bpf.Task
	process *process
	names
	timeline
	// It lives at the instants after born, and up to died.
	born, died uint64

	// copies is what its copies have taught, and configured is what the programs know of that.
	copies     read.Thread
	wanders    bool
	configured bpf.Configured
	// cost is what its copies have taken from it in this batch.
	cost time.Duration
	// timedOut says that no futex call has ended its last sleep.
	timedOut bool

	member *threads.Thread
	// shown is the span of its sample in the rounds at present.
	shown *span
	// shownSleep is kept when the thread leaves the roster, since the next round may still have to tell how it ended.
	shownSleep shownSleep
	// unselectedSince is the instant from which on it has not been selected, or 0. After namingTime it is passedOver,
	// and need not be copied.
	unselectedSince uint64
	passedOver      bool
	active, removed bool
}

// shownSleep is a sleep that a round has shown, and of whose end no round has told yet. It is zero if there is none.
type shownSleep struct {
	tid   int
	began uint64
}

// isSettled says that the rounds show the thread as it will be until the next event.
func (t *thread) isSettled() bool {
	s := t.open
	if s == nil || s != t.shown || s.provisional || t.unselectedSince != 0 && !t.passedOver {
		return false
	}
	activity := s.sampleAt(forever).Activity
	mayBeThrottled := activity == stacks.Runnable && s.quota != 0
	return t.member.Shown().Activity == activity && !mayBeThrottled
}

// ProcessAdded opens a process's modules, unless it has those of its parent.
func (e *Engine) ProcessAdded(added *threads.Process) error {
	p := &process{Process: added, added: e.probes.Now()}
	e.processes[p.PID] = p
	e.members[added] = p
	if len(p.Code.Mappings()) == 0 {
		e.readMappings(p)
		e.mustList = true
	}
	return nil
}

// ProcessRemoved forgets a process.
func (e *Engine) ProcessRemoved(removed *threads.Process) {
	p := e.members[removed]
	delete(e.members, removed)
	if e.processes[p.PID] == p {
		delete(e.processes, p.PID)
	}
	e.step.Forget(p.Code)
	if p.living == 0 {
		return
	}
	e.probes.Dismiss(p.hostPID)
	for task, t := range e.threads {
		if t.process == p {
			t.removed = true
			delete(e.threads, task)
		}
	}
}

// ThreadRemoved has nothing to do, since only the engine takes threads off the roster.
func (e *Engine) ThreadRemoved(*threads.Thread) {}

// listThreads makes members of the processes that are none yet, and finds the threads of all.
func (e *Engine) listThreads() error {
	e.mustList = false
	var pids []int
	for pid, p := range e.processes {
		// The pid of one that has exited may have passed to a stranger.
		if p.admitted == 0 && !p.HasExited() {
			pids = append(pids, pid)
		}
	}
	listed, err := e.probes.Admit(pids)
	if err != nil {
		return fmt.Errorf("attach to the processes: %w", err)
	}
	now := e.probes.Now()
	for _, who := range listed {
		e.threadOf(&who, now)
	}
	for _, p := range e.processes {
		if p.admitted == 0 {
			p.admitted = now
		}
		if p.living == 0 {
			e.emptied = append(e.emptied, p)
		}
	}
	return nil
}

// threadOf returns a thread, and adds it if it is new. It returns nil for one of a process that is not on the roster.
func (e *Engine) threadOf(who *bpf.Identity, born uint64) *thread {
	if t := e.threads[who.Task]; t != nil {
		return t
	}
	p := e.processes[who.PID]
	if p == nil && who.PID != 0 && e.roster.Group() != nil {
		e.forget(who.Task, who.HostPID)
	}
	if p == nil || who.TID == 0 {
		return nil
	}
	p.hostPID = who.HostPID
	p.living++
	t := &thread{task: who.Task, process: p, born: born, died: forever, copies: read.Thread{Process: p.Code, PID: p.PID}}
	t.reported = born
	t.rename(who)
	e.threads[who.Task] = t
	e.activate(t)
	return t
}

// rename takes a thread's names from a report. An exec can change its id too.
func (t *thread) rename(who *bpf.Identity) {
	t.thread = who.Name
	t.program = who.ProcessName
	if who.TID != 0 {
		t.tid = who.TID
		t.copies.TID = who.TID
	}
}

// end notes that a thread has ended after an instant.
func (e *Engine) end(t *thread, lastInstant uint64) {
	delete(e.threads, t.task)
	t.died = lastInstant
	// A sleep ends with a report, so one that is still open has lost that.
	if t.open != nil {
		t.close(e.lastRound)
	}
	t.reported = forever
	t.removed = t.member == nil && t.died <= t.born
	if !t.removed {
		e.activate(t)
	}
	p := t.process
	p.lastInstant = max(p.lastInstant, lastInstant)
	if p.living--; p.living == 0 {
		e.emptied = append(e.emptied, p)
	}
}

// addChild adds a process that a member has forked, if that is wanted.
func (e *Engine) addChild(fork *bpf.ProcessEvent) {
	parent := e.processes[fork.Parent]
	if known := e.processes[fork.PID]; known != nil {
		if known.added > fork.Time { // It was found in /proc first.
			return
		}
		delete(e.processes, fork.PID) // The pid has passed on.
	}
	mustList := e.mustList
	if parent == nil || !e.roster.WantsChildren() || fork.PID == os.Getpid() || !e.roster.AddChild(parent.Process, fork.PID) {
		return
	}
	child := e.processes[fork.PID]
	e.mustList = mustList // A kernel thread has no mappings, and so looks like a process that was found in /proc.
	child.parent = parent
	child.added = fork.Time
	child.doubted = parent.doubted
	if parent.admitted != 0 && parent.admitted < fork.Time {
		child.admitted = fork.Time
	} else {
		e.mustList = true
	}
}
