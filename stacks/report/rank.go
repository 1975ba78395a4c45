package report

import (
	"cmp"

	"pmprof/stacks"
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
	// lock keeps the waiters for different locks apart.
	lock string
}

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(r.section, other.section), cmp.Compare(other.waiters, r.waiters),
		cmp.Compare(r.root, other.root), cmp.Compare(r.depth, other.depth))
}

func (r rank) holdsUp() bool { return r.section == holderSection && r.depth == 0 }

// ranksOf ranks the threads of a round.
func ranksOf(samples []stacks.Sample, classifier *waiting.Classifier) map[*stacks.Thread]rank {
	holders := waiting.HoldersOf(samples, nil)
	needed := neededThreads(samples, holders, classifier)
	ranks := map[*stacks.Thread]rank{}
	waiters := map[int]int{}
	for i := range samples {
		s := &samples[i]
		class := classifier.Class(s)
		r := rank{section: sectionOf(statusOf(s, class), class)}
		if s.Wait != nil && s.Wait.Kind == stacks.WaitLock {
			r.lock = s.Wait.Object
		}
		last, steps := holders.Last(s)
		switch {
		case last.Wait != nil && last.Wait.Deadlocked:
			r.section, r.root, r.depth = deadlockSection, holders.Deadlock(last), steps
		case steps > 0 && (class != waiting.Idle || needed[s.Thread]):
			r.section, r.root, r.depth = holderSection, last.Thread.TID, steps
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

// neededThreads finds the threads that a blocked thread waits for, directly or not. Apart from those,
// a thread that joins another is just idle.
func neededThreads(samples []stacks.Sample, holders waiting.Holders, classifier *waiting.Classifier) map[*stacks.Thread]bool {
	needed := map[*stacks.Thread]bool{}
	for i := range samples {
		if classifier.Class(&samples[i]) == waiting.Idle {
			continue
		}
		for next := holders.Of(&samples[i]); next != nil && !needed[next.Thread]; next = holders.Of(next) {
			needed[next.Thread] = true
		}
	}
	return needed
}

func sectionOf(status string, class waiting.Class) section {
	switch status {
	case blocked, onDisk:
		if class == waiting.Locked {
			return lockedSection
		}
		return blockedSection
	case running, runnable:
		return runningSection
	case idle:
		return idleSection
	}
	return waitingSection
}
