package trace

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// A command is our own child, not gdb's, so that it inherits our input, environment, terminal and
// address randomization, and we learn its exit status. It starts as this very program under the
// name gateName, because only a process itself can ask Yama to let a sibling attach.
const gateName = "pmprof-gate"

func init() {
	if len(os.Args) >= 4 && os.Args[0] == gateName {
		os.Exit(int(gate(os.Args[1], os.Args[2], os.Args[3:])))
	}
}

// gate runs exec, which stops the command for its parent before the first instruction. It returns only
// if that fails.
func gate(gdbPID, path string, args []string) syscall.Errno {
	tracer, _ := strconv.Atoi(gdbPID)
	_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(tracer), 0, 0, 0) // a kernel without Yama refuses
	if _, _, errno := unix.RawSyscall(unix.SYS_PTRACE, unix.PTRACE_TRACEME, 0, 0); errno != 0 {
		return gateUntraceable
	}
	errno, _ := errors.AsType[syscall.Errno](syscall.Exec(path, args, os.Environ()))
	return errno
}

// gateUntraceable is an exit status of the gate that is no errno.
const gateUntraceable = 255

// launch starts a command and leaves it stopped at its first instruction, for gdb to attach to.
// It needs a SIGCONT to run.
func launch(cmd *exec.Cmd, gdbPID int) (pid int, err error) {
	runtime.LockOSThread() // the thread that forks is the tracer
	defer runtime.UnlockOSThread()
	name := cmd.Path
	cmd.Args = append([]string{gateName, strconv.Itoa(gdbPID), cmd.Path}, cmd.Args...)
	cmd.Path = "/proc/self/exe"
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("run %s: %w", name, err)
	}
	if err := park(cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // park may have reaped it
		cmd.Process = nil
		return 0, fmt.Errorf("run %s: %w", name, err)
	}
	return cmd.Process.Pid, nil
}

// park waits for the gate's exec, and turns that stop into one which needs no tracer.
func park(pid int) error {
	for parked := false; ; {
		var status unix.WaitStatus
		_, err := unix.Wait4(pid, &status, unix.WUNTRACED, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
		case status.Signaled():
			err = fmt.Errorf("it was ended by a signal (%v) before it began", status.Signal())
		case status.ExitStatus() == gateUntraceable:
			err = errors.New("tracing is forbidden here, or pmprof is itself being traced; see 'pmprof doctor'")
		case status.Exited():
			err = syscall.Errno(status.ExitStatus())
		case parked:
			return nil
		case status.StopSignal() == unix.SIGTRAP:
			parked = true
			if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(pid), 0, uintptr(unix.SIGSTOP), 0, 0); errno != 0 {
				err = errno
			}
		default:
			_ = unix.PtraceCont(pid, int(status.StopSignal())) // Ctrl-Z may stop it before it is traced
		}
		if err != nil {
			return err
		}
	}
}
