package gdb

import (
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
	args = append(args, "-iex", "maint set internal-error quit no", "-iex", "maint set internal-error corefile no")
	return start(o, args)
}

// partingStep is the deadline of one step of letting go. A step that misses it is tried again.
const partingStep = 2 * time.Second

// StopAll stops every thread that can stop; the parent in a vfork cannot. Do it before DetachAll:
// gdb takes its breakpoints out of a newborn child only when it sees the parent's fork.
func StopAll(c *mi.Client) {
	for start := time.Now(); time.Since(start) < partingStep; time.Sleep(time.Millisecond) {
		_, _ = liveGroups(c) // the threads of a dead process make -thread-info fail
		reply, err := c.Do(partingStep, "-thread-info")
		settled := err == nil || errors.Is(err, mi.ErrClosed)
		for _, thread := range reply.Get("threads").Items {
			if thread.Str("state") == "running" { // --all crashes gdb 13 if a process has exited
				c.Send("-exec-interrupt --thread " + thread.Str("id"))
				settled = false
			}
		}
		if settled {
			return
		}
	}
}

// DetachAll removes the breakpoints from every process and lets go of it.
func DetachAll(c *mi.Client, patience time.Duration) error {
	const attempts = 20
	c.Send("-break-delete") // first, should it not survive the rest
	var failure error
	for refusals, start := 0, time.Now(); refusals < attempts && time.Since(start) < patience; {
		groups, err := liveGroups(c)
		if errors.Is(err, mi.ErrClosed) || err == nil && len(groups) == 0 {
			return err
		}
		failure = err
		for _, group := range slices.Backward(groups) { // a vfork's child holds up its parent
			if _, err := c.Do(partingStep, "-target-detach "+group); err != nil {
				failure = err
			}
		}
		if Refused(failure) {
			refusals++
			time.Sleep(10 * time.Millisecond) // it is about to learn that a thread has ended
		}
	}
	return fmt.Errorf("detach: %w", failure)
}

// liveGroups returns gdb's names, such as i2, for the live processes that it traces, oldest first,
// and has it forget the dead ones.
func liveGroups(c *mi.Client) ([]string, error) {
	reply, err := c.Do(partingStep, "-list-thread-groups")
	if err != nil {
		return nil, err
	}
	all := reply.Get("groups").Items
	if len(all) == 0 { // there is always one, so this answers a command of an earlier client
		return nil, &mi.Error{Message: "no list of processes"}
	}
	var live []string
	for _, group := range all {
		if pid := int(group.Uint("pid")); pid != 0 && !ForgetIfDead(c, group.Str("id"), pid) {
			live = append(live, group.Str("id"))
		}
	}
	return live, nil
}

// ForgetIfDead tells gdb of the end of a process, which it misses if it has a thread of it stopped.
// It uses "kill", since "detach" can wait for ever for a dead thread's step.
func ForgetIfDead(c *mi.Client, group string, pid int) bool {
	if !surelyDead(pid) {
		return false
	}
	_, _ = c.Console(partingStep, "kill inferiors "+strings.TrimPrefix(group, "i")) // it may have learnt by now
	return true
}

// surelyDead looks twice, because threads come and go, and change ids in an exec, while it looks.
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
func (s *Session) Nudge() { _ = s.process.Signal(syscall.SIGCHLD) }
