package snapshot

import (
	"slices"

	"pmprof/driver/internal/module"
)

const (
	// probation is for how many rounds a module is watched after it was first seen on a stack.
	probation = 100
	// maxFickle bounds the modules that are watched for good.
	maxFickle = 4
)

// watchlist holds the module headers that are copied with each stack of a process. A look at the process
// after the stop can be too late, since one library takes the place of another within 100 µs; but to copy
// every header would make stops long. So a module is trusted once it has stayed in place for a while.
type watchlist struct {
	round int
	// seen holds the round in which each header, by its address, was first needed. recent are those that
	// are on probation, oldest first, and fickle those that were ever found replaced.
	seen           map[uint64]int
	recent, fickle []uint64
}

func (w *watchlist) tick() {
	for w.round++; len(w.recent) > 0 && w.round-w.seen[w.recent[0]] > probation; {
		w.recent = w.recent[1:]
	}
}

// wants notes that a module is on a stack, and says whether its header belongs in a copy.
func (w *watchlist) wants(m *module.Mapping) bool {
	if _, known := w.seen[m.HeaderAddress]; !known {
		if w.seen == nil {
			w.seen = map[uint64]int{}
		}
		w.seen[m.HeaderAddress], w.recent = w.round, append(w.recent, m.HeaderAddress)
	}
	return slices.Contains(w.recent, m.HeaderAddress) || slices.Contains(w.fickle, m.HeaderAddress)
}

// distrust notes that a module was not in place.
func (w *watchlist) distrust(m *module.Mapping) {
	if !slices.Contains(w.fickle, m.HeaderAddress) {
		w.fickle = append(w.fickle[max(0, len(w.fickle)+1-maxFickle):], m.HeaderAddress)
	}
}

func (w *watchlist) spans() (spans []span) {
	for _, address := range slices.Concat(w.recent, w.fickle) {
		spans = append(spans, span{address, pageSize})
	}
	return spans
}
