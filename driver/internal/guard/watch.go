package guard

import (
	"encoding/binary"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

const (
	// lease is how long pmprof may be suspended, as by SIGSTOP, before the guard has gdb detach.
	lease = time.Second
	// A gdb that is to detach is killed once it has done nothing for idlePatience, or after
	// detachPatience. A busy machine or many threads can make it slow, and a kill is not harmless.
	idlePatience, detachPatience = 2 * time.Second, 10 * time.Second
	// pollInterval is how often the guard checks whether gdb still lives.
	pollInterval = 10 * time.Millisecond
)

// The descriptors that a guard is started with.
const (
	pmprofFD    = 0
	gdbInputFD  = 3
	gdbOutputFD = 4
)

// init runs a guard in place of main, if spawn has started this process.
func init() {
	run := map[string]func(target, gdb *os.Process, option bool){processName: watch, sweeperName: sweep}
	if len(os.Args) == 4 && run[os.Args[0]] != nil {
		run[os.Args[0]](openProcess(os.Args[1]), openProcess(os.Args[2]), os.Args[3] == "true")
		os.Exit(0)
	}
}

// watch is the guard's main function.
func watch(target, gdb *os.Process, stopped bool) {
	pmprof := os.Getppid()
	earlierChildren := proc.AllChildren(target.Pid)
	reportReady(processName)
	heard := time.Now()
	for alive(gdb) {
		if readable(pmprofFD) {
			var message int32
			if binary.Read(os.Stdin, binary.NativeEndian, &message) != nil {
				break
			}
			heard = time.Now()
			if message < 0 {
				stopped = message == stoppedMessage
			} else {
				_ = unix.Tgkill(target.Pid, int(message), unix.SIGSTOP) // the thread may have ended
				answer()
			}
		} else if time.Since(heard) > lease {
			if status, _ := proc.ReadStatus(pmprof); status.State == 'T' || status.State == 't' {
				break
			}
		}
	}
	endGDB(gdb)
	if !stopped {
		undoStop(target)
	}
	for _, child := range proc.AllChildren(target.Pid) {
		if !slices.Contains(earlierChildren, child) && isNewborn(child) {
			undoStop(openProcess(strconv.Itoa(child)))
		}
	}
}

// reportReady ignores the signals that end pmprof, and tells it that the guard is at work.
func reportReady(name string) {
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE, syscall.SIGTSTP)
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0)
	answer()
}

// answer tells pmprof that the guard has done what it was asked.
func answer() { _, _ = os.Stdout.WriteString("\n") }

// openProcess returns a handle that a reuse of the pid does not redirect, where the kernel has pidfds.
func openProcess(id string) *os.Process {
	pid, _ := strconv.Atoi(id)
	process, _ := os.FindProcess(pid) // it cannot fail on Unix
	return process
}

// alive is false once gdb has let go of all it traced, which its main thread does before it
// becomes a zombie.
func alive(gdb *os.Process) bool {
	status, err := proc.ReadStatus(gdb.Pid)
	return err == nil && !status.Dead() && gdb.Signal(syscall.Signal(0)) == nil
}

// readable waits briefly for input on a descriptor, and reports whether there is some.
func readable(fd int32) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: fd, Events: unix.POLLIN}}, int(pollInterval.Milliseconds()))
	return n > 0
}

// endGDB asks gdb to exit, which detaches it. Its output must be read meanwhile, or it would block.
func endGDB(gdb *os.Process) {
	_ = unix.SetNonblock(gdbInputFD, true)
	_ = unix.SetNonblock(gdbOutputFD, true)
	_, _ = unix.Write(gdbInputFD, []byte("\n-gdb-exit\n"))
	output := make([]byte, 1<<16)
	start, progress := time.Now(), proc.WatchProgress(gdb.Pid)
	for alive(gdb) {
		if progress.Idle() > idlePatience || time.Since(start) > detachPatience {
			_ = gdb.Kill()
		}
		if readable(gdbOutputFD) {
			if n, _ := unix.Read(gdbOutputFD, output); n <= 0 {
				time.Sleep(time.Millisecond)
			}
		}
	}
}

// undoStop sends SIGCONT if a SIGSTOP of ours or gdb's is left, pending or in effect; SIGCONT discards a
// pending one too. A signal on its way between those two states shows as neither until its thread has had
// a CPU, which on a busy host takes a while. So it looks until every thread has run or is asleep.
func undoStop(process *os.Process) {
	const leastLooks, patience = 3, 5 * time.Second
	waiting := proc.ReadSched(process.Pid)
	start := time.Now()
	for looksLeft := leastLooks; looksLeft > 0 && time.Since(start) < patience; time.Sleep(pollInterval) {
		now := proc.ReadSched(process.Pid)
		maps.DeleteFunc(waiting, func(tid int, before proc.Sched) bool {
			return now[tid].State != 'R' || !now[tid].Same(before.Runs)
		})
		if len(waiting) == 0 {
			looksLeft--
		}
		for _, tid := range proc.ThreadIDs(process.Pid) {
			if status, err := proc.ReadStatus(tid); err == nil && (status.State == 'T' || status.StopPending()) {
				_ = process.Signal(syscall.SIGCONT)
				return
			}
		}
	}
}

// isNewborn says whether a child has yet to run its own code. A child of a traced process starts with a SIGSTOP for the
// tracer, which stops it for good if the tracer is gone. Its page faults tell, however busy the host is: the fork
// causes one, a step by gdb another, and even a child that only stops itself has about ten.
func isNewborn(pid int) bool {
	const mostFaults = 4
	faults, alive := proc.PageFaults(pid)
	return alive && faults <= mostFaults
}
