package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"pmprof/internal/formats"
	"pmprof/stacks"
)

// series names the files of --every, and removes those that --keep no longer allows.
type series struct {
	path  string
	keep  int
	named time.Time // the time in the newest name
	kept  []string  // oldest first
}

// next names the file of a period that starts at a time: app.folded gives app-20260131T120000Z.folded.
func (s *series) next(start time.Time) string {
	start = start.Truncate(time.Second)
	if !start.After(s.named) {
		start = s.named.Add(time.Second)
	}
	s.named = start
	_, ending := formats.OfPath(s.path)
	at := len(s.path) - len(cmp.Or(ending, filepath.Ext(s.path)))
	return s.path[:at] + start.UTC().Format("-20060102T150405Z") + s.path[at:]
}

// include makes the file of a sink one of the series.
func (s *series) include(path string, sink Sink) Sink {
	if s.keep == 0 {
		return sink
	}
	s.kept = append(s.kept, path)
	return seriesSink{sink, s}
}

// seriesSink removes the oldest files once it is written. They are all of this run's making.
type seriesSink struct {
	Sink
	series *series
}

func (s seriesSink) Finish(info stacks.Info) func() error {
	write := s.Sink.Finish(info)
	excess := max(0, len(s.series.kept)-s.series.keep)
	expired := s.series.kept[:excess]
	s.series.kept = s.series.kept[excess:]
	return func() error {
		err := write()
		if err != nil {
			return err // The old files stay, since no new one takes their place.
		}
		for _, path := range expired {
			if removeErr := os.Remove(path); removeErr != nil && !errors.Is(removeErr, fs.ErrNotExist) {
				err = errors.Join(err, fmt.Errorf("--keep: %w", removeErr))
			}
		}
		return err
	}
}
