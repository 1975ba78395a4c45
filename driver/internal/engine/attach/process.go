package attach

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"pmprof/driver/internal/engine"
	"pmprof/driver/internal/guard"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/threads"
	"pmprof/driver/internal/walk"
)

// checkPeriod is how often a process's goroutine checks that gdb answers, and on threads that have not stopped yet.
const checkPeriod = 100 * time.Millisecond

// process is a local process with the goroutine that drives its gdb. That goroutine lets a thread
// go as soon as it has stopped, whatever the sampling goroutine is doing.
type process struct {
	engine.Shared
	pid   int
	fail  func(error)
	known knownStacks
	// jobs run on the goroutine, in order.
	jobs chan func() error
	// debugger is nil without a gdb. listening says that samples can be asked for.
	debugger  atomic.Pointer[debugger]
	listening atomic.Bool
	// abandon cancels wanted. After that no gdb is started and no sample taken.
	wanted  context.Context
	abandon context.CancelFunc
	// closed ends watchForLock, and killedForLock says that it has killed gdb.
	closed        chan struct{}
	killedForLock atomic.Bool

	// connected is closed when the latest connect is over, and stopLoading cuts that short if gdb has
	// not reached the process yet. Both are the sampling goroutine's.
	connected   <-chan struct{}
	stopLoading context.CancelFunc

	// Only the goroutine uses the rest.
	walker
	// guard is set while gdb is attached.
	guard *guard.Guard
	// attachPerThread says that gdb attaches to a thread for each sample, and to nothing in between.
	attachPerThread bool
	// stopping says that the process has been passed a job stop.
	stopping bool
	// asked holds the threads that were asked to stop, by gdb's numbers.
	asked  map[string]*request
	broken bool
}

func startProcess(pid int, shared engine.Shared, fail func(error)) *process {
	p := &process{Shared: shared, pid: pid, fail: fail, jobs: make(chan func() error, 1024), asked: map[string]*request{}}
	p.wanted, p.abandon = context.WithCancel(context.Background())
	p.code = walk.NewProcess(shared.Modules.NewSpace(pid))
	p.closed = make(chan struct{})
	go p.serve()
	go p.watchForLock()
	return p
}

func (p *process) serve() {
	ticker := time.NewTicker(checkPeriod)
	defer ticker.Stop()
	for {
		var hasStops <-chan struct{}
		if d := p.debugger.Load(); d != nil {
			hasStops = d.hasStops
		}
		select {
		case job, open := <-p.jobs:
			if !open {
				return
			}
			p.check(errors.Join(p.serveStops(), job()))
		case <-hasStops:
			p.check(p.serveStops())
		case <-ticker.C:
			p.check(p.checkHealth())
		}
	}
}

// check detaches after a failure. That ends the run, unless the process has ended too.
func (p *process) check(err error) {
	if err == nil {
		return
	}
	if d := p.debugger.Load(); d != nil {
		d.Kill()
	}
	p.broken = p.broken || !p.killedForLock.Load()
	p.disconnect()
	if _, alive := proc.LiveThread(p.pid); alive && p.broken && !p.abandoned() {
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

func (p *process) abandoned() bool { return p.wanted.Err() != nil }

// connect starts gdb and attaches, unless that is done or under way.
func (p *process) connect() <-chan struct{} {
	if p.connected != nil {
		select {
		case <-p.connected:
		default:
			return p.connected
		}
	}
	ctx, cancel := context.WithCancel(p.wanted)
	p.stopLoading = cancel
	p.connected = p.run(func() error {
		defer cancel()
		if p.broken || p.guard != nil || ctx.Err() != nil || proc.ProbeLock(p.pid) {
			return nil
		}
		p.killedForLock.Store(false)
		return p.attach(ctx)
	})
	return p.connected
}

// request has the goroutine read a thread. Until gdb has attached, there is no sample.
func (p *process) request(t *threads.Thread, sleep *proc.Sleep) *request {
	r := &request{process: p, thread: t, sleep: sleep, reading: rounds.Pending(), made: time.Now()}
	switch {
	case p.abandoned(): // A round of many threads takes long, and need not be finished.
		r.giveUp()
	case !p.listening.Load():
		p.connect()
		r.giveUp()
	default:
		p.jobs <- func() error { return p.ask(r) }
	}
	return r
}

// release finishes every reading and ends gdb.
func (p *process) release() {
	if p.stopLoading != nil {
		p.stopLoading()
	}
	<-p.run(func() error {
		defer p.disconnect()
		return p.drain()
	})
}

func (p *process) close() {
	p.release()
	p.abandon()
	close(p.jobs)
	close(p.closed)
	p.code.Close()
}

// watchForLock kills a gdb that has waited for a second for the process's address-space lock. gdb cannot give
// up such a read, and holds a thread meanwhile. Another gdb attaches once the lock is free.
func (p *process) watchForLock() {
	const period, patience = 250 * time.Millisecond, 4
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for blocked := 0; ; {
		select {
		case <-p.closed:
			return
		case <-ticker.C:
		}
		blocked++
		if d := p.debugger.Load(); d == nil || proc.State(d.PID) != 'D' || !proc.ProbeLock(p.pid) {
			blocked = 0
		} else if blocked == patience {
			p.killedForLock.Store(true)
			d.Kill()
		}
	}
}
