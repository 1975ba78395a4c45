package attach

import (
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
)

// canAttachWhole is false for a process whose main thread has exited or is stuck in the kernel, which gdb
// cannot attach to. It is also false for one with threads of io_uring, whose requests a stop would cancel.
func canAttachWhole(pid int) bool { return stoppable(pid) && !proc.HasIOWorkers(pid) }

// attachAndRead reads a thread of a process that cannot be attached to as a whole. gdb can attach to any thread
// alone but the main one.
func (p *process) attachAndRead(d *debugger, r *request) error {
	defer r.giveUp()
	tid := r.thread.TID
	if err := p.matchModules(); err != nil {
		return err
	}
	if tid == p.pid || stuck(tid) {
		r.reading.Finish(p.readUnstopped(tid))
		return nil
	}
	p.guard.Stopped(proc.State(tid) == 'T')
	began := time.Now()
	if _, err := d.Run(patience, gdb.CLI("attach %d", tid)); err != nil {
		return gdb.UnlessRefused(err)
	}
	select {
	case <-d.hasStops:
		d.takeStops()
	case <-time.After(stopPatience):
	}
	if err := d.listThreads(); err != nil {
		return err
	}
	stop, err := p.readStopped(tid, d.threads[tid].id, r.sleep != nil)
	if err == nil {
		err = d.do("-target-detach")
	}
	if err == nil {
		p.finish(r, stop, began)
	}
	return err
}
