package trace

import (
	"debug/elf"
	"fmt"
	"slices"
	"time"

	"pmprof/driver/internal/proc"
)

// checkLockedProcesses fails if a uprobe would wait for some process on the host. To add or remove a uprobe, the
// kernel locks the address space of every process that maps the file, and meanwhile lets no process on the host fork.
// Nothing can interrupt that. Nearly all processes map the loader, which always gets a probe.
func (t Target) checkLockedProcesses() error {
	program := proc.Path(t.PID, "exe")
	if t.Command != nil {
		program = t.Command.Path
	}
	for _, pid := range proc.PIDs() {
		if !staysLocked(pid) {
			continue
		}
		// The mappings of a locked process cannot be read, so its program has to tell what it may share.
		if other := proc.Path(pid, "exe"); !isStaticProgram(other) || sameFile(other, program) {
			return fmt.Errorf("a uprobe would block every fork on this host until process %d (%s) recovers; %w", pid, nameOf(pid), proc.ErrLocked)
		}
	}
	return nil
}

// staysLocked says whether a process's address space is locked, and still is after a while.
func staysLocked(pid int) bool {
	const looks, period = 10, 100 * time.Millisecond
	threads := proc.ThreadIDs(pid)
	blocked := slices.IndexFunc(threads, func(tid int) bool { return proc.State(tid) == 'D' })
	if blocked < 0 || !proc.ProbeLock(threads[blocked]) {
		return false
	}
	for range looks {
		time.Sleep(period)
		if !proc.Locked(threads[blocked]) {
			return false
		}
	}
	return true
}

func isStaticProgram(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}
