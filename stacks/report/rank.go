package report

import (
	"cmp"
	"slices"

	"pmprof/stacks"
	"pmprof/stacks/stall"
	"pmprof/stacks/waiting"
)

// section is a part of a dump. They come in this order.
type section int

const (
	deadlockSection section = iota
	holderSection
	lockedSection
	blockedSection
	runningSection
	waitingSection
	idleSection
)

// rank is a thread's place in a dump.
type rank struct {
	section section
	// In the first two sections, threads form trees. root is the id of the holder or of the deadlock, waiters
	// counts the threads that it holds up, and depth counts the steps from this thread to it.
	root, waiters, depth int
	// lock keeps the waiters for different locks apart. A mere address does not, since each waiter may have its own.
	lock string
}

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(r.section, other.section), cmp.Compare(other.waiters, r.waiters),
		cmp.Compare(r.root, other.root), cmp.Compare(r.depth, other.depth))
}

func (r rank) compareWithLock(other rank) int {
	return cmp.Or(r.compare(other), cmp.Compare(r.lock, other.lock))
}

// holdsUp returns how many threads wait for a thread of this rank, if it is at the end of their chains.
func (r rank) holdsUp() int {
	if r.section == holderSection && r.depth == 0 {
		return r.waiters
	}
	return 0
}

type rankedGroup struct {
	stall.Group
	rank
}

func (g rankedGroup) compare(other rankedGroup) int {
	if order := cmp.Or(g.rank.compare(other.rank), cmp.Compare(other.Count, g.Count), cmp.Compare(g.Status, other.Status)); order != 0 {
		return order
	}
	return slices.Compare(g.Stack.Labels(), other.Stack.Labels())
}

// ranksOf ranks the threads of a round.
func ranksOf(samples []stacks.Sample, classifier *waiting.Classifier) map[*stacks.Thread]rank {
	holders := classifier.HoldersOf(samples, waiting.Holders{})
	ranks := map[*stacks.Thread]rank{}
	waiters := map[int]int{}
	for i := range samples {
		s := &samples[i]
		class := classifier.Class(s)
		r := rank{section: sectionOf(stall.StatusOf(s, class), class)}
		if wait := s.Wait; wait != nil && wait.Kind == stacks.WaitLock && (wait.Owner != 0 || !waiting.IsAddress(wait.Object)) {
			r.lock = wait.Object
		}
		switch chain := holders.Follow(s); {
		case chain.Last.Wait != nil && chain.Last.Wait.Deadlocked:
			r.section, r.root, r.depth = deadlockSection, holders.Deadlock(chain.Last), chain.Steps
		case chain.Steps > 0 && (classifier.HeldUp(s) || s.Holding):
			r.section, r.root, r.depth = holderSection, chain.Last.Thread.TID, chain.Steps
			waiters[r.root]++
		}
		ranks[s.Thread] = r
	}
	for thread, r := range ranks {
		if waiters[thread.TID] > 0 {
			r.section, r.root, r.depth = holderSection, thread.TID, 0
		}
		r.waiters = waiters[r.root]
		ranks[thread] = r
	}
	return ranks
}

func sectionOf(status stall.Status, class waiting.Class) section {
	switch status {
	case stall.Blocked, stall.OnDisk:
		if class == waiting.Locked {
			return lockedSection
		}
		return blockedSection
	case stall.Running, stall.Runnable, stall.Throttled:
		return runningSection
	case stall.Idle:
		return idleSection
	}
	return waitingSection
}
