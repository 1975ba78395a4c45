package trace

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/guard"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/mi"
)

// observer is what a session runs for: tracing or coverage.
type observer interface {
	// prepare is called before gdb attaches.
	prepare() error
	// addModule sets the breakpoints for a module that no other live process has, and returns their
	// numbers. The module is the process's program, or else a library.
	addModule(m *module.Module, program bool) ([]string, error)
	// located is given a breakpoint whose locations have changed.
	located(breakpoint mi.Value)
	// threadStopped must resume the thread.
	threadStopped(t *thread, stop event) error
	// threadLost says that the thread will not be watched any further, or not without a gap.
	threadLost(t *thread, at time.Time)
}

// session is the gdb engine. It follows a process and its descendants with one gdb, on one goroutine.
//
// Many of its commands ignore their errors: if gdb has ended, the next command that is checked says so.
type session struct {
	shared   *run
	observer observer
	// namesOnly keeps gdb from reading debug info.
	namesOnly bool

	gdb    *gdb.Session
	events events
	inferiors
	// breakpoints holds the numbers of the breakpoints of each module that a live process has.
	breakpoints map[*module.Module][]string
	// needsCheck is set when gdb has complained, and may have left a thread stopped.
	needsCheck bool
	// allStopped is set while gdb holds all threads for the sake of one thread's step.
	allStopped bool
	// held holds the threads that the last check found stopped, unless gdb has reported a stop since.
	held  map[int]hold
	spawn *spawn
}

func newSession(r *run, o observer) *session {
	return &session{
		shared: r, observer: o, events: events{ready: make(chan struct{}, 1)},
		inferiors: newInferiors(), breakpoints: map[*module.Module][]string{},
	}
}

// follow returns once every process has exited, or was rid of its breakpoints and let go.
func (s *session) follow() (err error) {
	target := s.shared.target
	options := s.shared.gdbOptions
	options.Notify = s.notify
	if s.gdb, err = gdb.StartFollowing(options, s.namesOnly); err != nil {
		return err
	}
	defer s.gdb.Close()
	s.shared.started(s.gdb.PID)
	// vfork is not caught: gdb 13 crashes when it is resumed there, if the process has other threads.
	if err := errors.Join(s.observer.prepare(), s.catch("fork"), s.catch("exec")); err != nil {
		return err
	}
	pid := target.PID
	if target.Command != nil {
		if pid, err = launch(target.Command, s.gdb.PID); err != nil {
			return err
		}
	}
	sweeper, err := guard.StartSweeper(s.gdb, pid, target.Command == nil)
	if err == nil {
		err = s.attachAndHandleEvents(pid)
	}
	if err != nil {
		s.shared.stop("of an error")
	}
	detachErr := s.detach()
	if sweeper != nil {
		sweeper.Finish(detachErr == nil)
	}
	if errors.Is(detachErr, mi.ErrClosed) {
		if errors.Is(err, mi.ErrClosed) {
			err = nil
		}
		detachErr = errors.New("gdb ended in mid-run, or pmprof was suspended; no breakpoint is left, but if gdb died, one may have ended a process")
	}
	return errors.Join(err, detachErr)
}

func (s *session) notify(record mi.Record) {
	if record.Class != "running" && s.events.put(event{record, time.Now()}) >= maxEvents {
		s.shared.fellBehind(fmt.Sprintf("%d of gdb's events waited", maxEvents))
	}
}

func (s *session) do(format string, args ...any) (mi.Record, error) {
	return s.gdb.RunPatiently(fmt.Sprintf(format, args...))
}

// stopAtLibraries applies to all processes, which "catch load" does not.
func (s *session) stopAtLibraries() error { return s.gdb.Set("stop-on-solib-events 1") }

func (s *session) catch(event string) error {
	_, err := s.gdb.Run(gdb.Patience, gdb.CLI("catch %s", event))
	return err
}

