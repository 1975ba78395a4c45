package attach

import (
	"maps"
	"slices"
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/driver/mi"
)

// shortWait is how long threads are watched to find the active ones, and how often one that is slow to stop is checked.
const shortWait = 10 * time.Millisecond

// disconnect has gdb detach and end, and gives up on the threads that have not stopped.
func (p *process) disconnect() {
	listening := p.listening.Swap(false)
	for id, r := range p.asked {
		r.giveUp()
		delete(p.asked, id)
	}
	d := p.debugger.Load()
	if d == nil {
		return
	}
	if p.guard != nil {
		if !p.attachPerThread && !p.prepareDetach(d, listening) {
			d.Kill()
		}
		p.guard.Finish()
		p.guard = nil
	}
	p.attachPerThread = false
	p.stopping = false
	p.debugger.Store(nil)
	d.Close()
}

// prepareDetach says whether gdb can detach. To do so it stops all threads, and would hold the rest
// while it waited for one that is stuck.
func (p *process) prepareDetach(d *debugger, running bool) bool {
	if running && !p.stopping && p.park(d) != nil {
		return false
	}
	if p.stopping && d.awaitJobStop() != nil {
		return false
	}
	return !slices.ContainsFunc(proc.ThreadIDs(p.pid), stuck)
}

// park stops the active threads, each with nothing pending. When gdb stops a thread by itself, in order
// to detach, and its SIGSTOP meets a signal, a fork or a clone, it cancels that with a SIGCONT for the
// process; a SIGTRAP that it meets is lost. And a gdb that holds the active threads can be killed safely.
func (p *process) park(d *debugger) error {
	active := activeThreads(p.pid)
	if err := d.listThreads(); err != nil {
		return err
	}
	moving := map[string]int{}
	for _, tid := range active {
		if thread, known := d.threads[tid]; known {
			moving[thread.id] = tid
			if err := p.interrupt(tid); err != nil {
				return err
			}
		}
	}
	for deadline := time.Now().Add(stopPatience); len(moving) > 0 && time.Now().Before(deadline); {
		select {
		case <-d.hasStops:
		case <-time.After(shortWait):
			maps.DeleteFunc(moving, func(_ string, tid int) bool { return !stoppable(tid) })
		}
		for _, record := range d.takeStops() {
			if err := p.parkStopped(record, moving); err != nil {
				return err
			}
		}
		if p.stopping {
			break
		}
	}
	return nil
}

// parkStopped leaves a thread of moving stopped if it has stopped for our last SIGSTOP. Otherwise it resumes it.
func (p *process) parkStopped(record mi.Record, moving map[string]int) error {
	id := record.Str("thread-id")
	if id == "" { // The process has exited.
		clear(moving)
		return nil
	}
	owed := p.askPendingSignal(id)()
	if tid, wanted := moving[id]; wanted && owed == "" {
		if status, _ := proc.ReadStatus(tid); !status.StopPending() {
			delete(moving, id)
			return nil
		}
	}
	return p.resume(id, record.Str("signal-name"), owed)
}

// activeThreads returns the threads that do not sleep through a short wait.
func activeThreads(pid int) (active []int) {
	before := proc.ReadSched(pid)
	time.Sleep(shortWait)
	for tid, now := range proc.ReadSched(pid) {
		if now.Runs != before[tid].Runs || now.State != 'S' {
			active = append(active, tid)
		}
	}
	return active
}

// awaitJobStop waits until every thread of a process that was passed a job stop has taken part: a gdb that
// has to stop threads in order to detach may send a SIGCONT. Afterwards the kernel keeps the process
// stopped, unless a SIGCONT has come since.
func (d *debugger) awaitJobStop() error {
	for deadline, running := time.Now().Add(stopPatience), true; running && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if err := d.listThreads(); err != nil {
			return err
		}
		running = false
		for _, thread := range d.threads {
			running = running || !thread.stopped
		}
	}
	return nil
}
