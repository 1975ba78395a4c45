package attach

import (
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/round"
)

// stopPatience is how long rounds wait for a thread that does not stop.
const stopPatience = time.Second

// request is a thread that is wanted for a shot.
type request struct {
	thread *round.Thread
	// wait is where it was asleep, or nil.
	wait *proc.Wait
	shot *round.Shot
	// since is when it was asked to stop.
	since time.Time
}

func (r *request) giveUp(trace round.Trace) {
	if !r.shot.Finished() {
		r.shot.Finish(trace, nil)
	}
}

// ask asks a thread to stop.
func (p *process) ask(r *request) error {
	l := p.link.Load()
	if l == nil {
		r.giveUp(nil)
		return nil
	}
	if p.singly {
		return p.takeSingly(l, r)
	}
	id, err := p.prepare(l, r)
	if err != nil || id == "" { // it has ended, or is so new that gdb has not seen it yet
		r.giveUp(nil)
		return err
	}
	earlier := p.asked[id]
	if r.since, p.asked[id] = time.Now(), r; earlier != nil {
		return nil // its shot was given up, but the request still stands
	}
	return p.interrupt(r.thread.TID)
}

// prepare returns gdb's number for a thread, or "" if gdb has none.
func (p *process) prepare(l *link, r *request) (string, error) {
	if len(p.asked) == 0 { // else a thread might stop while gdb reads symbols
		if err := p.matchModules(); err != nil {
			return "", err
		}
	}
	var err error
	if _, known := l.threads[r.thread.TID]; !known {
		err = l.listThreads()
	}
	return l.threads[r.thread.TID].id, err
}

// serveStops reads the threads that have stopped, and lets each go on.
func (p *process) serveStops() error {
	l := p.link.Load()
	if l == nil || p.singly {
		return nil
	}
	for _, record := range l.takeStops() {
		id, signal := record.Str("thread-id"), record.Str("signal-name")
		var err error
		switch r := p.asked[id]; {
		case id == "": // the process has exited
		case r != nil:
			err = p.take(id, signal, r)
		default:
			err = p.resume(id, signal, p.askOwed(id)())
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
	// Of a long time since the request, the thread spent most on its way here, not stopped.
	began := time.Now()
	began = began.Add(-min(began.Sub(r.since), time.Millisecond))
	// To ask gdb makes a stop longer. Had it stopped for another SIGSTOP, ours would still be pending.
	owed := func() string { return "" }
	if status, _ := proc.ReadStatus(r.thread.TID); signal != "SIGSTOP" || status.StopPending() {
		owed = p.askOwed(id)
	}
	stop, err := p.readStopped(r.thread.TID, id, r.wait != nil)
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
	p.meter.Stopped(&r.thread.Account, time.Since(began), r.wait != nil && r.wait.Call >= 0)
	if named := p.name(r.thread.TID, s); !r.shot.Finished() {
		r.shot.Finish(named.trace, named.values)
	}
}

// patrol looks after a gdb that may hang, and after threads that have not stopped.
func (p *process) patrol() error {
	l := p.link.Load()
	if l == nil {
		return nil
	}
	if p.singly && stoppable(p.pid) { // the next sample attaches in the usual way
		p.disconnect()
		return nil
	}
	if err := l.ping(); err != nil {
		return err
	}
	if err := p.serveStops(); err != nil {
		return err
	}
	for id, r := range p.asked {
		if err := p.chase(id, r); err != nil {
			return err
		}
	}
	return nil
}

func (p *process) chase(id string, r *request) error {
	status, err := proc.ReadStatus(r.thread.TID)
	switch waited := time.Since(r.since); {
	case err != nil || status.Dead():
		r.giveUp(nil)
		delete(p.asked, id)
	case waited > stopPatience && !r.shot.Finished():
		r.giveUp(p.unread(r.thread.TID))
	case waited > patrolPeriod && status.State != 't' && !status.StopPending():
		// A SIGCONT has discarded our SIGSTOP. Look again, in case the thread was just taking it.
		time.Sleep(glance)
		if status, _ := proc.ReadStatus(r.thread.TID); status.State != 't' && status.Tracer != 0 {
			return p.interrupt(r.thread.TID)
		}
	}
	return nil
}

// drain waits for the shots that are unfinished.
func (p *process) drain() error {
	for p.awaiting() {
		select {
		case <-p.link.Load().news:
		case <-time.After(patrolPeriod):
		}
		if err := p.patrol(); err != nil {
			return err
		}
	}
	return nil
}

func (p *process) awaiting() bool {
	for _, r := range p.asked {
		if !r.shot.Finished() {
			return true
		}
	}
	return false
}
