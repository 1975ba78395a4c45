package walk

import (
	"slices"

	"pmprof/driver/internal/module"
	"pmprof/stacks"
)

const (
	// probation is for how many rounds a module is watched after it was first seen on a stack.
	probation = 100
	// maxReplaced bounds the modules that are watched for good, and maxSeen those that are remembered.
	maxReplaced = 4
	maxSeen     = 4096
	headerSize  = 4096
)

// watchlist holds the module headers that are copied with each stack of a process. A look at the process
// after the stop can be too late, since one library takes the place of another within 100 µs; but to copy
// every header would make stops long. So a module is trusted once it has stayed in place for a while.
type watchlist struct {
	round int
	// seen holds the round in which each header, by its address, was first needed.
	seen stacks.Cache[uint64, int]
	// recent are the headers on probation, oldest first, and replaced those that were ever found changed.
	recent, replaced []uint64
}

func (w *watchlist) tick() {
	w.round++
	for len(w.recent) > 0 && w.round-w.seen[w.recent[0]] > probation {
		w.recent = w.recent[1:]
	}
}

// wants records that a module is on a stack, and says whether its header belongs in a copy.
func (w *watchlist) wants(m *module.Mapping) bool {
	if _, known := w.seen[m.HeaderAddress]; !known {
		w.seen.Put(m.HeaderAddress, w.round, maxSeen)
		w.recent = append(w.recent, m.HeaderAddress)
	}
	return slices.Contains(w.recent, m.HeaderAddress) || slices.Contains(w.replaced, m.HeaderAddress)
}

// distrust records that another module was found at a module's address, and watches that address for good.
func (w *watchlist) distrust(m *module.Mapping) {
	if !slices.Contains(w.replaced, m.HeaderAddress) {
		w.replaced = appendBounded(w.replaced, m.HeaderAddress, maxReplaced)
	}
}

func (w *watchlist) spans() (spans []Span) {
	for _, address := range slices.Concat(w.recent, w.replaced) {
		spans = append(spans, Span{address, headerSize})
	}
	return spans
}
