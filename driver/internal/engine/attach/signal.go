package attach

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/gdb"
)

// jobStops are the signals that stop a process. gdb would resume it at once, so it reports them
// instead, and we detach to let them take effect.
const jobStops = "SIGSTOP SIGTSTP SIGTTIN SIGTTOU"

// handleSignals has gdb report the signals that resume passes by hand. SIGSTOP is as a rule our own. gdb
// single-steps each forked child before it lets go of it, and the child would die of that step's SIGTRAP.
func (d *debugger) handleSignals() error {
	if err := d.do(gdb.CLI("handle %s stop pass", jobStops)); err != nil {
		return err
	}
	return d.do(gdb.CLI("handle SIGSTOP SIGTRAP stop nopass"))
}

// interrupt asks a thread to stop. It sends the SIGSTOP that -exec-interrupt would, because after that
// command gdb takes whatever comes first for the stop: it swallows a SIGTRAP, and from version 15, if it
// meets a clone, crashes when the thread is resumed.
func (p *process) interrupt(tid int) error { return p.guard.Interrupt(tid) }

// askPendingSignal asks gdb which signal must be delivered when a stopped thread is resumed. The answer is "" if it
// stopped for our SIGSTOP, or in a group stop.
func (p *process) askPendingSignal(id string) (answer func() string) {
	const byTkill, byKernel = -6, 0x80
	d := p.debugger.Load()
	question := d.Send("-data-evaluate-expression --thread " + id + " --language c {$_siginfo.si_signo,$_siginfo.si_code,$_siginfo._sifields._kill.si_pid}")
	// To a process in another pid namespace, the sender shows as 0.
	ours := []int{p.guard.PID, d.PID, 0}
	return func() string {
		reply, _ := d.Await(question, patience) // the next command meets a failure again
		var number unix.Signal
		var code, sender int
		_, _ = fmt.Sscanf(reply.Str("value"), "{%d, %d, %d}", &number, &code, &sender)
		if number == unix.SIGSTOP && (code == byKernel || code == byTkill && slices.Contains(ours, sender)) ||
			number == unix.SIGTRAP && code>>8 > 0 { // no signal, but news of a clone, fork or exec
			return ""
		}
		return unix.SignalName(number)
	}
}

// resume lets a thread go on with the signal that it is owed, and with no other. reported is gdb's name
// for the one that it stopped for.
func (p *process) resume(id, reported, owed string) error {
	d := p.debugger.Load()
	if slices.Contains(strings.Fields(jobStops), owed) {
		p.guard.Stopped(true)
		p.stopping = true
	}
	switch {
	case owed == "" && p.stopping: // it stays, along with its process
		return nil
	case owed == "" && reported == "SIGSTOP": // this way is quicker, since gdb writes its console a byte at a time
		return d.do("-exec-continue --thread " + id)
	case owed == "":
		owed = "0"
	}
	return d.do("-interpreter-exec --thread " + id + ` console "signal ` + owed + ` &"`)
}
