package main

import (
	"bufio"
	"cmp"
	"sync"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/recording"
)

// flushInterval bounds what kill -9 can take from a recording. It goes by the clock, since a
// round may be the last for a long time.
const flushInterval = 500 * time.Millisecond

// saver writes one recording, from its first round on.
type saver struct {
	file *outputFile
	stop chan struct{}

	mu     sync.Mutex
	buffer *bufio.Writer
	writer *recording.Writer // nil until the recording starts
	// readable says that the file has its beginning, and so opens whatever happens next.
	readable bool
	unsaved  bool
	err      error
	reported bool
}

func openSaver(path string) (*saver, error) {
	file, err := openOutput(path, 0o600)
	if err != nil {
		return nil, err
	}
	if file.isTerminal() {
		file.abort()
		return nil, misuse("a recording is binary, and would garble the terminal; give --save a file")
	}
	return &saver{file: file, stop: make(chan struct{}), buffer: bufio.NewWriter(file.file)}, nil
}

// start empties a file that existed, and makes it private: captured values can be customers' data.
func (s *saver) start(info stacks.Info) {
	if !s.file.created && s.file.isOwnRegularFile() {
		if s.err = s.file.file.Chmod(0o600); s.err == nil {
			s.err = s.file.file.Truncate(0)
		}
	}
	if s.err == nil {
		s.writer, s.err = recording.NewWriter(s.buffer, info)
		s.err = cmp.Or(s.err, s.buffer.Flush())
		s.readable = s.err == nil
	}
}

// add records a round. The first call's info is asked for the run so far at every flush.
func (s *saver) add(round stacks.Round, info func() stacks.Info) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writer == nil && s.err == nil {
		s.start(info())
		go s.flushRegularly(info)
	}
	if s.err == nil {
		s.err, s.unsaved = s.writer.Add(round), true
	}
	s.reported = s.err != nil
	return s.file.failure(s.err)
}

func (s *saver) flushRegularly(info func() stacks.Info) {
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-ticker.C:
			s.flush(info())
		}
	}
}

func (s *saver) flush(info stacks.Info) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unsaved && s.err == nil {
		s.err, s.unsaved = cmp.Or(s.writer.Flush(info), s.buffer.Flush()), false
	}
}

// close ends the recording. It does not repeat an error that add returned.
func (s *saver) close(info stacks.Info) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.stop)
	if s.writer == nil && s.err == nil {
		s.start(info)
	}
	if s.err == nil {
		s.err, s.unsaved = cmp.Or(s.writer.Close(info), s.buffer.Flush()), false
	}
	err := s.file.failure(s.err)
	if s.readable {
		err = s.file.close(err)
	} else { // a stub would keep 'report app-*.pmprof' from reading the periods before it
		s.file.abort()
	}
	if s.reported {
		return nil
	}
	return err
}

// abort gives up a recording. One that has rounds is kept, as if it had been cut short.
func (s *saver) abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.stop)
	if s.readable {
		s.file.created = false
	}
	s.unsaved = false
	s.file.abort()
}
