package engine

import (
	"errors"

	"pmprof/driver/internal/proc"
)

// CheckSandbox refuses a process that has a seccomp filter, for an engine that cannot keep a stopped
// thread from calling restart_syscall. Whether the filter allows that call cannot be learnt without a stop.
func (s Shared) CheckSandbox(pid int) error {
	if s.IgnoreSeccomp || !proc.Sandboxed(pid) {
		return nil
	}
	return errors.New("it has a seccomp filter, and this engine's stops make a sleeping thread call restart_syscall, " +
		"for which a filter may kill it; use another engine, or --ignore-seccomp if the filter allows that call, as Docker's and systemd's do")
}
