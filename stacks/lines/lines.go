// Package lines holds what the readers of text files share: splitting a file into lines, the
// limits on it, and the account of the lines that could not be read.
package lines

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"pmprof/stacks"
)

// Limits on a text file.
const (
	MaxLength = 16 << 20
	MaxDepth  = 1_000_000
)

// Scanner yields the lines of a file that are not blank.
type Scanner struct {
	splitter       *splitter
	current, ahead batch
	readingAhead   sync.WaitGroup
	// scanned and offset say how many lines and bytes of the current batch are done.
	scanned, offset int
	number          int

	// Line is the current line without the space around it, and is good until the next Scan.
	Line []byte
	// Indent counts the spaces and tabs that stood before Line.
	Indent int

	skipped      int
	firstSkipped Line
}

// Line is a line that a reader has put aside, with its number in the file.
type Line struct {
	Number int
	Text   string
}

// NewScanner returns a scanner that stands before the first line.
func NewScanner(r io.Reader) *Scanner { return &Scanner{splitter: newSplitter(r)} }

// Close waits until the scanner has stopped reading ahead. Call it before r is used otherwise.
func (s *Scanner) Close() { s.readingAhead.Wait() }

// Scan moves to the next line, and reports whether there is one.
func (s *Scanner) Scan() bool {
	for s.scanned == len(s.current.lines) {
		if s.current.last {
			return false
		}
		s.nextBatch()
	}
	line := s.current.lines[s.scanned]
	s.Line, s.Indent, s.number = s.current.text[s.offset:line.end], line.indent, line.number
	s.scanned++
	s.offset = line.end
	return true
}

// nextBatch moves to the next batch, and has another goroutine split off the one after it.
// Reading and splitting are a quarter of the work on a large file.
func (s *Scanner) nextBatch() {
	if s.current.lines == nil {
		s.ahead = s.splitter.next(batch{})
	}
	s.readingAhead.Wait()
	used := s.current
	s.current, s.scanned, s.offset = s.ahead, 0, 0
	if !s.current.last {
		s.readingAhead.Go(func() { s.ahead = s.splitter.next(used) })
	}
}

// Indent counts the spaces and tabs at the start of text.
func Indent(text []byte) int {
	n := 0
	for n < len(text) && (text[n] == ' ' || text[n] == '\t') {
		n++
	}
	return n
}

// Number returns the number of the current line, counting the blank ones.
func (s *Scanner) Number() int { return s.number }

// Skip notes that the current line could not be read.
func (s *Scanner) Skip() { s.SkipEarlier(s.Current()) }

// Current returns a copy of the current line, for a reader that can judge it only by what follows.
func (s *Scanner) Current() Line { return Line{s.number, string(s.Line)} }

// SkipEarlier notes that lines which were put aside could not be read.
func (s *Scanner) SkipEarlier(earlier ...Line) {
	for _, line := range earlier {
		if s.skipped == 0 || line.Number < s.firstSkipped.Number {
			s.firstSkipped = line
		}
		s.skipped++
	}
}

// TooDeep returns the error for a stack past MaxDepth.
func (s *Scanner) TooDeep() error {
	return fmt.Errorf("line %d: the stack is deeper than the limit of %d frames", s.number, MaxDepth)
}

// Err returns why Scan stopped, or nil at the end of the file.
func (s *Scanner) Err() error { return s.current.err }

// Verdict returns what to say of a file that was read to its end: an error if it had no stacks, a
// stacks.ReadWarning if lines were skipped or the reader has doubts, or nil.
func (s *Scanner) Verdict(hadStacks bool, doubts ...string) error {
	var skipped string
	first := fmt.Sprintf("line %d: %.80q", s.firstSkipped.Number, s.firstSkipped.Text)
	switch {
	case s.skipped == 1:
		skipped = "1 line was not understood, " + first
	case s.skipped > 1:
		skipped = fmt.Sprintf("%d lines were not understood; the first is %s", s.skipped, first)
	}
	switch {
	case !hadStacks && skipped == "":
		return errors.New("it holds no stacks")
	case !hadStacks:
		return errors.New("it holds no stacks: " + skipped)
	case skipped != "":
		doubts = append(doubts, skipped)
	}
	if len(doubts) > 0 {
		return stacks.ReadWarning(strings.Join(doubts, "; "))
	}
	return nil
}
