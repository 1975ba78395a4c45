// Package lines holds what the readers of text files share: their limits, and their account of
// the lines that they could not read.
package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"pmprof/stacks"
)

// Limits on a text file.
const (
	MaxLength = 16 << 20
	MaxDepth  = 1_000_000
)

// Scanner yields the lines of a file that are not blank.
type Scanner struct {
	scanner *bufio.Scanner
	number  int

	// Line is the current line without the space around it, and is good until the next Scan.
	Line     []byte
	Indented bool

	skipped, firstNumber int
	first                string
}

// NewScanner returns a scanner that stands before the first line.
func NewScanner(r io.Reader) *Scanner {
	scanner := bufio.NewScanner(r)
	scanner.Buffer(make([]byte, 128<<10), MaxLength)
	return &Scanner{scanner: scanner}
}

// Scan moves to the next line, and reports whether there is one.
func (s *Scanner) Scan() bool {
	for s.scanner.Scan() {
		s.number++
		raw := s.scanner.Bytes()
		if len(raw) == 0 {
			continue
		}
		// Files that were joined with cat have byte order marks in their middle.
		if s.Line = bytes.TrimSpace(bytes.TrimPrefix(raw, []byte("\ufeff"))); len(s.Line) > 0 {
			s.Indented = raw[0] == ' ' || raw[0] == '\t'
			return true
		}
	}
	return false
}

// Skip notes that the current line could not be read.
func (s *Scanner) Skip() {
	if s.skipped++; s.skipped == 1 {
		s.firstNumber, s.first = s.number, fmt.Sprintf("%.80q", s.Line)
	}
}

// TooDeep returns the error for a stack past MaxDepth.
func (s *Scanner) TooDeep() error {
	return fmt.Errorf("line %d: the stack is deeper than the limit of %d frames", s.number, MaxDepth)
}

// Err returns why Scan stopped, or nil at the end of the file.
func (s *Scanner) Err() error {
	if errors.Is(s.scanner.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than the limit of %d MiB", s.number+1, MaxLength>>20)
	}
	return s.scanner.Err()
}

// Verdict returns what to say of a file that was read to its end: an error if it had no stacks, a
// stacks.ReadWarning if lines were skipped, or nil.
func (s *Scanner) Verdict(hadStacks bool) error {
	var skipped string
	switch {
	case s.skipped == 1:
		skipped = fmt.Sprintf("1 line was not understood, line %d: %s", s.firstNumber, s.first)
	case s.skipped > 1:
		skipped = fmt.Sprintf("%d lines were not understood; the first is line %d: %s", s.skipped, s.firstNumber, s.first)
	}
	switch {
	case !hadStacks && skipped == "":
		return errors.New("it holds no stacks")
	case !hadStacks:
		return errors.New("it holds no stacks: " + skipped)
	case skipped != "":
		return stacks.ReadWarning(skipped)
	}
	return nil
}
