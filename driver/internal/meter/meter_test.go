package meter

import (
	"slices"
	"testing"

	"pmprof/stacks"
)

func TestOneKindOfNoteHidesNoOther(t *testing.T) {
	var m Meter
	for pid := range 25 {
		m.Note("process %d runs 32-bit code", pid)
		m.Note("process %d runs 32-bit code", 0)
	}
	m.Note("the rate was lowered")
	m.NoteIf(true, "%d ticks were late", 5)
	m.NoteIf(true, "%d ticks were late", 9)
	m.NoteIf(true, "shares are skewed")
	m.NoteIf(false, "shares are skewed")
	var info stacks.Info
	m.Fill(&info)
	want := []string{
		"process 0 runs 32-bit code", "process 1 runs 32-bit code", "process 2 runs 32-bit code (and more of this kind)",
		"the rate was lowered", "9 ticks were late",
	}
	if !slices.Equal(info.Notes, want) {
		t.Errorf("notes %q", info.Notes)
	}
}
