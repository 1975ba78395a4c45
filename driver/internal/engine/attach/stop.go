package attach

import (
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
)

// stopPatience is how long rounds wait for a thread that does not stop.
const stopPatience = time.Second

// request is a thread that is wanted for a reading.
type request struct {
	process *process
	thread  *threads.Thread
	// sleep is where it was asleep, or nil.
	sleep   *proc.Sleep
	reading *rounds.Reading
	// made is when the request was made, and since is when the thread was asked to stop.
	made, since time.Time
}

// giveUp leaves the thread without a sample, unless it has one.
func (r *request) giveUp() { r.reading.Finish(rounds.Result{}) }

// ask asks a thread to stop.
func (p *process) ask(r *request) error {
	d := p.debugger.Load()
	if d == nil || proc.ProbeLock(r.thread.TID) {
		r.giveUp()
		return nil
	}
	if p.attachPerThread {
		return p.attachAndRead(d, r)
	}
	id, err := p.prepare(d, r)
	if err != nil || id == "" { // It has ended, or is so new that gdb has not seen it yet.
		r.giveUp()
		return err
	}
	earlier := p.asked[id]
	r.since = time.Now()
	p.asked[id] = r
	if earlier != nil {
		return nil // Its reading was given up, but the thread has still been asked to stop.
	}
	return p.interrupt(r.thread.TID)
}

// prepare returns gdb's number for a thread, or "" if gdb has none.
func (p *process) prepare(d *debugger, r *request) (string, error) {
	if len(p.asked) == 0 { // Otherwise a thread might stop while gdb reads symbols, and be held that long.
		if err := p.matchModules(); err != nil {
			return "", err
		}
	}
	var err error
	if _, known := d.threads[r.thread.TID]; !known {
		err = d.listThreads()
	}
	return d.threads[r.thread.TID].id, err
}

// serveStops reads the threads that have stopped, and lets each go on.
func (p *process) serveStops() error {
	d := p.debugger.Load()
	if d == nil || p.attachPerThread {
		return nil
	}
	for _, record := range d.takeStops() {
		id, signal := record.Str("thread-id"), record.Str("signal-name")
		var err error
		switch r := p.asked[id]; {
		case id == "": // The process has exited.
		case r != nil:
			err = p.take(id, signal, r)
		default:
			err = p.resume(id, signal, p.askPendingSignal(id)())
		}
		if err != nil {
			return err
		}
	}
	if p.stopping {
		p.disconnect()
	}
	return nil
}

// take reads a thread that has stopped for a request.
func (p *process) take(id, signal string, r *request) error {
	// A thread that was slow to stop has run or waited for most of that time, so at most 1 ms of it counts as pause.
	began := time.Now()
	began = began.Add(-min(began.Sub(r.since), time.Millisecond))
	// Asking gdb which signal the thread is owed makes the stop longer, and is needless if it stopped for our
	// SIGSTOP. Had it stopped for somebody else's, ours would still be pending.
	owed := func() string { return "" }
	if status, _ := proc.ReadStatus(r.thread.TID); signal != "SIGSTOP" || status.StopPending() {
		owed = p.askPendingSignal(id)
	}
	stop, err := p.readStopped(r.thread.TID, id, r.sleep != nil)
	if err == nil {
		err = p.resume(id, signal, owed())
	}
	if err != nil {
		return err
	}
	delete(p.asked, id)
	p.finish(r, stop, began)
	return nil
}

// finish ends a request whose thread is running again.
func (p *process) finish(r *request, s stop, began time.Time) {
	p.Meter.Stopped(&r.thread.Pauses, time.Since(began), r.sleep != nil && r.sleep.Call >= 0)
	r.reading.Finish(p.resultOf(r.thread.TID, s))
}

// checkHealth fails if gdb hangs, and deals with threads that are late to stop.
func (p *process) checkHealth() error {
	d := p.debugger.Load()
	if d == nil {
		return nil
	}
	if p.attachPerThread && canAttachWhole(p.pid) { // The next sample attaches in the usual way.
		p.disconnect()
		return nil
	}
	if err := d.ping(); err != nil {
		return err
	}
	if err := p.serveStops(); err != nil {
		return err
	}
	for id, r := range p.asked {
		if err := p.checkLate(id, r); err != nil {
			return err
		}
	}
	return nil
}

func (p *process) checkLate(id string, r *request) error {
	status, err := proc.ReadStatus(r.thread.TID)
	switch waited := time.Since(r.since); {
	case err != nil || status.Dead():
		r.giveUp()
		delete(p.asked, id)
	case waited > stopPatience && !r.reading.IsFinished():
		r.reading.Finish(p.readUnstopped(r.thread.TID))
	case waited > checkPeriod && status.State != 't' && !status.StopPending():
		// A SIGCONT has discarded our SIGSTOP. Look again, in case the thread was just taking it.
		time.Sleep(shortWait)
		if status, _ := proc.ReadStatus(r.thread.TID); status.State != 't' && status.Tracer != 0 {
			return p.interrupt(r.thread.TID)
		}
	}
	return nil
}

// drain waits for the readings that are unfinished.
func (p *process) drain() error {
	for p.awaiting() {
		select {
		case <-p.debugger.Load().hasStops:
		case <-time.After(checkPeriod):
		}
		if err := p.checkHealth(); err != nil {
			return err
		}
	}
	return nil
}

func (p *process) awaiting() bool {
	for _, r := range p.asked {
		if !r.reading.IsFinished() {
			return true
		}
	}
	return false
}
