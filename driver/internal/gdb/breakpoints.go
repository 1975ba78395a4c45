package gdb

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"pmprof/driver/internal/proc"
	"pmprof/driver/mi"
)

// following makes gdb keep every thread, child and new program, and stop only the thread that
// meets a breakpoint.
var following = []string{
	"mi-async on",
	"non-stop on",
	"detach-on-fork off",
	"schedule-multiple on",
	// In the same inferior, a program that lacks a breakpoint's function would disable it for all.
	"follow-exec-mode new",
	// Otherwise each stop of a process's only thread removes and plants every breakpoint.
	"breakpoint always-inserted on",
	"breakpoint pending on",
	// This is what gdb does anyway, but with the setting it warns when it cannot.
	"displaced-stepping on",
	// Otherwise it looks for the source of each stop, to print a line that nobody reads.
	"print frame-info short-location",
	// gdb 13 prints each hit with one system call for each byte, so a short name is faster. The field fullname stays whole.
	"filename-display basename",
}

// StartFollowing starts a gdb that plants breakpoints in a process and its descendants. With
// namesOnly it reads no debug info. End it with StopAll, DetachAll and Close: a gdb that exits by
// itself kills each process that has called exec, which it takes for one that it started.
func StartFollowing(o Options, namesOnly bool) (*Session, error) {
	args := setAtStart(following)
	if namesOnly {
		args = append(args, "--readnever")
	}
	// SIGTRAP stays as it is: were it passed, resuming or detaching at a breakpoint would deliver it.
	args = append(args, "-iex", "handle all SIGINT nostop noprint pass")
	// After a failed assertion it must live to remove its breakpoints.
	args = append(args, "-iex", "maint set internal-error quit no")
	return start(o, args)
}

// Locations returns those locations of a breakpoint that have an address. gdb lists them only if they are
// several or unusual:
//
//	{number="1",enabled="y",addr="<MULTIPLE>",locations=[{number="1.1",enabled="N",addr="0x1139"}]}
func Locations(breakpoint mi.Value) []mi.Item {
	locations := slices.Clone(breakpoint.Get("locations").Items)
	if len(locations) == 0 {
		locations = []mi.Item{{Value: breakpoint}}
	}
	return slices.DeleteFunc(locations, func(location mi.Item) bool { return location.Uint("addr") == 0 })
}

// maxSilences is how often in a row a gdb with breakpoints may seem to hang before it is given up.
// It also sits idle while it waits for a thread that is in a slow system call.
const maxSilences = 15

// RunPatiently is Run for a gdb that has breakpoints in a process, and so is costly to lose.
func (s *Session) RunPatiently(command string) (reply mi.Record, err error) {
	pending := s.Send(command)
	deadline := time.Now().Add(Patience)
	for range maxSilences {
		reply, err = s.Await(pending, time.Until(deadline))
		if !errors.Is(err, mi.ErrTimeout) {
			break
		}
	}
	return reply, err
}

// StopAll stops every thread that can stop; the parent in a vfork cannot. Do it before DetachAll:
// gdb takes its breakpoints out of a newborn child only when it sees the parent's fork.
func (s *Session) StopAll() {
	const stopPatience = 2 * time.Second
	for deadline := (time.Time{}); deadline.IsZero() || time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		_, _ = s.liveGroups() // the threads of a dead process make -thread-info fail
		reply, err := s.Run(Patience, "-thread-info")
		if deadline.IsZero() { // until now gdb may have been busy with earlier commands
			deadline = time.Now().Add(stopPatience)
		}
		settled := err == nil || errors.Is(err, mi.ErrClosed)
		for _, thread := range reply.Get("threads").Items {
			if thread.Str("state") == "running" { // --all crashes gdb 13 if a process has exited
				s.Send("-exec-interrupt --thread " + thread.Str("id"))
				settled = false
			}
		}
		if settled {
			return
		}
	}
}

// DetachAll removes the breakpoints from every process and lets go of it. It waits for a gdb that
// is at work, which with thousands of breakpoints can take minutes. A silent one is asked again,
// since pmprof and its guard can take each other's replies.
func (s *Session) DetachAll() error {
	const maxRefusals = 20
	s.Send("-break-delete") // This comes first, in case gdb does not survive the rest.
	failure := mi.ErrTimeout
	for refusals, silences, start := 0, 0, time.Now(); refusals < maxRefusals && silences < maxSilences && time.Since(start) < Patience; {
		groups, err := s.liveGroups()
		if errors.Is(err, mi.ErrClosed) || err == nil && len(groups) == 0 {
			return err
		}
		for _, group := range slices.Backward(groups) { // a vfork's child holds up its parent
			if _, failed := s.Run(Patience, "-target-detach "+group); failed != nil {
				err = failed
			}
		}
		failure = cmp.Or(err, failure)
		if Refused(err) {
			refusals++
			time.Sleep(10 * time.Millisecond) // it is about to learn that a thread has ended
		} else if err != nil {
			silences++
		}
	}
	return fmt.Errorf("detach: %w", failure)
}

// liveGroups returns gdb's names, such as i2, for the live processes that it traces, oldest first,
// and has it forget the dead ones.
func (s *Session) liveGroups() ([]string, error) {
	reply, err := s.Run(Patience, "-list-thread-groups")
	if err != nil {
		return nil, err
	}
	all := reply.Get("groups").Items
	if len(all) == 0 { // there is always one, so this answers a command of an earlier client
		return nil, &mi.Error{Message: "no list of processes"}
	}
	var live []string
	for _, group := range all {
		if pid := int(group.Uint("pid")); pid != 0 && !s.ForgetIfDead(group.Str("id"), pid, false) {
			live = append(live, group.Str("id"))
		}
	}
	return live, nil
}

// ForgetIfDead tells gdb of the end of a process, which it misses if it has a thread of it stopped.
// As a rule that takes "kill", since "detach" can wait for ever for a dead thread's step. With
// allStopped set, gdb holds all other threads for such a step, and only "detach" lets them go.
func (s *Session) ForgetIfDead(group string, pid int, allStopped bool) bool {
	if !surelyDead(pid) {
		return false
	}
	verb := "kill"
	if allStopped {
		verb = "detach"
	}
	_, _ = s.Run(Patience, CLI("%s inferiors %s", verb, strings.TrimPrefix(group, "i"))) // gdb refuses if it has noticed the end by now.
	return true
}

// surelyDead checks twice, because threads can start, end, or change their ids in an exec during one check.
func surelyDead(pid int) bool {
	for range 2 {
		if _, err := proc.ReadStatus(pid); err != nil {
			return proc.Gone(err)
		}
		if _, alive := proc.LiveThread(pid); alive {
			return false
		}
		time.Sleep(time.Millisecond)
	}
	return true
}

// Nudge makes gdb look for events. After an error in handling one, it leaves those behind it waiting.
// After an error in waiting for one, it also leaves SIGCHLD blocked, which only its Python can undo.
func (s *Session) Nudge() {
	status, _ := proc.ReadStatus(s.PID) // the client reports gdb's end
	if status.Blocked&(1<<(syscall.SIGCHLD-1)) != 0 {
		s.Send(CLI("python import signal; signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])"))
	}
	_ = s.process.Signal(syscall.SIGCHLD)
}
