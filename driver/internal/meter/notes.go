package meter

import (
	"fmt"
	"slices"
)

// maxOfAKind bounds the warnings of one format, of which a large process tree could otherwise fill the screen.
const maxOfAKind = 3

// notes are the warnings of a run. They are grouped by format, so that no kind crowds out another.
type notes struct {
	kinds []*kind
}

type kind struct {
	format    string
	sentences []string
	more      bool
}

func (n *notes) kind(format string) *kind {
	for _, known := range n.kinds {
		if known.format == format {
			return known
		}
	}
	added := &kind{format: format}
	n.kinds = append(n.kinds, added)
	return added
}

// Note records a warning, once.
func (m *Meter) Note(format string, args ...any) {
	sentence := fmt.Sprintf(format, args...)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch k := m.notes.kind(format); {
	case slices.Contains(k.sentences, sentence):
	case len(k.sentences) < maxOfAKind:
		k.sentences = append(k.sentences, sentence)
	default:
		k.more = true
	}
}

// NoteIf records a warning whose figures change during the run. It replaces the last one of its format,
// or withdraws that if it no longer holds.
func (m *Meter) NoteIf(holds bool, format string, args ...any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	k := m.notes.kind(format)
	k.sentences = nil
	if holds {
		k.sentences = []string{fmt.Sprintf(format, args...)}
	}
}

func (n *notes) sentences() (all []string) {
	for _, k := range n.kinds {
		all = append(all, k.sentences...)
		if k.more {
			all[len(all)-1] += " (and more of this kind)"
		}
	}
	return all
}
