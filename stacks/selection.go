package stacks

import (
	"regexp"
	"slices"
)

// Selection says which threads are wanted, and in which state. All its parts must hold; its zero
// value selects everything.
type Selection struct {
	TIDs []int
	Name *regexp.Regexp
	// State is Unknown for any state.
	State State
}

// Thread reports whether the thread is selected, whatever its state.
func (s Selection) Thread(t *Thread) bool {
	return (len(s.TIDs) == 0 || slices.Contains(s.TIDs, t.TID)) && (s.Name == nil || s.Name.MatchString(t.Name))
}

// Apply drops the samples that are not selected.
func (s Selection) Apply(round *Round) {
	round.Samples = slices.DeleteFunc(round.Samples, func(sample Sample) bool {
		return s.State != Unknown && s.State != sample.State() || !s.Thread(sample.Thread)
	})
}
