package trace

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/proc"
	"pmprof/driver/mi"
)

// resume lets a thread run, by a console command such as "continue" in one of its frames. A few
// refusals are no error: the thread has been killed, or is resumed at the next check.
func (s *session) resume(t *thread, level int, command string) error {
	const maxRefusals = 20
	line := fmt.Sprintf("-interpreter-exec --thread %s --frame %d console ", t.id, level)
	switch {
	case len(s.threads) == 1 && len(s.newborns) == 0 && command == "continue":
		line = "-exec-continue --thread " + t.id // it is cheaper, and there is no other thread to hold
	case t.atBreakpoint:
		// If gdb is asked to step a dead process over a breakpoint, it holds all others. Reading $_siginfo
		// fails as soon as a thread is killed, so this checks at the last moment. Character 38 is &.
		line += mi.Quote(`eval "` + command + ` %c", 38 + 0 * $_siginfo.si_signo`)
	case !isHeld(t.tid):
		return nil // it has been killed
	default:
		line += mi.Quote(command + " &")
	}
	_, err := s.gdb.RunPatiently(line)
	if !gdb.Refused(err) {
		t.refusals = 0
		return err
	}
	s.observer.threadLost(t, time.Now())
	s.needsCheck = true
	if t.refusals++; t.refusals > maxRefusals && isHeld(t.tid) {
		return fmt.Errorf("resume thread %d: %w", t.tid, err)
	}
	return nil
}

// isHeld says whether a thread is stopped by its tracer.
func isHeld(tid int) bool { return proc.State(tid) == 't' }

const (
	checkPeriod = 100 * time.Millisecond
	// stuckAfter is how many checks in a row must find a thread held while gdb is idle.
	stuckAfter = 10
)

// checkHealth repairs what gdb gets wrong when a process ends while gdb works on it. gdb then misses the
// end, or leaves other threads stopped.
func (s *session) checkHealth() error {
	s.forgetDead()
	if s.spawn != nil && time.Since(s.spawn.since) > spawnPatience {
		s.endSpawn()
	}
	if !s.needsCheck || s.spawn != nil {
		return nil
	}
	s.needsCheck = false
	s.gdb.Nudge()
	if err := errors.Join(s.resumeIdle(""), s.afterExit()); err != nil || s.shared.ctx.Err() != nil {
		return err
	}
	// gdb has just answered, so it is not busy, and it should hold no thread for long.
	longest := s.watchHeld()
	s.needsCheck = s.needsCheck || longest > 0
	if longest > stuckAfter {
		return errors.New("gdb got stuck when a process ended in the middle of a hit; the result ends there, and the other processes run on untraced")
	}
	return nil
}

// hold says in how many checks in a row gdb has kept a thread stopped, with no run in between. One that
// meets a false condition all the time is nearly always found held, but it does run.
type hold struct {
	runs   proc.Runs
	checks int
}

// watchHeld brings s.held up to date, and returns the most checks that it has for a thread.
func (s *session) watchHeld() (longest int) {
	before := s.held
	s.held = map[int]hold{}
	for _, p := range s.living() {
		for tid, thread := range proc.ReadSched(p.PID) {
			if thread.State != 't' {
				continue
			}
			now := hold{runs: thread.Runs, checks: 1}
			if now.runs == before[tid].runs {
				now.checks += before[tid].checks
			}
			s.held[tid] = now
			longest = max(longest, now.checks)
		}
	}
	return longest
}

// forgetDead has gdb let go of the processes whose end it has missed for two checks.
func (s *session) forgetDead() {
	forgotten := false
	deadRemain := false
	for group, p := range s.groups {
		_, alive := proc.LiveThread(p.PID)
		if !alive && p.foundDead && s.caughtUp() && s.gdb.ForgetIfDead(group, p.PID, s.allStopped) {
			forgotten = true
			s.needsCheck = true
		} else if !alive {
			deadRemain = true
		}
		p.foundDead = !alive
	}
	if forgotten && !deadRemain {
		s.allStopped = false
	}
}

// caughtUp says whether s.allStopped is up to date. It must be: gdb crashes in a detach if the
// thread that it holds the others for is gone from its lists.
func (s *session) caughtUp() bool {
	_, err := s.do("-list-features")
	return err == nil && !s.events.has(func(e event) bool {
		return s.allStopped && e.Class == "stopped" || announcesAllStop(e)
	})
}

// announcesAllStop recognizes what gdb says when a thread that it is to step over a breakpoint has just
// lost its memory. It then stops all others until that step is done.
func announcesAllStop(e event) bool {
	return e.Kind == mi.Log && strings.Contains(e.Text, "disabling displaced stepping")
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
	return gdb.UnlessRefused(err)
}
