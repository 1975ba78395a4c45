package guard

import (
	"encoding/binary"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

const (
	// lease is how long pmprof may be stopped, by SIGSTOP say, before the guard frees the process.
	lease = time.Second
	// A gdb that is to detach is killed once it has done nothing for idlePatience, or after
	// detachPatience. A busy machine or many threads can make it slow, and a kill is not harmless.
	idlePatience, detachPatience = 2 * time.Second, 10 * time.Second
	// look is how often the guard looks whether gdb still lives.
	look = 10 * time.Millisecond
)

func init() {
	if len(os.Args) == 4 && os.Args[0] == processName {
		watch(os.Args[1], os.Args[2], os.Args[3] == "true")
		os.Exit(0)
	}
}

// watch is the guard's whole life. Its standard input comes from pmprof, and descriptors 3 and 4
// are gdb's input and output.
func watch(targetID, gdbID string, stopped bool) {
	target, gdb, pmprof := hold(targetID), hold(gdbID), os.Getppid()
	children := childrenOf(target.Pid)
	begin(processName)
	for heard := time.Now(); alive(gdb); {
		if readable(0) {
			var word int32
			if binary.Read(os.Stdin, binary.NativeEndian, &word) != nil {
				break
			}
			if heard = time.Now(); word < 0 {
				stopped = word == saysStopped
			} else {
				_ = unix.Tgkill(target.Pid, int(word), unix.SIGSTOP) // the thread may have ended
				answer()
			}
		} else if time.Since(heard) > lease {
			if status, _ := proc.ReadStatus(pmprof); status.State == 'T' || status.State == 't' {
				break
			}
		}
	}
	if dismiss(gdb); !stopped {
		undoStop(target)
	}
	for child := range childrenOf(target.Pid) {
		if !children[child] && newborn(child) {
			undoStop(hold(strconv.Itoa(child)))
		}
	}
}

// begin shuts out the signals that end pmprof, and tells it that the guard is at work.
func begin(name string) {
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE, syscall.SIGTSTP)
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0)
	answer()
}

func answer() { _, _ = os.Stdout.WriteString("\n") }

// hold returns a handle that a reuse of the pid does not redirect, where the kernel has pidfds.
func hold(id string) *os.Process {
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

func readable(fd int32) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: fd, Events: unix.POLLIN}}, int(look.Milliseconds()))
	return n > 0
}

// dismiss asks gdb to exit, which detaches it. Its output must be read meanwhile, or it would block.
func dismiss(gdb *os.Process) {
	_ = unix.SetNonblock(3, true)
	_ = unix.SetNonblock(4, true)
	_, _ = unix.Write(3, []byte("\n-gdb-exit\n"))
	output := make([]byte, 1<<16)
	for start, progress := time.Now(), proc.WatchProgress(gdb.Pid); alive(gdb); {
		if progress.Idle() > idlePatience || time.Since(start) > detachPatience {
			_ = gdb.Kill()
		}
		if readable(4) {
			if n, _ := unix.Read(4, output); n <= 0 {
				time.Sleep(time.Millisecond)
			}
		}
	}
}

// undoStop sends SIGCONT if a SIGSTOP of ours or gdb's is left, pending or in effect; SIGCONT discards a
// pending one too. A signal on its way between those two states shows as neither for a moment, so
// it looks more than once.
func undoStop(process *os.Process) {
	for range 3 {
		for _, tid := range proc.ThreadIDs(process.Pid) {
			if status, err := proc.ReadStatus(tid); err == nil && (status.State == 'T' || status.StopPending()) {
				_ = process.Signal(syscall.SIGCONT)
				return
			}
		}
		time.Sleep(look)
	}
}

func childrenOf(pid int) map[int]bool {
	children := map[int]bool{}
	for _, tid := range proc.ThreadIDs(pid) {
		for _, child := range proc.Children(pid, tid) {
			children[child] = true
		}
	}
	return children
}

// newborn says whether a child has hardly run. A child of a traced process starts with a SIGSTOP
// for the tracer to take.
func newborn(pid int) bool {
	process, err := proc.Open(pid)
	if err != nil {
		return false
	}
	defer process.Close()
	main := process.Thread(pid)
	defer main.Close()
	runs, err := main.Runs()
	return err == nil && runs.Times <= 3 && time.Duration(runs.Nanoseconds) < time.Millisecond
}
