package threads

import (
	"pmprof/driver/internal/proc"
	"pmprof/driver/internal/rounds"
	"pmprof/driver/internal/walk"
	"pmprof/stacks"
)

// LockedResult is what can be had of a thread while proc.Locked is true of its process: a root that says so,
// and for a thread that sleeps, the kernel's frames. Read the thread again once the lock is free.
func (r *Roster) LockedResult(pid, tid int, asleep bool) rounds.Result {
	r.meter.Note("some stacks of process %d could not be read, because %v", pid, proc.ErrLocked)
	var frames []stacks.Frame
	if asleep {
		frames = proc.KernelStack(tid)
	}
	return rounds.Result{Named: append(frames, walk.Locked.Sites[0].Frame)}
}
