package waiting

import (
	"maps"

	"pmprof/stacks"
)

// Holders has a copy of the sample of each thread that is waited for in a round, by the id that the
// waits give as their owner. It is nil if no wait has an owner.
type Holders map[int]*Holder

// Holder is a thread that is waited for.
type Holder struct {
	stacks.Sample
	// alone says that the round has no other thread of its process.
	alone bool
}

// HoldersOf finds the holders among the samples. earlier, which may be nil, has the holders of the same
// round before some of its samples were dropped.
func HoldersOf(samples []stacks.Sample, earlier Holders) Holders {
	var holders Holders
	for i := range samples {
		if wait := samples[i].Wait; wait != nil && wait.Owner != 0 {
			if holders == nil {
				holders = Holders{}
				maps.Copy(holders, earlier)
			}
			holders[wait.Owner] = earlier[wait.Owner]
		}
	}
	if holders == nil {
		return nil
	}
	for i := range samples {
		tid := samples[i].Thread.TID
		if before, wanted := holders[tid]; wanted {
			holders[tid] = &Holder{Sample: samples[i], alone: before == nil || before.alone}
		}
	}
	for i := range samples {
		if thread := samples[i].Thread; thread.TID != thread.PID && holders[thread.PID] != nil {
			holders[thread.PID].alone = false
		}
	}
	maps.DeleteFunc(holders, func(_ int, h *Holder) bool { return h == nil })
	return holders
}

// Of returns the sample of the thread that a sample waits for, or nil. When a whole process is waited
// for, as for a child or a file lock, its thread is known only if it has no other.
func (h Holders) Of(s *stacks.Sample) *stacks.Sample {
	if s.Wait == nil {
		return nil
	}
	holder := h[s.Wait.Owner]
	if holder == nil || ownedByProcess(s.Wait) && !holder.alone {
		return nil
	}
	// The lock changed hands during the round, and the sample shows its holder before it got it.
	if !s.Wait.Deadlocked && sameLock(s, &holder.Sample) {
		return nil
	}
	return &holder.Sample
}

func ownedByProcess(wait *stacks.Wait) bool {
	return wait.Kind == stacks.WaitChild || wait.Call == "flock" || wait.Call == "fcntl"
}

func sameLock(a, b *stacks.Sample) bool {
	return b.Wait != nil && b.Wait.Kind == stacks.WaitLock && a.Wait.Object == b.Wait.Object && a.Thread.PID == b.Thread.PID
}

// Last follows the owners from a sample, and returns where it ends and how many steps that took. It ends at
// a thread that is deadlocked, or that waits for nobody who is sampled. In a cycle that is no deadlock,
// it stays at the sample.
func (h Holders) Last(s *stacks.Sample) (last *stacks.Sample, steps int) {
	for last = s; steps <= len(h); steps++ {
		next := h.Of(last)
		if next == nil || last.Wait.Deadlocked {
			return last, steps
		}
		last = next
	}
	return s, 0
}

// Deadlock returns a number for the cycle that a deadlocked sample is in: the lowest id of its threads.
func (h Holders) Deadlock(s *stacks.Sample) int {
	lowest := s.Thread.TID
	for range len(h) {
		s = h.Of(s)
		if s == nil || s.Thread.TID == lowest {
			break
		}
		lowest = min(lowest, s.Thread.TID)
	}
	return lowest
}
