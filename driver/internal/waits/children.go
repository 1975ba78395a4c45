package waits

import (
	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
)

func (s *Sleep) examineWaitid() {
	id := int(int32(s.at.Args[1]))
	switch int32(s.at.Args[0]) {
	case unix.P_PID:
		s.followChild(id)
	case unix.P_ALL:
		s.followChild(-1)
	case unix.P_PIDFD:
		if pid := int(descriptorNumber(s.thread.TID, id, "Pid")); s.stillAsleep() {
			s.followChildQuery(childQuery{process: s.process, pid: pid})
		}
	}
}

// followChild takes wait4's first argument: a child's id, or -1 for any child. Any other stands for a group.
func (s *Sleep) followChild(id int) {
	if id > 0 || id == -1 {
		s.followChildQuery(childQuery{process: s.process, innerID: max(id, 0)})
	}
}

// childQuery asks for the only child that fits. An id of 0 fits any.
type childQuery struct {
	process *Process
	// innerID is the id in the parent's pid namespace, and pid that in pmprof's.
	innerID, pid int
}

// followChildQuery keeps asking, since a child takes another name at its exec.
func (s *Sleep) followChildQuery(q childQuery) {
	s.findOwner = func() owner {
		last := s.process.tracker.scanner.ask(q, s.retryFrom())
		if last.asked.Before(s.examined) {
			return owner{}
		}
		return s.processOwner(last.value.(proc.Status))
	}
}

// resolve returns the child's status, or the zero one.
func (q childQuery) resolve(*scan) any {
	parent, err := proc.ReadStatus(q.process.pid)
	if err != nil {
		return proc.Status{}
	}
	var found proc.Status
	for _, pid := range proc.AllChildren(q.process.pid) {
		child, err := proc.ReadStatus(pid)
		if err != nil || !q.fits(child, parent) {
			continue
		}
		if found.TGID != 0 {
			return proc.Status{}
		}
		found = child
	}
	return found
}

func (q childQuery) fits(child, parent proc.Status) bool {
	switch {
	case q.innerID == 0:
		return q.pid == 0 || q.pid == child.TGID
	case parent.Nesting == 0: // The child may be in a container, but its parent knows it as we do.
		return q.innerID == child.TGID
	}
	return child.Nesting == parent.Nesting && q.innerID == child.InnerPID
}
