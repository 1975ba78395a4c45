package trace

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
	"pmprof/driver/mi"
)

// resume lets a thread run, by a console command such as "continue" in one of its frames. A few
// refusals are no error: the thread has been killed, or is resumed at the next checkup.
func (s *session) resume(t *thread, level int, command string) error {
	const maxRefusals = 20
	if t.tid != 0 && !isHeld(t.tid) {
		return nil // it has been killed
	}
	line := command + " &"
	if t.trapped {
		// Asked to step a dead process over a breakpoint, gdb holds all others for ever. Reading
		// $_siginfo fails as soon as a thread is killed, so this checks at the last moment. 38 is &.
		line = `eval "` + command + ` %c", 38 + 0 * $_siginfo.si_signo`
	}
	_, err := s.do("-interpreter-exec --thread %s --frame %d console %s", t.id, level, mi.Quote(line))
	if !gdb.Refused(err) {
		t.refusals = 0
		return err
	}
	s.observer.left(t, time.Now())
	s.troubled = true
	if t.refusals++; t.refusals > maxRefusals {
		return fmt.Errorf("resume thread %d: %w", t.tid, err)
	}
	return nil
}

// isHeld says whether a thread is stopped by its tracer.
func isHeld(tid int) bool {
	status, _ := proc.ReadStatus(tid) // one that is gone has no state
	return status.State == 't'
}

const (
	checkupPeriod = 100 * time.Millisecond
	// stuckAfter is how many checkups in a row must find a thread held while gdb is idle.
	stuckAfter = 10
)

// checkUp makes up for what gdb drops when a process ends under its hands.
func (s *session) checkUp() error {
	s.forgetDead()
	if s.spawn != nil && time.Since(s.spawn.since) > spawnPatience {
		s.endSpawn()
	}
	if !s.troubled || s.spawn != nil {
		return nil
	}
	s.troubled = false
	s.gdb.Nudge()
	if err := errors.Join(s.resumeIdle(""), s.afterExit()); err != nil || s.info.Ended != "" {
		return err
	}
	// gdb has just answered, so it is not busy, and it should hold no thread.
	if !slices.ContainsFunc(s.living(), holdsThread) {
		s.stuck = 0
		return nil
	}
	s.troubled = true
	if s.stuck++; s.stuck > stuckAfter {
		return errors.New("gdb got stuck when a process ended in the middle of a hit; the result ends there, and the other processes run on untraced")
	}
	return nil
}

func holdsThread(p *process) bool { return slices.ContainsFunc(proc.ThreadIDs(p.PID), isHeld) }

// forgetDead has gdb let go of the processes whose end it has missed for two checkups.
func (s *session) forgetDead() {
	for group, p := range s.groups {
		_, alive := proc.LiveThread(p.PID)
		if !alive && p.foundDead && gdb.ForgetIfDead(s.gdb.Client, group, p.PID) {
			s.troubled = true
		}
		p.foundDead = !alive
	}
}

// resumeIdle resumes the thread with the id, or for "" each, if it is stopped and no stop of it is
// waiting to be handled.
func (s *session) resumeIdle(id string) error {
	reply, err := s.do("-thread-info %s", id)
	for _, listed := range reply.Get("threads").Items {
		id := listed.Str("id")
		if listed.Str("state") != "stopped" || s.events.has(func(e event) bool { return e.Str("thread-id") == id }) {
			continue
		}
		stop := event{at: time.Now()}
		stop.Items = []mi.Item{{Key: "thread-id", Value: mi.Value{Text: id}}}
		if err := s.stopped(stop); err != nil {
			return err
		}
	}
	return unlessRefused(err)
}
