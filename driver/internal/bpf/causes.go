package bpf

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

// ErrUnprivileged is the error of CheckPrivilege for an ordinary user.
var ErrUnprivileged = errors.New("it needs root, or the capabilities CAP_BPF and CAP_PERFMON; use sudo")

// CheckPrivilege spares an ordinary user the time that it takes to be refused by the kernel.
func CheckPrivilege() error {
	switch {
	case isCapable(unix.CAP_SYS_ADMIN), isCapable(unix.CAP_BPF) && isCapable(unix.CAP_PERFMON):
		return nil
	case os.Geteuid() == 0:
		return errors.New("root lacks the capabilities CAP_BPF and CAP_PERFMON here; in a container, grant them with --cap-add")
	}
	return ErrUnprivileged
}

func isCapable(capability int) bool {
	self, _ := proc.ReadStatus(os.Getpid())
	return self.Capabilities&(1<<capability) != 0
}

// Explain adds the cause to an error of the kernel.
func Explain(activity string, err error) error {
	var refusal *ebpf.VerifierError
	switch {
	case errors.As(err, &refusal) && len(refusal.Log) > 0:
		return fmt.Errorf("%s: %w; it takes Linux 5.10 or newer, and no lockdown", activity, err)
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		return fmt.Errorf("%s: not permitted: %s", activity, readRestrictions().cause(errors.Is(err, unix.EACCES)))
	case errors.Is(err, unix.EMFILE):
		return fmt.Errorf("%s: %w; raise the limit with ulimit -n", activity, err)
	}
	return fmt.Errorf("%s: %w; it takes Linux 5.10 or newer, with perf events, BPF and BTF", activity, err)
}

// restrictions are what can make the kernel refuse a process that has CAP_BPF and CAP_PERFMON.
type restrictions struct {
	// userNamespace says that the capabilities hold only within one. filtered says that seccomp denies a call.
	userNamespace, filtered bool
	// paranoid is kernel.perf_event_paranoid, and admin says that pmprof has CAP_SYS_ADMIN.
	paranoid int
	admin    bool
	// memlock is RLIMIT_MEMLOCK where BPF's memory counts against that, and otherwise infinite.
	memlock uint64
}

func readRestrictions() restrictions {
	r := restrictions{admin: isCapable(unix.CAP_SYS_ADMIN), memlock: unix.RLIM_INFINITY}
	ids, err := os.ReadFile("/proc/self/uid_map")
	r.userNamespace = err == nil && !strings.Contains(string(ids), "4294967295")
	paranoid, _ := os.ReadFile("/proc/sys/kernel/perf_event_paranoid")
	r.paranoid, _ = strconv.Atoi(strings.TrimSpace(string(paranoid)))

	// The kernel answers these two senseless calls with EINVAL, so EPERM comes from a filter.
	const nonsense = 1 << 30
	_, _, bpfError := unix.Syscall(unix.SYS_BPF, nonsense, 0, 0)
	_, perfError := unix.PerfEventOpen(&unix.PerfEventAttr{}, 0, -1, -1, nonsense)
	self, _ := proc.ReadStatus(os.Getpid())
	r.filtered = self.Sandboxed && (!errors.Is(bpfError, unix.EINVAL) || !errors.Is(perfError, unix.EINVAL))

	var system unix.Utsname
	var limit unix.Rlimit
	var major, minor int
	_ = unix.Uname(&system)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	if (major < 5 || major == 5 && minor < 11) && unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil {
		r.memlock = limit.Cur
	}
	return r
}

// cause explains a refusal. perf_event_paranoid refuses with EACCES, and RLIMIT_MEMLOCK with EPERM.
func (r restrictions) cause(eacces bool) string {
	switch {
	case r.userNamespace:
		return "pmprof runs in a user namespace, whose capabilities do not count for BPF; run it on the host"
	case r.filtered:
		return "a seccomp filter denies bpf or perf_event_open; allow those, or run pmprof on the host"
	case eacces && r.paranoid > 2 && !r.admin:
		return fmt.Sprintf("kernel.perf_event_paranoid is %d, at which this kernel asks for CAP_SYS_ADMIN; grant that, or set it to 2", r.paranoid)
	case !eacces && r.memlock != unix.RLIM_INFINITY:
		return fmt.Sprintf("before Linux 5.11, BPF's memory counts against RLIMIT_MEMLOCK, which is %d KiB; "+
			"lift it with ulimit -l unlimited or LimitMEMLOCK=infinity, or grant CAP_SYS_RESOURCE", r.memlock>>10)
	}
	return "a security module or the kernel's lockdown forbids it; see the kernel's log"
}
