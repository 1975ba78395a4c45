package proc

import (
	"os"
	"time"
)

// Progress distinguishes a process that is slow from one that hangs.
type Progress struct {
	pid int
	// work is its CPU time when it was last seen at work, and seen when that was.
	work uint64
	seen time.Time
}

// WatchProgress starts to watch a process. It reads nothing yet.
func WatchProgress(pid int) *Progress { return &Progress{pid: pid, seen: time.Now()} }

// Idle returns for how long no thread of the process has run, or waited for a CPU or a disk.
func (p *Progress) Idle() time.Duration {
	if work, active := activity(p.pid); active || work != p.work {
		p.work = work
		p.seen = time.Now()
	}
	return time.Since(p.seen)
}

// CountsRuns says whether the kernel has schedstat.
func CountsRuns() bool {
	work, _ := activity(os.Getpid())
	return work > 0
}

// Sched is what the scheduler says of a thread. Both parts are zero if the thread is gone.
type Sched struct {
	Runs
	State byte
}

// ReadSched reads every thread of a process once, and returns them by their ids.
func ReadSched(pid int) map[int]Sched {
	process, err := Open(pid)
	if err != nil {
		return nil
	}
	defer process.Close()
	all := map[int]Sched{}
	for _, tid := range process.Threads() {
		thread := process.Thread(tid)
		runs, _ := thread.Runs()
		state, _ := thread.State()
		thread.Close()
		all[tid] = Sched{runs, state}
	}
	return all
}

// activity returns a process's CPU time, and whether a thread of it is runnable or waits for a disk.
func activity(pid int) (work uint64, active bool) {
	for _, thread := range ReadSched(pid) {
		work += thread.Nanoseconds
		active = active || thread.State == 'R' || thread.State == 'D'
	}
	return work, active
}
