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
		if pid := int(s.descriptorInfo(id).number("Pid")); s.lasts() {
			s.followChildQuestion(childQuestion{process: s.process, pid: pid})
		}
	}
}

// followChild takes wait4's first argument: a child's id, or -1 for any child. Any other stands for a group.
func (s *Sleep) followChild(id int) {
	if id > 0 || id == -1 {
		s.followChildQuestion(childQuestion{process: s.process, innerID: max(id, 0)})
	}
}

// childQuestion asks for the only child that fits. An id of 0 fits any.
type childQuestion struct {
	process *Process
	// innerID is the id in the parent's pid namespace, and pid that in pmprof's.
	innerID, pid int
}

// followChildQuestion keeps asking, since a child takes another name at its exec.
func (s *Sleep) followChildQuestion(q childQuestion) {
	s.findOwner = func() owner {
		last, _ := s.process.tracker.surveyor.ask(q, s.retryFrom())
		if last.asked.Before(s.examined) {
			return owner{}
		}
		return s.ownerByStatus(last.value.(proc.Status))
	}
}

// answer returns the child's status, or the zero one.
func (q childQuestion) answer(*survey) any {
	parent, err := proc.ReadStatus(q.process.pid)
	if err != nil {
		return proc.Status{}
	}
	var found proc.Status
	for _, tid := range proc.ThreadIDs(q.process.pid) {
		for _, pid := range proc.Children(q.process.pid, tid) {
			child, err := proc.ReadStatus(pid)
			if err != nil || !q.fits(child, parent) {
				continue
			}
			if found.TGID != 0 {
				return proc.Status{}
			}
			found = child
		}
	}
	return found
}

func (q childQuestion) fits(child, parent proc.Status) bool {
	switch {
	case q.innerID == 0:
		return q.pid == 0 || q.pid == child.TGID
	case parent.Nesting == 0: // The child may be in a container, but its parent knows it as we do.
		return q.innerID == child.TGID
	}
	return child.Nesting == parent.Nesting && q.innerID == child.InnerPID
}