func (s *session) attachAndHandleEvents(pid int) (err error) {
	s.shared.mark(&s.shared.start)
	if _, err := s.do("-target-attach %d", pid); err != nil {
		if cause := proc.CheckPermission(pid); cause != nil {
			err = cause
		}
		return fmt.Errorf("attach to %d: %w", pid, err)
	}
	ticker := time.NewTicker(checkPeriod)
	defer ticker.Stop()
	for err == nil && s.shared.ctx.Err() == nil {
		select {
		case <-s.events.ready:
			if e, ok := s.events.take(); ok {
				err = s.handle(e)
			}
		case <-ticker.C:
			err = s.checkHealth()
		case <-s.shared.ctx.Done():
		case <-s.gdb.Done():
			err = mi.ErrClosed
		}
	}
	return err
}

func (s *session) handle(e event) error {
	switch e.Class {
	case "stopped":
		s.allStopped = false
		s.held = nil
		return s.stopped(e)
	case "breakpoint-modified":
		s.observer.located(e.Get("bkpt"))
	case "":
		if _, fault, found := strings.Cut(e.Text, ": internal-error: "); found && e.Kind == mi.Log {
			fault, _, _ = strings.Cut(fault, "\n")
			return fmt.Errorf("gdb met a bug of its own (%s); the result ends there; a newer gdb may do better", fault)
		}
		s.allStopped = s.allStopped || announcesAllStop(e)
		s.needsCheck = s.needsCheck || e.Kind == mi.Log
	case "thread-created":
		s.track(e)
		return s.finishFork(s.threads[e.Str("id")])
	case "thread-group-exited":
		p := s.groups[e.Str("id")]
		s.track(e)
		if p != nil && p.vforked {
			s.endSpawn()
		}
	default:
		s.track(e)
	}
	return nil
}

func (s *session) stopped(stop event) error {
	if stop.Str("thread-id") == "" { // A process has exited.
		return s.afterExit()
	}
	t, err := s.identify(stop.Str("thread-id"))
	if t == nil || s.mustWait(t, stop) {
		return err
	}
	t.atBreakpoint = stop.because("breakpoint-hit") || stop.because("function-finished") || stop.because("solib-event")
	switch {
	case !s.shared.Begun():
		err = s.begin(t)
	case stop.because("exec"), stop.because("solib-event"):
		err = s.addNewModules(t)
	case stop.because("fork"):
		s.forked(t, stop)
	case stop.Str("signal-name") == "SIGTRAP": // It is the program's own.
		s.observer.threadLost(t, stop.at)
		return s.resume(t, 0, "signal SIGTRAP")
	}
	if err != nil {
		return err
	}
	return s.observer.threadStopped(t, stop)
}

func (s *session) begin(t *thread) error {
	if err := s.addNewModules(t); err != nil {
		return err
	}
	s.shared.begin()
	if command := s.shared.target.Command; command != nil {
		return command.Process.Signal(syscall.SIGCONT) // It has no handler yet, so it never learns of this.
	}
	return nil
}

// afterExit ends the run if no process is left, and otherwise forgets those that have exited.
func (s *session) afterExit() error {
	reply, err := s.do("-list-thread-groups")
	switch {
	case err != nil:
		return gdb.UnlessRefused(err)
	case slices.ContainsFunc(reply.Get("groups").Items, func(group mi.Item) bool { return group.Str("pid") != "" }):
		s.forgetUnused()
	case s.events.has(func(e event) bool { return e.Class == "stopped" }):
		s.needsCheck = true // The next check ends the run, unless an exit among the events does.
	default:
		s.shared.stop("the process exited")
	}
	return nil
}

// detach removes all breakpoints and lets go of the processes.
func (s *session) detach() error {
	s.shared.mark(&s.shared.end)
	s.gdb.StopAll()
	if s.spawn != nil {
		s.releaseWaiting()
	}
	for e, ok := s.events.take(); ok; e, ok = s.events.take() {
		s.track(e)
		if e.because("fork") {
			if t, _ := s.identify(e.Str("thread-id")); t != nil { // DetachAll reports gdb's end.
				s.forked(t, e)
			}
		}
	}
	err := s.gdb.DetachAll()
	if err != nil {
		s.removeOrphanedTraps() // A gdb that hangs still holds the threads that have met one.
		s.gdb.Close()
		s.removeOrphanedTraps()
	}
	for _, t := range s.threads {
		s.observer.threadLost(t, s.shared.end)
	}
	return err
}
