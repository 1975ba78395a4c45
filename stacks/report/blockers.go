package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

const (
	// maxBlockers is how many blockers are shown, and maxGroupsEach how many stacks of each and of its waiters.
	maxBlockers   = 20
	maxGroupsEach = 3
)

// Blockers tells who holds up whom: deadlocks first, then the holders by the waiting that they caused,
// then the locks whose owner is not known. Its zero value is ready.
type Blockers struct {
	Color bool

	classifier waiting.Classifier
	blockers   map[cause]*blocker
	rounds     int
	total      float64
}

// cause is what threads wait for in the end: a deadlock, a holder, or a lock with no known owner.
type cause struct {
	section section
	// id is that of a thread or a deadlock, and name is for people.
	id   int
	name string
}

type blocker struct {
	cause
	// caused counts the samples of the waiters.
	caused float64
	// own has the holder's samples, once for each waiter, or those of the threads in the deadlock.
	own, waiters map[sighting]float64
}

// Add counts a labelled round.
func (b *Blockers) Add(round stacks.Round) {
	b.rounds++
	holders := waiting.HoldersOf(round.Samples, nil)
	for i := range round.Samples {
		s := &round.Samples[i]
		class := b.classifier.Class(s)
		if s.Wait != nil && s.Wait.Owner != 0 || class == waiting.Locked && s.State() != stacks.Running {
			b.addWaiter(s, sightingOf(s, class), holders)
		}
	}
}

func (b *Blockers) addWaiter(s *stacks.Sample, seen sighting, holders waiting.Holders) {
	last, steps := holders.Last(s)
	var found *blocker
	switch wait := last.Wait; {
	case wait != nil && wait.Deadlocked:
		found = b.blocker(cause{deadlockSection, holders.Deadlock(last), "A deadlock"})
	case wait != nil && wait.Owner != 0: // The owner has no sample.
		found = b.blocker(cause{holderSection, wait.Owner, waiting.Owner(wait)})
	case steps > 0:
		name := fmt.Sprintf("%s (%d)", cmp.Or(last.Thread.Name, "thread"), last.Thread.TID)
		found = b.blocker(cause{holderSection, last.Thread.TID, name})
		found.own[holderSighting(last, b.classifier.Class(last))] += s.Count
	case wait != nil && wait.Object != "":
		found = b.blocker(cause{lockedSection, s.Thread.PID, "The unknown owner of " + waiting.Subject(wait)})
	default:
		found = b.blocker(cause{lockedSection, 0, "The unknown owner of a lock"})
	}
	if seen.status == deadlocked {
		found.own[seen] += s.Count
	} else {
		found.waiters[seen] += s.Count
	}
	found.caused += s.Count
	b.total += s.Count
}

// holderSighting does not call a thread idle while it holds up others.
func holderSighting(s *stacks.Sample, class waiting.Class) sighting {
	if class == waiting.Idle {
		class = waiting.Waiting
	}
	return sightingOf(s, class)
}

func (b *Blockers) blocker(c cause) *blocker {
	if b.blockers == nil {
		b.blockers = map[cause]*blocker{}
	}
	if b.blockers[c] == nil {
		b.blockers[c] = &blocker{cause: c, own: map[sighting]float64{}, waiters: map[sighting]float64{}}
	}
	return b.blockers[c]
}

// Write writes all that was added so far.
func (b *Blockers) Write(w io.Writer, _ stacks.Info) error {
	p := newPage(w, b.Color)
	ranked := slices.SortedFunc(maps.Values(b.blockers), func(x, y *blocker) int {
		return cmp.Or(cmp.Compare(x.section, y.section), cmp.Compare(y.caused, x.caused), cmp.Compare(x.id, y.id), cmp.Compare(x.name, y.name))
	})
	if len(ranked) == 0 {
		p.printf("No thread was seen waiting for a lock, another thread or a child.\n")
	}
	for i, one := range ranked[:min(len(ranked), maxBlockers)] {
		if i > 0 {
			p.printf("\n")
		}
		b.writeBlocker(p, one)
	}
	if more := len(ranked) - maxBlockers; more > 0 {
		p.printf("\nAnd %d more.\n", more)
	}
	return p.flush()
}

func (b *Blockers) writeBlocker(p page, one *blocker) {
	caused := counted(one.caused, "thread")
	if b.rounds > 1 {
		caused = fmt.Sprintf("%.1f threads on average, in %s", one.caused/float64(b.rounds), counted(one.caused, "sample"))
	}
	p.heading("== %s holds up %s (%s of the waiting)", stacks.Printable(one.name), caused, percent(one.caused, b.total))
	if one.section == deadlockSection {
		b.writeGroups(p, "In the cycle", one.own, one.caused, maxThreadsNamed)
	} else {
		b.writeGroups(p, "The holder", one.own, one.caused, maxGroupsEach)
	}
	b.writeGroups(p, "Held up", one.waiters, one.caused, maxGroupsEach)
}

func (b *Blockers) writeGroups(p page, title string, counts map[sighting]float64, whole float64, most int) {
	if b.rounds > 1 {
		counts = withoutStatus(counts)
	}
	groups := groupsOf(counts, nil)
	for _, g := range groups[:min(len(groups), most)] {
		p.printf("\n")
		if b.rounds > 1 {
			g.write(p, fmt.Sprintf("%s (%s)", title, percent(g.count, whole)), "sample")
		} else {
			g.write(p, title, "thread")
		}
	}
	if more := len(groups) - most; more > 0 {
		p.printf("\n%s: %s\n", title, counted(float64(more), "other stack"))
	}
}

// withoutStatus keeps a stack from being shown once for each state that it was seen in.
func withoutStatus(counts map[sighting]float64) map[sighting]float64 {
	merged := map[sighting]float64{}
	for seen, count := range counts {
		seen.status = ""
		merged[seen] += count
	}
	return merged
}
