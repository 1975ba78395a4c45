package stall

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// Clock returns a moment as the time of day in a zone.
func Clock(at time.Time, zone *time.Location) string { return at.In(zone).Format("15:04:05.000") }

// When says in a sentence when the stall began and how long it lasted, or that there was none.
func (s *Stall) When() string {
	if len(s.Causes) == 0 {
		return "At that moment no thread was seen waiting for a lock or for another thread."
	}
	began, lasted := "at", "lasted"
	if s.BeganEarlier {
		began = "before"
	}
	if s.Unended {
		lasted = "had not ended after"
	} else if s.BeganEarlier {
		lasted = "lasted more than"
	}
	return fmt.Sprintf("The stall began %s %s, and %s %.1f s.", began, Clock(s.Began, s.Began.Location()), lasted, s.Lasted.Seconds())
}

// Name returns the cause as the start of a sentence, such as "keeper (4122)" or "A deadlock".
func (c *Cause) Name() string {
	switch {
	case c.Kind == Deadlock:
		return "A deadlock"
	case c.Kind == Held:
		return waiting.Holder{ID: c.HolderID, Name: c.HolderName}.String()
	case c.Kind == Handover && c.Lock != "":
		return "The handover of lock " + c.Lock
	case c.Kind == Handover:
		return "The handover of a lock"
	case c.Lock != "":
		return "The unknown holder of lock " + c.Lock
	}
	return "A lock with no known holder"
}

var evidenceTexts = map[waiting.Evidence]string{
	waiting.ByOwner: "the owner: the lock or the kernel names it",
	waiting.ByWaker: "the waker: it ended the waits",
	waiting.ByPeer:  "the peer: the process at the other end",
}

// HowKnown says in a sentence how the holder is known, or why it is not. engine is that of the run.
func (c *Cause) HowKnown(engine string) string {
	switch {
	case c.Kind == Held:
		var evidence []string
		for _, each := range slices.Sorted(slices.Values(c.Evidence)) {
			evidence = append(evidence, evidenceTexts[each])
		}
		return "It is " + strings.Join(evidence, ", and ") + "."
	case UnitOf(c.Waiters.Threads()) == "goroutine":
		return "Go's locks store no owner."
	case c.Kind == Unended:
		return "No owner is known, and the waits have not ended, so there is no waker yet."
	case c.Kind == Handover:
		return "The lock may have changed hands before its waiters were woken, so the waker proves nothing."
	case engine != "kernel":
		return "No owner is known, and only the kernel engine sees who ends a wait."
	}
	return "No owner is known, and no thread was seen to end the waits, as when they time out."
}

// The sentences for a holder without samples, and for a list of suspects.
const (
	HolderNotSampled = "No sample shows what it was doing. For another process, add it with -p or --children."
	AboutSuspects    = "These sessions have a transaction open. That proves nothing."
)

// Where gives a group's place, as in "in serve > post_entry". withWait adds the wait, if most of its samples share one.
func (g Group) Where(withWait bool) string {
	var parts []string
	if g.Place != "" {
		parts = append(parts, "in "+g.Place)
	}
	if withWait && len(g.Waits) > 0 && g.Waits[0].Count > g.Count/2 {
		parts = append(parts, g.Waits[0].Text)
	}
	return strings.Join(parts, "; ")
}

// HowMany counts a group's threads, as in "3 threads" or "2 threads behind those".
func (g Group) HowMany() string {
	text := stacks.CountOf(max(1, float64(len(g.Threads))), UnitOf(g.Threads))
	if g.Queued {
		text += " behind those"
	}
	return text
}

// Headline names the cause, and the most threads that it held up at once.
func (c *Cause) Headline() string {
	return c.Name() + " holds up " + stacks.CountOf(c.MostWaiters, UnitOf(c.Waiters.Threads()))
}

// UnitOf returns the word for one of the threads: "goroutine" if all of them are that, or else "thread".
func UnitOf(threads []stacks.Thread) string {
	if len(threads) == 0 || slices.ContainsFunc(threads, func(t stacks.Thread) bool { return t.GoroutineID() == 0 }) {
		return "thread"
	}
	return "goroutine"
}
