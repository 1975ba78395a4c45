package driver

import (
	"slices"

	"pmprof/driver/internal/python"
	"pmprof/driver/internal/read"
	"pmprof/driver/internal/threads"
)

// addRuntimes has a run read what interpreters and Go's runtime know of the roster's processes. Call it before an engine
// is made.
func (s *Sampler) addRuntimes(roster *threads.Roster) {
	s.roster = roster
	interpreters := python.New(s.shared.Meter.Note)
	roster.Names = interpreters
	// Captures stay last, since the last plan is the first to be cut short.
	s.shared.Extractors = slices.Insert(s.shared.Extractors, 0, read.Extractor(interpreters))
}
