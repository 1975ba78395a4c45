package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/guard"
	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/driver/mi"
	"pmprof/stacks"
)

// observer is what a session runs for: tracing or coverage.
type observer interface {
	// prepare is called before gdb attaches.
	prepare() error
	// plant sets the breakpoints for a module that no other live process has, and returns their
	// numbers. The module is the process's program, or else a library.
	plant(m *module.Module, program bool) ([]string, error)
	// stopped must resume the thread.
	stopped(t *thread, stop event) error
	// left says that the thread will not be watched any further, or not without a gap.
	left(t *thread, at time.Time)
}

// event is a record from gdb, and when it came.
type event struct {
	mi.Record
	at time.Time
}

// because says whether a stop has the reason. One stop can have several.
func (e event) because(reason string) bool {
	return slices.ContainsFunc(e.Items, func(item mi.Item) bool { return item.Key == "reason" && item.Text == reason })
}

// session follows a process and its descendants with one gdb, on one goroutine.
type session struct {
	target    Target
	program   gdb.Program
	observer  observer
	namesOnly bool

	cancelled <-chan struct{}
	gdb       *gdb.Session
	events    *queue[event]
	library   *module.Cache
	family
	// planted holds the numbers of the breakpoints of each module that a live process has.
	planted map[*module.Module][]string
	// located holds the numbers of the breakpoints that have had a place; false if their
	// condition made no sense at any.
	located map[string]bool
	// numbersAt holds the numbers of the breakpoints that an address has had, by their functions.
	numbersAt map[uint64]map[string]string
	// begun is set once the first thread has stopped and its breakpoints are in place.
	begun bool
	// timeUp is nil until then, and for a run without a duration.
	timeUp <-chan time.Time
	// troubled is set when gdb has complained, and may have left a thread stopped.
	troubled bool
	// holding is set from when gdb has stopped all threads for one's step, until they run again.
	holding bool
	// held holds the threads that the last checkup found held, if there was no stop since.
	held  map[int]hold
	spawn *spawn

	mu   sync.Mutex
	info stacks.Info
}

func newSession(target Target, o observer) (*session, error) {
	program, err := target.check()
	if err != nil {
		return nil, err
	}
	s := &session{
		target: target, program: program, observer: o, events: newQueue[event](), library: module.NewCache(),
		family: newFamily(), planted: map[*module.Module][]string{}, located: map[string]bool{}, numbersAt: map[uint64]map[string]string{},
		info: stacks.Info{Command: os.Args, Engine: "trace"},
	}
	s.library.Note = s.note
	s.info.Host, _ = os.Hostname() // it is only a caption
	return s, nil
}

// update changes the info, which other goroutines read.
func (s *session) update(change func(*stacks.Info)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.info)
}

func (s *session) snapshot() stacks.Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	info := s.info
	info.Processes = slices.Clone(info.Processes)
	info.Notes = slices.Clone(info.Notes)
	if info.Duration == 0 && !info.Start.IsZero() {
		info.Duration = time.Since(info.Start)
	}
	return info
}

// note adds a warning, once.
func (s *session) note(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	s.update(func(info *stacks.Info) {
		if !slices.Contains(info.Notes, text) {
			info.Notes = append(info.Notes, text)
		}
	})
}

// end makes the run end, unless it is ending already.
func (s *session) end(why string) {
	if s.info.Ended == "" {
		s.update(func(info *stacks.Info) { info.Ended = why })
	}
}

// run returns once every process has exited, or was rid of its breakpoints and let go.
func (s *session) run(ctx context.Context) (err error) {
	defer s.library.Close()
	s.cancelled = ctx.Done()
	options := gdb.Options{Program: s.program, DebugDirs: s.target.DebugDirs, Notify: s.notify}
	if s.gdb, err = gdb.StartFollowing(options, s.namesOnly); err != nil {
		return err
	}
	defer s.gdb.Close()
	if s.target.Started != nil {
		s.target.Started(s.gdb.PID, s.snapshot)
	}
	// Not vfork: gdb 13 crashes when it is resumed there, if the process has other threads.
	if err := errors.Join(s.observer.prepare(), s.catch("fork", "exec")); err != nil {
		return err
	}
	pid := s.target.PID
	command := s.target.Command
	if command != nil {
		if err := launch(command, s.gdb.PID); err != nil {
			return err
		}
		pid = command.Process.Pid
	}
	sweeper, err := guard.StartSweeper(s.gdb, pid, command == nil)
	if err == nil {
		err = s.follow(ctx, pid)
	}
	if command != nil && !s.begun {
		_ = command.Process.Kill() // it has run nothing, and should not run for nothing
		err = cmp.Or(err, fmt.Errorf("the command was not run, because %s", s.info.Ended))
	}
	if err != nil {
		s.end("of an error")
	}
	parting := s.letGo()
	if sweeper != nil {
		sweeper.Finish(parting == nil)
	}
	if errors.Is(parting, mi.ErrClosed) {
		if errors.Is(err, mi.ErrClosed) {
			err = nil
		}
		parting = errors.New("gdb ended in mid-run, or pmprof was suspended; no breakpoint is left, but if gdb died, one may have ended a process")
	}
	return errors.Join(err, parting)
}

func (s *session) notify(record mi.Record) {
	if record.Class != "running" {
		s.events.put(event{record, time.Now()})
	}
}

