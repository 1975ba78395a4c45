// Package stall finds out who held up whom in a run, and in the stall that triggered an incident. It gives
// that as plain data, for reports and pages to show. Its texts are the target's, and may not be printable.
package stall

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// Kind is the sort of thing that a chain of waits ends in.
type Kind int

// The kinds of cause.
const (
	// Deadlock is a cycle of owners.
	Deadlock Kind = iota
	// Held is a thread or process that is known to have been in the way.
	Held
	// Unended is waits that had not ended when they were last seen, so that they have no waker yet.
	Unended
	// Handover is waits for a mutex that was changing hands, so that its waker may not have been its holder.
	Handover
	// Unknown is waits that ended without showing who was in the way.
	Unknown
)

// Cause is what some threads waited for in the end.
type Cause struct {
	Kind Kind
	// HolderID and HolderName are set for Held. Evidence lists the ways in which the holder is known.
	HolderID   int
	HolderName string
	Evidence   []waiting.Evidence
	// Lock is the name of the lock for the kinds without a holder, if it has one.
	Lock string

	// Count is the samples of the waiters, and MostWaiters the most of those in one round.
	Count, MostWaiters float64
	// First and Last are the times of the first and the last round with a waiter.
	First, Last time.Duration

	// Doing has the holder's samples, once for each thread that it held up at that moment, or those of the
	// threads in the deadlock. It is empty if the holder was not sampled.
	Doing, Waiters Sightings
	// Suspects has the sessions that had a transaction open while nobody was known to be the holder, once
	// for each round. Most of them may be innocent.
	Suspects Sightings

	// now counts the waiters of the round at Last.
	now float64
}

// maxStacks bounds each cache of stacks.
const maxStacks = 1 << 16

type causeKey struct {
	kind Kind
	id   int
	lock string
}

// Tally gathers the causes of the waiting in rounds that have passed the stages. Its zero value is ready.
type Tally struct {
	// HideValues keeps captured values out of the statements, unless they have become frames.
	HideValues bool

	// Rounds counts the rounds, and Total the samples of all waiters.
	Rounds int
	Total  float64
	// Unexplained has the samples that are not idle, but wait for no lock and no known holder.
	Unexplained Sightings

	classifier waiting.Classifier
	roots      stacks.Cache[*stacks.Stack, string]
	causes     map[causeKey]*Cause
	episodes   episodes
}

// blame is what one round adds to a cause.
type blame struct {
	key    causeKey
	holder waiting.Holder
	// last is the sample at the end of the waiter's chain.
	waiter, last *stacks.Sample
	// doing is the holder's sample, or nil.
	doing  *stacks.Sample
	queued bool
}

// Add counts a round.
func (t *Tally) Add(round stacks.Round) {
	if t.causes == nil {
		t.causes, t.Unexplained = map[causeKey]*Cause{}, Sightings{}
	}
	t.Rounds++
	holders := t.classifier.HoldersOf(round.Samples, waiting.Holders{})
	// unsolved has the causes without a holder, each with the program whose sessions are its suspects.
	unsolved := map[*Cause]string{}
	for i := range round.Samples {
		s := &round.Samples[i]
		if !t.classifier.HeldUp(s) {
			if class := t.classifier.Class(s); !s.Holding && (class == waiting.Blocked || class == waiting.Waiting) {
				t.Unexplained[SightingOf(s, class)] += s.Count
			}
			continue
		}
		t.Total += s.Count
		b := blameFor(&t.classifier, s, holders)
		for _, cause := range []*Cause{causeIn(t.causes, b, round.Time), t.episodes.causeFor(b, round.Time)} {
			if cause == nil {
				continue
			}
			t.count(cause, b, round.Time)
			if cause.Kind == Unended || cause.Kind == Unknown {
				unsolved[cause] = s.Thread.Process
			}
		}
	}
	for cause, program := range unsolved {
		for i := range round.Samples {
			if s := &round.Samples[i]; s.InTransaction && s.Thread.Process == program && !t.classifier.HeldUp(s) {
				cause.Suspects[t.sighting(s)] += s.Count
			}
		}
	}
	t.episodes.endRound(round.Time)
}

