package attach

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"pmprof/driver/mi"
)

// signalInfo is the kernel's word on why a thread stopped. gdb's own cannot be trusted: it reports a
// SIGTRAP that meets its interrupt as that interrupt, and its own SIGSTOP, when an exec comes
// between, as someone else's.
type signalInfo struct {
	number, code, sender int
}

// pendingSignal is zero for a thread that stopped along with its process, or is gone.
func (l *link) pendingSignal(id string) signalInfo {
	ask := func(field string) mi.Pending {
		return l.Send("-data-evaluate-expression --thread " + id + " --language c $_siginfo." + field)
	}
	answer := func(question mi.Pending) int {
		reply, _ := l.Await(question, patience) // the next command meets a failure again
		n, _ := strconv.Atoi(reply.Str("value"))
		return n
	}
	number, code, sender := ask("si_signo"), ask("si_code"), ask("_sifields._kill.si_pid")
	return signalInfo{answer(number), answer(code), answer(sender)}
}

// ours says that it is a SIGSTOP that gdb or we aimed at the thread, or that came with an attach.
// To a process in another pid namespace, the sender shows as 0.
func (s signalInfo) ours(l *link) bool {
	const byTkill, byKernel = -6, 0x80
	return s.number == int(unix.SIGSTOP) &&
		(s.code == byKernel || s.code == byTkill && (s.sender == l.PID || s.sender == os.Getpid() || s.sender == 0))
}

// resume lets a thread go on, with its SIGTRAP if it stopped for one, and with no other signal: gdb
// passes the rest without a stop.
func (l *link) resume(id string) error {
	signal := "0"
	if l.pendingSignal(id).number == int(unix.SIGTRAP) {
		signal = "SIGTRAP"
	}
	return l.do("-interpreter-exec --thread " + id + ` console "signal ` + signal + ` &"`)
}
