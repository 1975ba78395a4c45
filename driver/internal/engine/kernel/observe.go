package kernel

import (
	"fmt"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

const (
	// fewThreads is the population up to which a round looks at every thread. Beyond it the kernel is asked
	// to tell which threads are woken.
	fewThreads = 160
	// roundsBetweenLists is how often all threads are looked at even then, since one can be renamed in its sleep.
	roundsBetweenLists = 400
	// roundsToSettle is how often a thread is found in the same sleep before rounds pass it over.
	roundsToSettle = 2
)

// observe has the iterators report each thread that may have changed, and that they have not reported in
// this round yet.
func (e *Engine) observe() error {
	e.watchWakeups()
	if e.bySlot != nil {
		e.probes.TakeWakeups(func(slot uint16) {
			for _, t := range e.bySlot[slot] {
				e.processes[t.Process].activate(t)
			}
		})
	}
	for _, member := range e.roster.Processes() {
		if err := e.observeProcess(e.processes[member]); err != nil {
			return fmt.Errorf("list the threads of process %d: %w", member.PID, proc.Explain(member.PID, err))
		}
	}
	return nil
}

func (e *Engine) watchWakeups() {
	if e.bySlot != nil || e.cannotWatch || e.population <= fewThreads {
		return
	}
	if err := e.probes.WatchWakeups(); err != nil {
		e.cannotWatch = true
		e.Meter.Note("every round must look at every thread, because pmprof cannot learn of wakeups: %v", err)
		return
	}
	e.bySlot = map[uint16][]*thread{}
	for _, p := range e.processes {
		p.listDue = 0
		for _, t := range p.threads {
			e.fileBySlot(t)
		}
	}
}

func (e *Engine) observeProcess(p *process) error {
	manyActive := processWeight*len(p.active) >= len(p.threads) && (len(p.active) > 0 || len(p.threads) == 0)
	if p.listed != e.round && (e.bySlot == nil || e.round >= p.listDue || manyActive) {
		if err := e.listThreads(p); err != nil {
			return err
		}
	}
	for _, t := range p.active {
		if t.observed != e.round && !t.ended {
			if err := e.observeThread(p, t); err != nil {
				return err
			}
		}
	}
	return nil
}

// listThreads observes all threads of a process. Those that it misses become active, to be looked for one by one.
func (e *Engine) listThreads(p *process) (err error) {
	p.listed = e.round
	p.listDue = e.round + roundsBetweenLists + p.PID%roundsBetweenLists/4
	found := 0
	// The iterator goes by the pid, which may have passed to another process.
	if p.CountThreads() > 0 {
		if p.iterator < 0 {
			if p.iterator, err = e.probes.ProcessIterator(p.PID); err != nil {
				return err
			}
		}
		err = e.probes.Iterate(p.iterator, func(task *bpf.Task) {
			if e.note(p, task) {
				found++
			}
		})
	}
	if found < len(p.threads) {
		for _, t := range p.threads {
			if t.observed != e.round {
				p.activate(t)
			}
		}
	}
	return err
}

func (e *Engine) observeThread(p *process, t *thread) error {
	if p.CountThreads() > 0 {
		iterator, err := e.probes.ThreadIterator(t.TID)
		if err != nil {
			return err
		}
		defer iterator.Close()
		if err := e.probes.Iterate(iterator, func(task *bpf.Task) { e.note(p, task) }); err != nil {
			return err
		}
	}
	t.ended = t.observed != e.round
	return nil
}

// note takes an iterator's report, and says whether it is of a living thread of the process.
func (e *Engine) note(p *process, task *bpf.Task) bool {
	if int(task.PID) != p.PID || task.IsExiting() {
		return false
	}
	if p.hostPID == 0 {
		p.hostPID = task.HostPID
		if err := e.probes.AddMember(p.hostPID); err != nil {
			e.Meter.Note("process %d is not sampled while it runs: %v", p.PID, err)
		}
	}
	t := e.thread(p, int(task.TID))
	t.observed = e.round
	t.observation = -1
	t.ended = false
	renamed := e.identify(p, t, task)
	unchanged := task.Runs.Same(t.account.runs) && task.Activity().State() == stacks.Waiting && task.Activity() == t.latest[asleep].Activity
	if t.active || renamed || !unchanged {
		p.activate(t)
		t.observation = len(e.observations)
		e.observations = append(e.observations, *task)
	}
	return true
}
