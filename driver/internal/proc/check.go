package proc

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Check returns nil if the process could be attached to now, and otherwise the cause and the
// remedy. It stops nothing.
func Check(pid int) error {
	if err := cmp.Or(CheckReadable(pid), CheckUntraced(pid)); err != nil {
		return fmt.Errorf("attach to %d: %w", pid, err)
	}
	return nil
}

// CheckUntraced names the tracer of a process that has one.
func CheckUntraced(pid int) error {
	tid, _ := LiveThread(pid)
	if status, _ := ReadStatus(tid); status.Tracer != 0 {
		return TracedBy(status.Tracer)
	}
	return nil
}

// CheckReadable says why a process has no stacks that we may read, if it has none.
func CheckReadable(pid int) error {
	status, err := ReadStatus(pid)
	switch {
	case hidden(pid) && (Gone(err) || errors.Is(err, fs.ErrPermission)):
		return errors.New("it exists, but /proc is mounted with hidepid, which hides other users' processes; use sudo")
	case Gone(err):
		return errors.New("no such process; find its pid with ps or pgrep, or use --name")
	case err != nil:
		return Explain(pid, err)
	case status.TGID != pid:
		return fmt.Errorf("it is a thread of process %d; use -p %[1]d --tid %d", status.TGID, pid)
	case pid == os.Getpid():
		return errors.New("it is pmprof itself; name another process")
	}
	tid, alive := LiveThread(pid)
	if !alive {
		return fmt.Errorf("it is a zombie: it has exited, and its parent %d has not reaped it; name a live process", status.Parent)
	}
	if status, err = ReadStatus(tid); err != nil {
		return err
	}
	const kthreadd = 2
	if (pid == kthreadd || status.Parent == kthreadd) && status.Resident == 0 {
		return errors.New("it is a kernel thread, which has no user stack; use perf")
	}
	return CheckPermission(tid)
}

// TracedBy is the error for a thread that has a tracer already.
func TracedBy(tracer int) error {
	status, err := ReadStatus(tracer)
	if err != nil {
		return fmt.Errorf("already traced by %d; end that first", tracer)
	}
	return fmt.Errorf("already traced by %d (%s); end that first", status.TGID, status.Name)
}

// CheckPermission says why a thread may not be traced, if it may not. Opening its memory takes
// the same permission as attaching to it.
func CheckPermission(tid int) error {
	memory, err := os.Open(Path(tid, "mem"))
	if err == nil {
		return memory.Close()
	}
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	self, _ := ReadStatus(os.Getpid())
	target, _ := ReadStatus(tid)
	return fmt.Errorf("%w: %s", fs.ErrPermission, denial(self, target, YamaScope()))
}

// Explain turns a failure to read a living thread into its cause and remedy.
func Explain(tid int, err error) error {
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		return errors.New("pmprof has run out of file descriptors; raise the limit with ulimit -n")
	}
	return cmp.Or(CheckPermission(tid), err)
}

// YamaScope returns kernel.yama.ptrace_scope, or "" on a kernel without Yama.
func YamaScope() string {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	return strings.TrimSpace(string(scope))
}

// denial follows the kernel's checks to find the one that refused.
func denial(self, target Status, yama string) string {
	uid, gid := self.UIDs[1], self.GIDs[1]
	capable := self.Capabilities&(1<<unix.CAP_SYS_PTRACE) != 0
	readsAnyFile := self.Capabilities&(1<<unix.CAP_DAC_OVERRIDE|1<<unix.CAP_DAC_READ_SEARCH) != 0
	sameOwner := target.UIDs == [3]int{uid, uid, uid} && target.GIDs == [3]int{gid, gid, gid}
	switch {
	case yama == "3":
		return "Yama forbids all tracing (kernel.yama.ptrace_scope is 3); only a reboot with a lower value undoes that"
	case uid == 0 && !capable:
		return "root lacks the capability CAP_SYS_PTRACE here; in a container, start it with --cap-add SYS_PTRACE"
	case capable && !readsAnyFile && target.UIDs[1] != uid:
		return "its files in /proc belong to another user, so CAP_SYS_PTRACE is not enough; also grant CAP_DAC_READ_SEARCH"
	case !capable && !sameOwner:
		return fmt.Sprintf("it has another owner (uid %d, gid %d; you are uid %d, gid %d); use sudo", target.UIDs[1], target.GIDs[1], uid, gid)
	case capable:
		return "a security module such as SELinux or AppArmor, or a user namespace, forbids it; see the audit log, or run on the host"
	case yama == "1" || yama == "2":
		return fmt.Sprintf("Yama restricts tracing (kernel.yama.ptrace_scope is %s); use sudo, or sysctl kernel.yama.ptrace_scope=0", yama)
	case target.Permitted&^self.Capabilities != 0:
		return "it has a capability that you lack; use sudo"
	default:
		return "it is marked not dumpable, as after a change of user, so tracing takes the capability CAP_SYS_PTRACE; use sudo"
	}
}

// Reach says which processes this one may trace, and how to widen that unless it is all of them.
func Reach() (text string, all bool) {
	self, _ := ReadStatus(os.Getpid())
	switch yama := YamaScope(); {
	case yama == "3":
		return denial(self, self, yama), false
	case self.Capabilities&(1<<unix.CAP_SYS_PTRACE) != 0:
		return "any process may be traced", true
	case self.UIDs[1] == 0 || yama == "1" || yama == "2":
		return denial(self, self, yama), false
	}
	return "only your own processes may be traced; for others, use sudo", false
}
