package proc

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/arch"
)

// Syscall is the system call or fault in which a thread sleeps.
type Syscall struct {
	// Call is the number of the system call, or -1 outside one, as in a page fault.
	Call   int64
	Args   [6]uint64
	SP, PC uint64
}

// Registers returns the few registers that are known of the thread.
func (s *Syscall) Registers() (some arch.Registers) {
	some.Set(arch.Host.SP, s.SP)
	some.Set(arch.PC, s.PC)
	if s.Call >= 0 {
		for i, number := range arch.Host.Arguments {
			some.Set(number, s.Args[i])
		}
	}
	return some
}

// transparentCalls are those that the kernel resumes after a stop, whatever their arguments. Reads and
// writes are not among them: they fail with EINTR on a socket that has a timeout, and can come back short.
var transparentCalls = append([]int64{
	unix.SYS_FUTEX, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_PPOLL, unix.SYS_PSELECT6, unix.SYS_RT_SIGSUSPEND,
	unix.SYS_WAIT4, unix.SYS_WAITID, unix.SYS_FLOCK, unix.SYS_RESTART_SYSCALL, unix.SYS_CLONE, unix.SYS_CLONE3,
}, arch.Host.TransparentCalls...)

// SurvivesStop says that the thread would sleep on after a stop, and never learn of it.
func (s *Syscall) SurvivesStop() bool { return s.Call < 0 || slices.Contains(transparentCalls, s.Call) }

// Syscall returns nil for a thread that is running or ready to. For one that has exited, it returns
// an error for which Gone is true.
func (t *Thread) Syscall() (*Syscall, error) {
	var buffer [256]byte
	text, err := t.read("syscall", &t.syscall, buffer[:])
	if err != nil {
		// The files of a thread that has exited belong to root, so others are refused.
		if state, stateErr := t.State(); Gone(stateErr) || state == 'Z' || state == 'X' {
			return nil, unix.ESRCH
		}
		return nil, err
	}
	if bytes.HasPrefix(text, []byte("running")) {
		return nil, nil
	}
	return parseSyscall(string(text))
}

// SyscallOf is Thread.Syscall for any goroutine. It returns nil for a thread that is not waiting, or is gone.
func SyscallOf(tid int) *Syscall {
	text, _ := os.ReadFile(Path(tid, "syscall"))
	call, _ := parseSyscall(string(text))
	return call
}

// parseSyscall reads "232 0x3 0x7ffd1c 0x1 0xffffffff 0x0 0x0 0x7ffd08 0x7f4c53" or "-1 0x7ffd08 0x7f4c53".
func parseSyscall(text string) (*Syscall, error) {
	fields := strings.Fields(text)
	if len(fields) != 3 && len(fields) != 9 {
		return nil, fmt.Errorf("read a thread's system call: unknown form %q", text)
	}
	number := func(i int) uint64 {
		n, _ := strconv.ParseUint(fields[i], 0, 64)
		return n
	}
	s := &Syscall{SP: number(len(fields) - 2), PC: number(len(fields) - 1)}
	s.Call, _ = strconv.ParseInt(fields[0], 10, 64)
	for i := range len(fields) - 3 {
		s.Args[i] = number(i + 1)
	}
	if s.SP == 0 && s.PC == 0 && s.Call < 0 {
		return nil, unix.ESRCH // It has exited, and given up its kernel stack.
	}
	return s, nil
}
