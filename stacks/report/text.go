package report

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"pmprof/stacks"
	"pmprof/stacks/stall"
	"pmprof/stacks/waiting"
)

// Text groups the samples that have the same status and the same stack, down to its lines, and writes
// each stack root first. A single round starts with a summary of who holds up whom. Then come deadlocks, holders
// and their waiters, other blocked threads, running ones, and the idle. Of many rounds, the largest group comes
// first, after the stall of an incident. Its zero value is ready.
//
//	2 threads, blocked: worker (4122, 4123)
//	  waits for lock queue_lock, held by keeper (4124)
//	    start_thread  pthread_create.c:442
//	    work          pool.c:31
type Text struct {
	Color bool

	classifier waiting.Classifier
	counts     stall.Sightings
	// ranks is nil once a second round has come.
	ranks map[*stacks.Thread]rank
	// tally gets all rounds of an incident, and otherwise only the first.
	tally      stall.Tally
	isIncident bool
}

// Begin gives the info of the run, before its first round.
func (t *Text) Begin(info stacks.Info) {
	t.tally.Begin(info)
	t.isIncident = len(info.Incidents) > 0
}

// Add counts a labelled round.
func (t *Text) Add(round stacks.Round) {
	if t.counts == nil || t.isIncident {
		t.tally.Add(round)
	}
	t.ranks = nil
	if t.counts == nil {
		t.counts = stall.Sightings{}
		t.ranks = ranksOf(round.Samples, &t.classifier)
	}
	for i := range round.Samples {
		s := &round.Samples[i]
		t.counts[stall.SightingOf(s, t.classifier.Class(s))] += s.Count
	}
}

// Write writes all that was added so far.
func (t *Text) Write(w io.Writer, info stacks.Info) error {
	groups := t.counts.ByStack()
	oneEach := !slices.ContainsFunc(groups, func(g stall.Group) bool { return g.Count != float64(len(g.Threads)) })
	s := summary{page: newPage(w, t.Color), engine: info.Engine, oneRound: t.ranks != nil}
	// Without waits, as in a file of gdb's backtraces, a summary would add nothing to the groups.
	hasWaits := slices.ContainsFunc(groups, func(g stall.Group) bool { return len(g.Waits) > 0 })
	separator := ""
	if story := t.tally.Stall(); story != nil {
		s.writeStall(story, info)
		separator = "\n"
	} else if causes := t.tally.Causes(); s.oneRound && hasWaits && len(causes) > 0 {
		s.writeCauses(causes)
		separator = "\n"
	}
	if oneEach {
		t.writeThreads(s.page, separator)
	} else {
		writeSamples(s.page, groups, separator)
	}
	return s.flush()
}

// writeThreads writes the groups of a dump, in the order of their ranks.
func (t *Text) writeThreads(p page, separator string) {
	byRank := map[rank]stall.Sightings{}
	for seen, count := range t.counts {
		r := t.ranks[seen.Thread]
		if r.section == holderSection && seen.Status == stall.Idle {
			seen.Status = stall.Waiting
		}
		if byRank[r] == nil {
			byRank[r] = stall.Sightings{}
		}
		byRank[r][seen] += count
	}
	var groups []rankedGroup
	for _, r := range slices.SortedFunc(maps.Keys(byRank), rank.compareWithLock) {
		for _, g := range byRank[r].ByStack() {
			groups = append(groups, rankedGroup{g, r})
		}
	}
	slices.SortStableFunc(groups, rankedGroup.compare)
	for _, g := range groups {
		p.printf("%s", separator)
		separator = "\n"
		writeGroup(p, g.Group, stacks.CountOf(g.Count, stall.UnitOf(g.Threads)), stall.UnitOf(g.Threads), g.holdsUp())
	}
}

func writeSamples(p page, groups []stall.Group, separator string) {
	total := 0.0
	for _, g := range groups {
		total += g.Count
	}
	for _, g := range groups {
		p.printf("%s", separator)
		separator = "\n"
		writeGroup(p, g, fmt.Sprintf("%s (%s)", stacks.CountOf(g.Count, "sample"), percent(g.Count, total)), "sample", 0)
	}
}
