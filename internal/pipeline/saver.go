package pipeline

import (
	"cmp"
	"sync"
	"time"

	"pmprof/internal/message"
	"pmprof/internal/output"
	"pmprof/stacks"
	"pmprof/stacks/recording"
)

// flushInterval bounds what kill -9 can take from a recording. It goes by the clock, since a
// round may be the last for a long time.
const flushInterval = 500 * time.Millisecond

// saver is the sink that writes one recording, from its first round on.
type saver struct {
	file *output.File
	// info gives the period so far, at every flush.
	info func() stacks.Info

	mu     sync.Mutex
	writer *recording.Writer // nil until the recording starts
	// unsaved says that a flush is due, and closed that the file takes no more.
	unsaved, closed bool
}

func openSaver(file *output.File, info func() stacks.Info) (Sink, error) {
	file.Private = true // Captured values can be customers' data.
	if file.IsTerminal() {
		file.Abort()
		return nil, message.Misuse("a recording is binary, and would garble the terminal; give --save a file")
	}
	return &saver{file: file, info: info}, nil
}

// start writes the beginning of the recording, from which on the file opens whatever happens next. If that fails
// there is no file, since a stub would keep 'report app-*.pmprof' from reading the periods before it.
func (s *saver) start(info stacks.Info) {
	s.writer, _ = recording.NewWriter(s.file, info) // The writer and the file both repeat an error.
	_ = s.file.Publish()
}

func (s *saver) Add(round stacks.Round) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	if s.writer == nil {
		s.start(s.info())
	}
	if !s.unsaved {
		s.unsaved = true
		time.AfterFunc(flushInterval, func() { s.flush(s.info()) })
	}
	if err := cmp.Or(s.writer.Add(round), s.file.Publish()); err != nil {
		return s.closeFile(err)
	}
	return nil
}

func (s *saver) flush(info stacks.Info) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsaved = false
	if !s.closed {
		_ = s.writer.Flush(info) // The next Add returns any error.
	}
}

// Finish ends the recording. It does not repeat an error that Add returned.
func (s *saver) Finish(info stacks.Info) func() error {
	return func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.closed {
			return nil
		}
		if s.writer == nil {
			s.start(info)
		}
		return s.closeFile(s.writer.Close(info))
	}
}

func (s *saver) closeFile(err error) error {
	s.closed = true
	return cmp.Or(s.file.Close(), s.file.Failure(err))
}

// Abort gives up a recording. One that has rounds is kept, as if it had been cut short.
func (s *saver) Abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.file.Abort()
}