// blameFor follows a waiter's chain to its end.
func blameFor(classifier *waiting.Classifier, s *stacks.Sample, holders waiting.Holders) blame {
	chain := holders.Follow(s)
	last := chain.Last
	b := blame{waiter: s, last: last, queued: chain.Steps > 0}
	switch named := classifier.HolderOf(last); {
	case last.Wait != nil && last.Wait.Deadlocked:
		b.key = causeKey{kind: Deadlock, id: holders.Deadlock(last)}
	case named.ID != 0: // It has no sample.
		b.key, b.holder = causeKey{kind: Held, id: named.ID}, named
	case chain.Steps > 0 && (chain.Evidence != waiting.ByWaker || !classifier.HeldUp(last)):
		// A waker that was itself waiting for somebody unknown was merely ahead in the queue.
		b.key, b.holder = causeKey{kind: Held, id: last.Thread.TID}, waiting.Holder{ID: last.Thread.TID, Name: last.Thread.Name, Evidence: chain.Evidence}
		b.doing, b.queued = last, chain.Steps > 1
	default:
		b.key = causeKey{kind: Unknown}
		if wait := last.Wait; wait != nil && wait.Unended {
			b.key.kind = Unended
		} else if wait != nil && wait.Handover {
			b.key.kind = Handover
		}
		if wait := last.Wait; wait != nil && wait.Kind == stacks.WaitLock && !waiting.IsAddress(wait.Object) {
			b.key.lock = wait.Object
		}
	}
	return b
}

func causeIn(causes map[causeKey]*Cause, b blame, now time.Duration) *Cause {
	if causes[b.key] == nil {
		causes[b.key] = &Cause{
			Kind: b.key.kind, HolderID: b.holder.ID, HolderName: b.holder.Name, Lock: b.key.lock,
			First: now, Doing: Sightings{}, Waiters: Sightings{}, Suspects: Sightings{},
		}
	}
	return causes[b.key]
}

func (t *Tally) count(cause *Cause, b blame, now time.Duration) {
	count := b.waiter.Count
	if cause.Last != now {
		cause.Last, cause.now = now, 0
	}
	cause.Count += count
	cause.now += count
	cause.MostWaiters = max(cause.MostWaiters, cause.now)
	if b.holder.ID != 0 && !slices.Contains(cause.Evidence, b.holder.Evidence) {
		cause.Evidence = append(cause.Evidence, b.holder.Evidence)
	}
	if b.doing != nil {
		holder := t.sighting(b.doing)
		if holder.Status == Idle {
			holder.Status = Waiting
		}
		cause.Doing[holder] += count
	}
	waiter := t.sighting(b.waiter)
	if waiter.Status == Deadlocked {
		cause.Doing[waiter] += count
	} else {
		waiter.Queued = b.queued
		cause.Waiters[waiter] += count
	}
}

func (t *Tally) sighting(s *stacks.Sample) Sighting {
	seen := SightingOf(s, t.classifier.Class(s))
	if s.Stack != nil && s.Thread.TID != 0 { // The frames of a folded file are all mere labels.
		seen.Statement = t.roots.Load(s.Stack, (*stacks.Stack).RootLabel, maxStacks)
	}
	if seen.Statement == "" && !t.HideValues {
		seen.Statement = capturedStatement(s)
	}
	return seen
}

// capturedStatement serves a recording that is read without the database's rule, which captured these values.
func capturedStatement(s *stacks.Sample) string {
	switch {
	case s.Vars["sql"] != "":
		return s.Vars["sql"]
	case s.InTransaction && s.Vars["last_sql"] != "":
		return "[idle in transaction] " + s.Vars["last_sql"]
	case s.InTransaction:
		return "[idle in transaction]"
	}
	return ""
}

// Causes returns the causes of all the waiting: deadlocks first, and then by their counts.
func (t *Tally) Causes() []*Cause { return ranked(t.causes, func(c *Cause) float64 { return c.Count }) }

func ranked(causes map[causeKey]*Cause, weight func(*Cause) float64) (list []*Cause) {
	for _, key := range slices.SortedFunc(maps.Keys(causes), func(a, b causeKey) int {
		return cmp.Or(cmp.Compare(min(a.kind, Held), min(b.kind, Held)), cmp.Compare(weight(causes[b]), weight(causes[a])),
			cmp.Compare(a.kind, b.kind), cmp.Compare(a.id, b.id), cmp.Compare(a.lock, b.lock))
	}) {
		list = append(list, causes[key])
	}
	return list
}
