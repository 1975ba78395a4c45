package attach

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/driver/mi"
)

// jobStops are the signals that stop a process. gdb would resume it at once, so it reports them
// instead, and we detach to let them take effect.
const jobStops = "SIGSTOP SIGTSTP SIGTTIN SIGTTOU"

// cloning stands in for a signal when a thread was stopped in the act of starting another.
const cloning = "clone"

// askSignal asks for a field of a stopped thread's siginfo_t. The answer is 0 for a thread that
// stopped along with its process, or is gone.
func (l *link) askSignal(id, field string) (answer func() int) {
	question := l.Send("-data-evaluate-expression --thread " + id + " --language c $_siginfo." + field)
	return func() int {
		reply, _ := l.Await(question, patience) // the next command meets a failure again
		n, _ := strconv.Atoi(reply.Str("value"))
		return n
	}
}

// askOwed asks which signal a stopped thread must still get, if any. reported is gdb's name for the one
// that it stopped for, which cannot be trusted: gdb takes a SIGTRAP or a SIGSTOP that meets its interrupt
// for that interrupt, and its own SIGSTOP, when an exec comes between, for someone else's.
func (l *link) askOwed(id, reported string) (answer func() string) {
	const byTkill, byKernel = -6, 0x80
	askedNumber, askedCode := l.askSignal(id, "si_signo"), l.askSignal(id, "si_code")
	return func() string {
		number, code := unix.Signal(askedNumber()), askedCode()
		if event := code >> 8; number == unix.SIGTRAP && event > 0 { // no signal, but news of a clone, fork or exec
			if event == unix.PTRACE_EVENT_CLONE {
				return cloning
			}
			return ""
		}
		if number == unix.SIGSTOP && (code == byKernel || code == byTkill && (reported == "0" || l.sentByUs(id))) {
			return ""
		}
		return unix.SignalName(number)
	}
}

// sentByUs allows for a process in another pid namespace, to which the sender shows as 0.
func (l *link) sentByUs(id string) bool {
	return slices.Contains([]int{l.PID, os.Getpid(), 0}, l.askSignal(id, "_sifields._kill.si_pid")())
}

// resume lets a thread go on with the signal that it is owed, and with no other. gdb runs the
// console commands in then before it looks at the thread again.
func (p *process) resume(id, reported, owed string, then ...string) error {
	l := p.link.Load()
	if slices.Contains(strings.Fields(jobStops), owed) {
		p.guard.Stopped(true)
		p.stopping = true
	}
	if owed == cloning {
		// From version 15, gdb crashes when it resumes such a thread. It can detach from it.
		if owed, p.leaving = "", p.leaving || l.Program.Major >= 15; p.leaving {
			return nil
		}
	}
	switch {
	case owed == "" && p.stopping: // it stays, along with its process
		return nil
	case owed == "" && reported == "0" && then == nil: // this way is quicker, since gdb writes its console a byte at a time
		return l.do("-exec-continue --thread " + id)
	case owed == "":
		owed = "0"
	}
	command := "-interpreter-exec --thread " + id + " console " + mi.Quote("signal "+owed+" &")
	for _, next := range then {
		command += " " + mi.Quote(next)
	}
	return l.do(command)
}
