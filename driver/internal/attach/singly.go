package attach

import (
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
)

// takeSingly reads a thread of a process whose main thread has exited, or is stuck in the kernel.
// gdb cannot attach to such a process, but it can to each of the other threads alone.
func (p *process) takeSingly(l *link, r *request) error {
	defer r.giveUp(nil)
	tid := r.thread.TID
	if err := p.matchModules(); err != nil {
		return err
	}
	if tid == p.pid || stuck(tid) {
		r.giveUp(p.unread(tid))
		return nil
	}
	status, _ := proc.ReadStatus(tid)
	p.guard.Stopped(status.State == 'T')
	began := time.Now()
	if _, err := l.Run(patience, gdb.CLI("attach %d", tid)); err != nil {
		return unlessRefused(err)
	}
	select {
	case <-l.news:
		l.takeStops()
	case <-time.After(stopPatience):
	}
	if err := l.listThreads(); err != nil {
		return err
	}
	stop, err := p.readStopped(tid, l.threads[tid].id, r.wait != nil)
	if err == nil {
		err = l.do("-target-detach")
	}
	if err == nil {
		p.finish(r, stop, began)
	}
	return err
}
