package walk

import (
	"time"

	"pmprof/driver/internal/module"
	"pmprof/stacks"
)

// KeptFrames is how many frames are kept at each end of a deep stack.
const KeptFrames = 512

// Sites that stand for frames which are not there.
var (
	Truncated = &module.Site{Frame: stacks.Frame{Name: stacks.Truncated}}
	omitted   = &module.Site{Frame: stacks.Frame{Name: stacks.Omitted}}
)

// Stacks that need no walk.
var (
	// Unknown is the stack of a thread that could not be read at all.
	Unknown = &Addresses{Sites: []*module.Site{Truncated}}
	// Lost is the stack of a thread whose copy did not arrive.
	Lost = named(stacks.Lost)
	// IOWorker is the stack of a thread that io_uring has started, which never runs the process's code.
	IOWorker = named("[io_uring kernel thread]")
	// Exec and Exiting are the stacks of a thread whose memory the kernel has taken away for that purpose.
	Exec    = named("[exec]")
	Exiting = named("[exiting]")
	// KernelThread is the root of a kernel thread's frames.
	KernelThread = named(stacks.KernelThread)
	// Is32Bit and Denied are the stacks of a process that cannot be read.
	Is32Bit = named("[32-bit process]")
	Denied  = named("[permission denied]")
	// NotStopped is the stack of a running thread whose transfer a stop could have cut short.
	NotStopped = named("[not stopped: large transfers]")
	// Locked is the stack of a thread whose memory cannot be read while proc.Locked is true.
	Locked = named("[address space locked]")
)

func named(name string) *Addresses {
	return &Addresses{Sites: []*module.Site{{Frame: stacks.Frame{Name: name}}}}
}

// Addresses is a stack without names. It never changes.
type Addresses struct {
	// Sites is leaf first. The last is Truncated if the walk did not reach the root.
	Sites []*module.Site
	// Unfinished may be set for such a stack.
	Unfinished *Unfinished
}

// Size returns about how many bytes the addresses take.
func (a *Addresses) Size() int {
	size := 8 * len(a.Sites)
	if a.Unfinished != nil {
		size += a.Unfinished.Memory.Size()
	}
	return size
}

// Unfinished is a copy that the walk could not finish. gdb knows more ways through code without CFI.
type Unfinished struct {
	Copy
	Mappings []*module.Mapping
	// stuck is where the walk ended.
	stuck *module.Site
}

// maxDeadEnds is how often in a row gdb may fail to get past a site before it is asked no more.
const maxDeadEnds = 5

// Promising says whether it is worth asking gdb.
func (u *Unfinished) Promising() bool { return u.stuck.DeadEnds.Load() < maxDeadEnds }

// Tried records whether gdb reached the root.
func (u *Unfinished) Tried(finished bool) {
	if finished {
		u.stuck.DeadEnds.Store(0)
	} else {
		u.stuck.DeadEnds.Add(1)
	}
}

// tokenBucket bounds the bytes of the copies that are left for gdb, and so the wait at the end of a run: gdb unwinds
// only a few hundred stacks a second.
type tokenBucket struct {
	// spent is in bytes, as of when.
	spent float64
	when  time.Time
}

func (a *tokenBucket) take(size int) bool {
	const burst, perSecond, leastCost = 64 << 20, 8 << 20, 32 << 10
	now := time.Now()
	a.spent = max(0, a.spent-perSecond*now.Sub(a.when).Seconds())
	a.when = now
	cost := float64(max(size, leastCost))
	if a.spent+cost > burst {
		return false
	}
	a.spent += cost
	return true
}
