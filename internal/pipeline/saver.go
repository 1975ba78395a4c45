package pipeline

import (
	"bufio"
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
	stop chan struct{}

	mu      sync.Mutex
	buffer  *bufio.Writer
	writer  *recording.Writer // nil until the recording starts
	unsaved bool
	err     error
	closed  bool
}

func openSaver(file *output.File, info func() stacks.Info) (Sink, error) {
	file.Private = true // Captured values can be customers' data.
	if file.IsTerminal() {
		file.Abort()
		return nil, message.Misuse("a recording is binary, and would garble the terminal; give --save a file")
	}
	return &saver{file: file, info: info, stop: make(chan struct{}), buffer: bufio.NewWriter(file)}, nil
}

// start writes the beginning of the recording, from which on the file opens whatever happens next. If that fails
// there is no file, since a stub would keep 'report app-*.pmprof' from reading the periods before it.
func (s *saver) start(info stacks.Info) {
	s.writer, s.err = recording.NewWriter(s.buffer, info)
	if s.err = cmp.Or(s.err, s.buffer.Flush()); s.err == nil {
		s.err = s.file.Publish()
	}
}

func (s *saver) Add(round stacks.Round) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writer == nil && s.err == nil {
		s.start(s.info())
		go s.flushRegularly()
	}
	if s.err == nil {
		s.err = s.writer.Add(round)
		s.unsaved = true
	}
	if s.err == nil || s.closed {
		return nil
	}
	return s.closeFile()
}

// closeFile returns what went wrong with the recording, if anything did.
func (s *saver) closeFile() error {
	s.closed = true
	return cmp.Or(s.file.Close(), s.file.Failure(s.err))
}

func (s *saver) flushRegularly() {
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-ticker.C:
			s.flush(s.info())
		}
	}
}

func (s *saver) flush(info stacks.Info) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unsaved && s.err == nil {
		s.err = cmp.Or(s.writer.Flush(info), s.buffer.Flush())
		s.unsaved = false
	}
}

func (s *saver) Finish(info stacks.Info) func() error {
	return func() error { return s.close(info) }
}

// close ends the recording. It does not repeat an error that Add returned.
func (s *saver) close(info stacks.Info) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.stop)
	if s.writer == nil && s.err == nil {
		s.start(info)
	}
	if s.err == nil {
		s.err = cmp.Or(s.writer.Close(info), s.buffer.Flush())
		s.unsaved = false
	}
	if s.closed {
		return nil
	}
	return s.closeFile()
}

// Abort gives up a recording. One that has rounds is kept, as if it had been cut short.
func (s *saver) Abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.stop)
	s.unsaved = false
	s.file.Abort()
}
