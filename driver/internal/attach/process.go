package attach

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/guard"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/round"
	"pmprof/stacks"
)

// patrolPeriod is how often a process's goroutine looks after gdb and after threads that are late.
const patrolPeriod = 100 * time.Millisecond

// process is a local process with the goroutine that drives its gdb. That goroutine lets a thread
// go as soon as it has stopped, whatever the sampling goroutine is doing.
type process struct {
	settings
	pid    int
	fail   func(error)
	memory memory
	// jobs run on the goroutine, in order.
	jobs chan func() error
	// link is nil without a gdb. listening says that samples can be asked for.
	link                            atomic.Pointer[link]
	listening, connecting, unwanted atomic.Bool

	// The rest is the goroutine's own.
	library *module.Library
	space   *module.Space
	layout  *gdb.Layout
	// guard is set while gdb is attached.
	guard *guard.Guard
	// singly says that gdb attaches to a thread for each sample, and to nothing in between.
	singly bool
	// stopping says that the process has been passed a job stop.
	stopping bool
	// leaving says that gdb must detach, and a new one attach.
	leaving bool
	table   stacks.Table
	// asked holds the threads that were asked to stop, by gdb's numbers.
	asked  map[string]*request
	broken bool
}

func startProcess(pid int, s settings, fail func(error)) *process {
	p := &process{settings: s, pid: pid, fail: fail, jobs: make(chan func() error, 1024), library: module.NewLibrary(), asked: map[string]*request{}}
	p.space = p.library.NewSpace(pid)
	go p.serve()
	return p
}

func (p *process) serve() {
	patrol := time.NewTicker(patrolPeriod)
	defer patrol.Stop()
	for {
		var news <-chan struct{}
		if l := p.link.Load(); l != nil {
			news = l.news
		}
		select {
		case job, open := <-p.jobs:
			if !open {
				return
			}
			p.check(errors.Join(p.serveStops(), job()))
		case <-news:
			p.check(p.serveStops())
		case <-patrol.C:
			p.check(p.patrol())
		}
	}
}

// check frees the process after a failure, which ends the run unless the process has ended too.
func (p *process) check(err error) {
	if err == nil {
		return
	}
	if l := p.link.Load(); l != nil {
		l.Kill()
	}
	p.broken = true
	p.disconnect()
	if _, alive := proc.LiveThread(p.pid); alive && !p.unwanted.Load() {
		p.fail(fmt.Errorf("sample process %d: %w", p.pid, err))
	}
}

// run queues a job. The channel is closed when it is done, and a failure dealt with.
func (p *process) run(job func() error) <-chan struct{} {
	done := make(chan struct{})
	p.jobs <- func() error {
		defer close(done)
		p.check(job())
		return nil
	}
	return done
}

// connect starts gdb and attaches, if that is not so already.
func (p *process) connect() <-chan struct{} {
	p.connecting.Store(true)
	return p.run(func() error {
		defer p.connecting.Store(false)
		if p.broken || p.guard != nil || p.unwanted.Load() {
			return nil
		}
		return p.attach()
	})
}

// sample returns a shot that the goroutine finishes. Until gdb has attached, there is no sample.
func (p *process) sample(t *round.Thread, wait *proc.Wait) *round.Shot {
	shot := round.NewShot()
	if p.unwanted.Load() { // a round of many threads takes long
		return shot.Finish(nil, nil)
	}
	if !p.listening.Load() {
		if !p.connecting.Load() {
			p.connect()
		}
		return shot.Finish(nil, nil)
	}
	p.jobs <- func() error { return p.ask(&request{thread: t, wait: wait, shot: shot}) }
	return shot
}

// release finishes every shot and ends gdb.
func (p *process) release() {
	if l := p.link.Load(); l != nil && p.connecting.Load() && !p.listening.Load() {
		p.interruptLoading(l)
	}
	<-p.run(func() error {
		defer p.disconnect()
		return p.drain()
	})
}

// interruptLoading ends a gdb that is still reading symbols which nobody waits for any more.
func (p *process) interruptLoading(l *link) {
	was := p.unwanted.Swap(true)
	if status, _ := proc.ReadStatus(p.pid); status.Tracer == 0 {
		l.Kill()
	}
	<-p.run(func() error {
		p.broken = false
		return nil
	})
	p.unwanted.Store(was)
}

func (p *process) abandon() {
	p.unwanted.Store(true)
	if l := p.link.Load(); l != nil && !p.listening.Load() {
		l.Kill()
	}
}

func (p *process) close() {
	p.release()
	close(p.jobs)
	p.library.Close()
}
