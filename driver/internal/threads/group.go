package threads

import (
	"errors"
	"os"
	"slices"

	"pmprof/driver/internal/cgroup"
	"pmprof/driver/internal/proc"
)

// Group is a set of processes that changes: those of a control group, or all that pmprof's pid namespace shows.
// If pmprof is in it, it is left out with its descendants.
type Group struct {
	// find is nil for the host. found is nil until it has succeeded.
	find  func() (*cgroup.Group, error)
	found *cgroup.Group
}

// Host returns the group of all processes.
func Host() *Group { return &Group{} }

// ControlGroup returns the group that find returns. With wait set, that need not exist yet.
func ControlGroup(find func() (*cgroup.Group, error), wait bool) (*Group, error) {
	found, err := find()
	if wait && errors.Is(err, cgroup.ErrNoSuchGroup) {
		err = nil
	}
	return &Group{find, found}, err
}

// Control returns nil for the host, and for a control group that has not come into being yet.
func (g *Group) Control() *cgroup.Group {
	if g.found == nil && g.find != nil {
		g.found, _ = g.find()
	}
	return g.found
}

// IsHost says that no process can leave the group but by its end.
func (g *Group) IsHost() bool { return g.find == nil }

// pids returns the processes in order.
func (g *Group) pids() []int {
	if g.IsHost() {
		return slices.Sorted(slices.Values(proc.PIDs()))
	}
	if control := g.Control(); control != nil {
		return control.PIDs()
	}
	return nil
}

// Lacks says that a process is known to be outside the group.
func (g *Group) Lacks(pid int) bool {
	return g.found != nil && g.found.Lacks(pid)
}

// Group returns the group that is sampled, or nil.
func (r *Roster) Group() *Group { return r.targets.Group }

// ScanGroup adds the processes of the group that the roster lacks, and returns those on it that have left the group.
func (r *Roster) ScanGroup() (left []*Process) {
	group := r.targets.Group
	pids := group.pids()
	for _, p := range r.order {
		if _, listed := slices.BinarySearch(pids, p.PID); !listed && group.Lacks(p.PID) {
			left = append(left, p)
		}
	}
	for _, pid := range pids {
		if r.processes[pid] != nil || group.Lacks(pid) || isOurs(pid) && !group.Lacks(os.Getpid()) {
			continue
		}
		if _, alive := proc.LiveThread(pid); !alive {
			continue
		}
		if _, err := r.open(pid); err != nil && !proc.Gone(err) {
			r.meter.Note("some processes were left out: %v", proc.Explain(pid, err))
		}
	}
	return left
}

// isOurs is true of pmprof, its gdb, and whatever else it has started.
func isOurs(pid int) bool {
	for pid > 0 && pid != os.Getpid() {
		status, _ := proc.ReadStatus(pid)
		pid = status.Parent
	}
	return pid > 0
}
