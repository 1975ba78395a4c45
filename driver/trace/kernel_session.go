package trace

import (
	"context"
	"errors"
	"sync"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/walk"
	"pmprof/driver/trace/internal/follow"
	"pmprof/driver/trace/internal/uprobe"
	"pmprof/stacks"
)

// kernelObserver is what a kernel session runs for: tracing or coverage.
type kernelObserver interface {
	// prepare is given the modules of a running process before it is followed, so that no thread waits while they
	// are read.
	prepare(m *module.Module, program bool) error
	// started is told of a new process or program. parent is nil unless it has been forked.
	started(p, parent *image)
	// addProbes attaches the probes that a process lacks, after its modules have changed.
	addProbes(p *image) error
	// forgetCode is told of an image's code that has been replaced, or whose process is gone.
	forgetCode(code *walk.Process)
	// released is told that a thread which a probe has held goes on.
	released(held follow.Event)
	threadEnded(tid int, at time.Time)
	// ended is told of a process that has exited or has run exec, and of those that outlive the run.
	ended(p *image, at time.Time)
}

// kernelSession is the kernel engine. It gives each process of a tree its own uprobes, and holds a process
// that forks, runs exec or loads a library until they are in place. One goroutine handles all that happens, in
// the order in which it happened.
type kernelSession struct {
	shared   *run
	observer kernelObserver
	follower *follow.Follower
	budget   pauseBudget
	// starting says that a command has none of the probes that were asked for yet.
	starting bool
	// hasProbes says that some process has had one of those.
	hasProbes bool
	// loaderCalls counts the hits of loaderHook.
	loaderCalls int

	images      map[int]*image
	attachments map[uprobe.GroupID]*attachment
	// loaderHooks holds the address of loaderHook in each module, or 0.
	loaderHooks stacks.Cache[*module.Module, uint64]
}

func newKernelSession(r *run, o kernelObserver) *kernelSession {
	s := &kernelSession{shared: r, observer: o, images: map[int]*image{}, attachments: map[uprobe.GroupID]*attachment{}}
	if r.target.Command == nil {
		s.budget.share = r.target.MaxPause
	}
	return s
}

// follow returns once every process has exited, or was rid of its probes and let go.
func (s *kernelSession) follow() (err error) {
	r := s.shared
	if s.follower, err = follow.Start(s.shared.uprobes.Enabled()); err != nil {
		return err
	}
	r.started(s.follower.PID())
	letGo := sync.OnceFunc(s.letGo)
	defer letGo()
	target, err := s.start()
	if err != nil {
		return err
	}
	context.AfterFunc(r.ctx, letGo) // That must not wait for this goroutine, which may wait for gdb.
	r.mark(&r.start)
	s.follower.Follow(target)
	for happened := range s.receive() {
		if err == nil {
			err = s.handle(happened)
		}
		if err != nil {
			r.stop("of an error")
		}
	}
	letGo()
	for _, p := range s.images {
		s.observer.ended(p, r.end)
	}
	return err
}

// letGo releases every thread, and removes all probes.
func (s *kernelSession) letGo() {
	r := s.shared
	r.uprobes.Disable()
	r.mark(&r.end)
	r.killUnbegun()
	s.follower.Close()
	r.uprobes.DetachAll()
}

// start launches the command, or gets ready for the running process.
func (s *kernelSession) start() (target follow.Target, err error) {
	t := s.shared.target
	if t.Command != nil {
		pid, err := launch(t.Command, s.follower.PID())
		return follow.Target{PID: pid, Launched: true, MaxHold: t.maxHold()}, err
	}
	tid, _ := proc.LiveThread(t.PID) // The follower reports a process that has gone.
	space := s.shared.modules.NewSpace(tid)
	defer space.Close()
	space.Reload()
	for _, m := range space.Mappings() {
		if m.Module != nil && err == nil && s.shared.ctx.Err() == nil {
			err = s.observer.prepare(m.Module, m.Module.Path == proc.Program(tid))
		}
	}
	return follow.Target{PID: t.PID, Children: t.Children, MaxHold: t.maxHold()}, err
}

func (s *kernelSession) handle(happened happening) error {
	for i := range happened.hits {
		h := &happened.hits[i]
		if a := s.attachments[h.Group]; a != nil {
			a.onHit(h)
		}
	}
	e := happened.event
	if e == nil {
		return nil
	}
	switch e.Kind {
	case follow.Failed, follow.Died:
		if s.shared.ctx.Err() == nil {
			return errors.New(e.Failure)
		}
	case follow.Ready:
		s.shared.begin()
	case follow.ThreadExited:
		s.observer.threadEnded(e.ID, happened.at)
	case follow.Exited:
		s.forget(e.ID, happened.at)
		if len(s.images) == 0 {
			s.shared.stop("the process exited")
		}
	case follow.Held:
		s.observer.released(*e)
		s.follower.Release(*e)
	default:
		return s.takeUp(*e, happened.at)
	}
	return nil
}

// takeUp gives a new process or program its probes, and lets it run.
func (s *kernelSession) takeUp(e follow.Event, at time.Time) error {
	s.forget(e.ID, at)
	p := &image{process: s.shared.newProcess(e.ID), sharesMemory: e.SharesMemory, watched: map[placed]bool{}}
	s.images[e.ID] = p
	s.observer.started(p, s.images[e.Parent])
	err := s.update(p)
	if err == nil && e.Kind == follow.Attached { // It may have loaded a library before its loader had a probe.
		err = s.update(p)
	}
	if err != nil || s.shared.ctx.Err() != nil {
		return err
	}
	if e.Kind == follow.Launched {
		s.shared.begin()
		s.starting = true
		s.startClock()
	}
	s.follower.Release(e)
	return nil
}

// startClock starts Target.Duration for a command that is starting. Until it has a probe, it gets a moment to
// load its libraries.
func (s *kernelSession) startClock() {
	const loading = time.Second
	if s.hasProbes {
		s.starting = false
		s.shared.setClock(0)
	} else {
		s.shared.setClock(loading)
	}
}

// libraryChanged updates a process that its loader holds. For a command that is starting, the time that this takes is not
// part of Target.Duration.
func (s *kernelSession) libraryChanged(p *image) {
	const startup = 2 // The loader calls its hook before it loads the command's libraries, and afterwards.
	if s.loaderCalls++; s.starting && s.loaderCalls <= startup {
		s.shared.setClock(24 * time.Hour)
		defer s.startClock()
	}
	_ = s.update(p) // Once the run has begun, its failures are notes.
}
