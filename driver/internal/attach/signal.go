package attach

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Why a thread stopped is asked of the kernel. gdb's own word cannot be trusted: it reports a SIGTRAP
// that meets its interrupt as that interrupt, and its own SIGSTOP, when an exec comes between, as
// someone else's.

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

// stoppedByUs says that a thread has a SIGSTOP that gdb or we aimed at it, or that came with an attach.
// To a process in another pid namespace, the sender shows as 0.
func (l *link) stoppedByUs(id string) bool {
	const byTkill, byKernel = -6, 0x80
	number, code, sender := l.askSignal(id, "si_signo")(), l.askSignal(id, "si_code")(), l.askSignal(id, "_sifields._kill.si_pid")()
	return number == int(unix.SIGSTOP) && (code == byKernel || code == byTkill && (sender == l.PID || sender == os.Getpid() || sender == 0))
}

// resume lets a thread go on, with its SIGTRAP if that is the number of the signal that it stopped for.
// reported is gdb's name for that signal. Any other is ours: gdb passes the rest without a stop.
func (l *link) resume(id string, number int, reported string) error {
	signal := "0"
	switch {
	case number == int(unix.SIGTRAP):
		signal = "SIGTRAP"
	case reported == "0": // this way is quicker, since gdb writes its console a byte at a time
		return l.do("-exec-continue --thread " + id)
	}
	return l.do("-interpreter-exec --thread " + id + ` console "signal ` + signal + ` &"`)
}
