package report

import (
	"fmt"
	"io"

	"pmprof/stacks"
	"pmprof/stacks/stall"
)

const (
	// maxBlockers is how many causes are shown, and maxGroupsEach how many stacks of each holder and of its waiters.
	maxBlockers   = 20
	maxGroupsEach = 3
)

// Blockers tells who holds up whom: deadlocks first, and then each cause by the waiting that it caused. For an
// incident it leads with the stall at the trigger. Its zero value is ready.
type Blockers struct {
	Color bool
	stall.Tally
}

// Write writes all that was added so far.
func (b *Blockers) Write(w io.Writer, info stacks.Info) error {
	s := summary{page: newPage(w, b.Color), engine: info.Engine, oneRound: b.Rounds <= 1}
	if story := b.Stall(); story != nil {
		s.writeStall(story, info)
		s.heading("\nIn the whole recording:\n")
	}
	causes := b.Causes()
	for i, cause := range causes[:min(len(causes), maxBlockers)] {
		if i > 0 {
			s.printf("\n")
		}
		b.writeCause(s, cause)
	}
	if more := len(causes) - maxBlockers; more > 0 {
		s.printf("\nAnd %d more.\n", more)
	}
	if len(causes) == 0 {
		s.printf("No thread was seen waiting for a lock, another thread or a child.\n" +
			"A lock that puts no thread to sleep would not show, such as one of goroutines or of async tasks.\n")
	}
	b.writeUnexplained(s.page)
	return s.flush()
}

func (b *Blockers) writeCause(s summary, c *stall.Cause) {
	s.heading("== %s holds up %s (%s of the waiting)", stacks.Printable(c.Name()), b.threads(c.Count), percent(c.Count, b.Total))
	s.writeCause(c)
	if c.Kind == stall.Deadlock {
		b.writeGroups(s.page, "In the cycle", c.Doing, c.Count, maxThreadsNamed)
	} else {
		b.writeGroups(s.page, "The holder", c.Doing, c.Count, maxGroupsEach)
	}
	b.writeGroups(s.page, "Held up", c.Waiters, c.Count, maxGroupsEach)
}

// writeUnexplained keeps the report from passing for an all-clear where pmprof cannot see who is in the way.
func (b *Blockers) writeUnexplained(p page) {
	total := 0.0
	for _, count := range b.Unexplained {
		total += count
	}
	if total > 0 {
		p.heading("\n== Other waits, which are not known to be idle and may have a holder too: %s", b.threads(total))
		b.writeGroups(p, "Waiting", b.Unexplained, total, maxGroupsEach)
	}
}

// threads puts a count of samples in terms of threads.
func (b *Blockers) threads(count float64) string {
	if b.Rounds <= 1 {
		return stacks.CountOf(count, "thread")
	}
	return fmt.Sprintf("%.1f threads on average, in %s", count/float64(b.Rounds), stacks.CountOf(count, "sample"))
}

func (b *Blockers) writeGroups(p page, title string, samples stall.Sightings, whole float64, most int) {
	if b.Rounds > 1 {
		samples = samples.WithoutStatus()
	}
	groups := samples.ByStack()
	for _, g := range groups[:min(len(groups), most)] {
		p.printf("\n")
		if b.Rounds > 1 {
			writeGroup(p, g, fmt.Sprintf("%s (%s)", title, percent(g.Count, whole)), "sample", 0)
		} else {
			writeGroup(p, g, title, stall.UnitOf(g.Threads), 0)
		}
	}
	if more := len(groups) - most; more > 0 {
		p.printf("\n%s: %s\n", title, stacks.CountOf(more, "other stack"))
	}
}
