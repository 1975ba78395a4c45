package kernel

import (
	"slices"
	"time"

	"pmprof/driver/internal/bpf"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
	"pmprof/driver/internal/walk"
)

// processWeight is how many threads an iterator passes in the time that it takes to start one.
const processWeight = 20

// process adds what the probes need to a process of the roster.
type process struct {
	*threads.Process
	threads map[int]*thread
	// active holds the threads that a round must sample. The others are asleep, and were shown so.
	active []*thread
	// iterator is made at its first use, and is -1 until then. hostPID is 0 until that has told it.
	iterator bpf.Iterator
	hostPID  uint32
	// listed is the last round in which all its threads were looked at, and listDue is the next.
	listed, listDue int

	// mappingsRead is when its mappings were last read from /proc, and readAgain is when they should be, or 0.
	mappingsRead, readAgain uint64
	// knownSince is the time from which its mappings are right. They are not while doubted is set.
	knownSince uint64
	doubted    bool
}

// thread adds what the probes tell to a thread of the roster.
type thread struct {
	*threads.Thread
	Extent  walk.Extent
	hostTID uint32
	active  bool
	// firstRound is the round in which it was found.
	firstRound int
	// observed is the last round in which an iterator reported it, and observation is where the engine has
	// that report, or -1 if it told nothing new. ended says that no iterator finds it any more.
	observed, observation int
	ended                 bool
	// stillFor counts the rounds in a row in which it was found in the same sleep.
	stillFor int

	// ticks are its clock samples that no round has shown yet.
	ticks   []*rounds.Reading
	account account
	// latest holds its last sample in each state.
	latest [stateCount]remembered
	// rehearsed stands in if the first round does not catch the thread, so that a single round leaves out none.
	rehearsed threads.Sample
	// nextChase is the first round in which it may be chased again.
	nextChase int
	// kernelFrames are those of its last time off the CPU.
	kernelFrames []uint64
	// planned says that the clocks have a plan for it, whose top of the stack is plannedTop.
	planned    bool
	plannedTop uint64
}

// ProcessAdded opens a process's modules, unless it has those of its parent.
func (e *Engine) ProcessAdded(added *threads.Process) error {
	p := &process{Process: added, threads: map[int]*thread{}, iterator: -1}
	e.processes[added] = p
	e.population += processWeight
	if len(p.Code.Mappings()) == 0 {
		p.readMappings()
	}
	return nil
}

// ProcessRemoved takes a process out of the probes.
func (e *Engine) ProcessRemoved(removed *threads.Process) {
	p := e.processes[removed]
	delete(e.processes, removed)
	e.population -= processWeight
	if p.iterator >= 0 {
		p.iterator.Close()
	}
	if p.hostPID != 0 {
		e.probes.RemoveMember(p.hostPID)
	}
}

// ThreadRemoved takes a thread out of the probes.
func (e *Engine) ThreadRemoved(removed *threads.Thread) {
	p := e.processes[removed.Process]
	e.setHostTID(p.threads[removed.TID], 0)
	delete(p.threads, removed.TID)
	e.population--
}

// thread returns a process's thread, which it adds if that is new.
func (e *Engine) thread(p *process, tid int) *thread {
	t := p.threads[tid]
	if t == nil {
		t = &thread{Thread: e.roster.Add(p.Process, tid), firstRound: e.round}
		p.threads[tid] = t
		e.population++
	}
	return t
}

func (p *process) activate(t *thread) {
	if !t.active {
		t.active = true
		p.active = append(p.active, t)
	}
}

// identify takes a thread's name, and its id on the host, from a report. An exec can change both.
func (e *Engine) identify(p *process, t *thread, task *bpf.Task) (renamed bool) {
	e.setHostTID(t, task.HostTID)
	if t.Name == string(task.Name()) {
		return false
	}
	t.Name = string(task.Name())
	if t.TID == p.PID && t.Name != p.Name {
		e.roster.Describe(p.Process, t.Name)
	}
	return true
}

func (e *Engine) setHostTID(t *thread, hostTID uint32) {
	if t.hostTID == hostTID {
		return
	}
	if t.planned {
		e.probes.RemovePlan(t.hostTID)
		t.planned = false
	}
	if e.bySlot != nil {
		slot := bpf.WakeSlot(t.hostTID)
		e.bySlot[slot] = slices.DeleteFunc(e.bySlot[slot], func(other *thread) bool { return other == t })
		if len(e.bySlot[slot]) == 0 {
			delete(e.bySlot, slot)
		}
	}
	t.hostTID = hostTID
	e.fileBySlot(t)
}

func (e *Engine) fileBySlot(t *thread) {
	if e.bySlot != nil && t.hostTID != 0 {
		slot := bpf.WakeSlot(t.hostTID)
		e.bySlot[slot] = append(e.bySlot[slot], t)
	}
}

// readMappings reads the mappings from /proc, for what the news does not tell.
func (p *process) readMappings() {
	if tid, alive := proc.LiveThread(p.PID); alive {
		p.Code.TID = tid
	}
	if !p.Code.Reload() {
		p.readMappingsWithin(0)
		return
	}
	p.mappingsRead = bpf.Now()
	p.knownSince = p.mappingsRead
	p.doubted = false
	p.readAgain = 0
}

// readMappingsWithin has the mappings read again once they are of that age.
func (p *process) readMappingsWithin(age time.Duration) {
	due := p.mappingsRead + uint64(age) + 1
	if p.readAgain == 0 || due < p.readAgain {
		p.readAgain = due
	}
}

// catchUp finds out from /proc what has happened while there was no news.
func (e *Engine) catchUp() {
	for _, p := range e.processes {
		p.doubted = true
		p.readMappings()
		p.listDue = 0
	}
	e.roster.AddDescendants()
}
