package report

import (
	"fmt"
	"io"
	"slices"

	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// Text groups the samples that have the same status and the same stack, down to its lines, and writes
// each stack root first. A single round starts with deadlocks, then holders and their waiters, other blocked
// threads and running ones, and ends with the idle. Of many rounds, the largest group comes first.
// Its zero value is ready.
//
//	2 threads, blocked: worker (4122, 4123)
//	  waits for lock queue_lock, held by keeper (4124)
//	    start_thread  pthread_create.c:442
//	    work          pool.c:31
type Text struct {
	Color bool

	classifier waiting.Classifier
	counts     map[sighting]float64
	// ranks is nil once a second round has come.
	ranks map[*stacks.Thread]rank
}

// Add counts a labelled round.
func (t *Text) Add(round stacks.Round) {
	t.ranks = nil
	if t.counts == nil {
		t.counts = map[sighting]float64{}
		t.ranks = ranksOf(round.Samples, &t.classifier)
	}
	for i := range round.Samples {
		s := &round.Samples[i]
		t.counts[sightingOf(s, t.classifier.Class(s))] += s.Count
	}
}

// Write writes all that was added so far.
func (t *Text) Write(w io.Writer, _ stacks.Info) error {
	groups := groupsOf(t.counts, nil)
	oneEach := !slices.ContainsFunc(groups, func(g *group) bool { return g.count != float64(len(g.threads)) })
	if oneEach {
		groups = groupsOf(t.counts, t.ranks)
	}
	total := 0.0
	for _, g := range groups {
		total += g.count
	}
	p := newPage(w, t.Color)
	for i, g := range groups {
		if i > 0 {
			p.printf("\n")
		}
		if oneEach {
			g.write(p, counted(g.count, "thread"), "thread")
		} else {
			g.write(p, fmt.Sprintf("%s (%s)", counted(g.count, "sample"), percent(g.count, total)), "sample")
		}
	}
	return p.flush()
}