func (s *session) do(format string, args ...any) (mi.Record, error) {
	return s.gdb.RunPatiently(fmt.Sprintf(format, args...))
}

// stopAtLibraries is for all processes, which "catch load" is not.
func (s *session) stopAtLibraries() error { return s.gdb.Set("stop-on-solib-events 1") }

func (s *session) catch(events ...string) error {
	for _, name := range events {
		if _, err := s.gdb.Run(gdb.Patience, gdb.CLI("catch %s", name)); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) follow(ctx context.Context, pid int) error {
	s.update(func(info *stacks.Info) { info.Start = time.Now() })
	if _, err := s.do("-target-attach %d", pid); err != nil {
		if cause := proc.CheckPermission(pid); cause != nil {
			err = cause
		}
		return fmt.Errorf("attach to %d: %w", pid, err)
	}
	ticker := time.NewTicker(checkupPeriod)
	defer ticker.Stop()
	for s.info.Ended == "" {
		var err error
		select {
		case <-s.events.ready:
			if e, ok := s.events.take(); ok {
				err = s.handle(e)
			}
			s.endIfBehind(s.events.length(), "of gdb's events waited")
		case <-ticker.C:
			err = s.checkUp()
		case <-s.timeUp:
			s.end("the time was up")
		case <-ctx.Done():
			s.end(context.Cause(ctx).Error())
		case <-s.gdb.Done():
			err = mi.ErrClosed
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *session) handle(e event) error {
	switch e.Class {
	case "stopped":
		s.holding = false
		s.held = nil
		return s.stopped(e)
	case "breakpoint-modified":
		s.noteLocations(e.Get("bkpt"))
	case "":
		if _, fault, found := strings.Cut(e.Text, ": internal-error: "); found && e.Kind == mi.Log {
			fault, _, _ = strings.Cut(fault, "\n")
			return fmt.Errorf("gdb met a bug of its own (%s); the result ends there; a newer gdb may do better", fault)
		}
		s.holding = s.holding || announcesHolding(e)
		s.troubled = s.troubled || e.Kind == mi.Log
	case "thread-created":
		s.track(e)
		return s.finishFork(s.threads[e.Str("id")])
	case "thread-group-exited":
		p := s.groups[e.Str("id")]
		s.track(e)
		if p != nil && p.borrows {
			s.endSpawn()
		}
	default:
		s.track(e)
	}
	return nil
}

func (s *session) stopped(stop event) error {
	if stop.Str("thread-id") == "" { // a process has exited
		return s.afterExit()
	}
	t, err := s.identify(stop.Str("thread-id"))
	if t == nil || s.mustWait(t, stop) {
		return err
	}
	t.trapped = stop.because("breakpoint-hit") || stop.because("function-finished") || stop.because("solib-event")
	switch {
	case !s.begun:
		err = s.begin(t)
	case stop.because("exec"), stop.because("solib-event"):
		err = s.plantModules(t)
	case stop.because("fork"):
		s.forked(t, stop)
	case stop.Str("signal-name") == "SIGTRAP": // the program's own
		s.observer.left(t, stop.at)
		return s.resume(t, 0, "signal SIGTRAP")
	}
	if err != nil {
		return err
	}
	return s.observer.stopped(t, stop)
}

func (s *session) begin(t *thread) error {
	if err := s.plantModules(t); err != nil {
		return err
	}
	s.begun = true
	if s.target.Duration > 0 {
		s.timeUp = time.After(s.target.Duration)
	}
	if s.target.Command == nil {
		return nil
	}
	// The command has no handler yet, so it never learns of this signal.
	return s.target.Command.Process.Signal(syscall.SIGCONT)
}

// unlessRefused drops gdb's refusal of a command, which is what comes of a process's sudden end.
func unlessRefused(err error) error {
	if gdb.Refused(err) {
		return nil
	}
	return err
}

// afterExit ends the run if no process is left, and otherwise tidies up.
func (s *session) afterExit() error {
	reply, err := s.do("-list-thread-groups")
	switch {
	case err != nil:
		return unlessRefused(err)
	case slices.ContainsFunc(reply.Get("groups").Items, func(group mi.Item) bool { return group.Str("pid") != "" }):
		s.sweep()
	case s.events.has(func(e event) bool { return e.Class == "stopped" }):
		s.troubled = true // the next checkup ends it, if no exit in the queue does
	default:
		s.end("the process exited")
	}
	return nil
}

// letGo removes all breakpoints and detaches.
func (s *session) letGo() error {
	ended := time.Now()
	s.update(func(info *stacks.Info) {
		if !info.Start.IsZero() {
			info.Duration = ended.Sub(info.Start)
		}
	})
	s.gdb.StopAll()
	if s.spawn != nil {
		s.releaseWaiting()
	}
	for e, ok := s.events.take(); ok; e, ok = s.events.take() {
		s.track(e)
		if e.because("fork") {
			if t, _ := s.identify(e.Str("thread-id")); t != nil { // DetachAll reports gdb's end
				s.forked(t, e)
			}
		}
	}
	err := s.gdb.DetachAll()
	if err != nil {
		s.removeOrphanedTraps() // while a gdb that hangs still holds the threads that met one
		s.gdb.Close()
		s.removeOrphanedTraps()
	}
	for _, t := range s.threads {
		s.observer.left(t, ended)
	}
	return err
}
