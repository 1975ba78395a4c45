// Package lines holds what the readers of text files share: splitting a file into lines, the
// limits on it, and the account of the lines that could not be read.
package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"pmprof/stacks"
)

// Limits on a text file.
const (
	MaxLength = 16 << 20
	MaxDepth  = 1_000_000
)

// searchStep keeps a file with only one kind of line break from being searched to the end of the
// buffer for the other kind.
const searchStep = 512

// Scanner yields the lines of a file that are not blank.
type Scanner struct {
	scanner *bufio.Scanner
	number  int
	// searched is how many bytes of the next line are known to hold no line break.
	searched int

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
func NewScanner(r io.Reader) *Scanner {
	s := &Scanner{scanner: bufio.NewScanner(r)}
	s.scanner.Buffer(make([]byte, 64<<10), MaxLength)
	s.scanner.Split(s.splitLine)
	return s
}

// splitLine is bufio.ScanLines, except that a CR alone ends a line too, as it does in a terminal's log
// after a prompt of gdb's pager.
func (s *Scanner) splitLine(data []byte, atEOF bool) (advance int, line []byte, err error) {
	for ; s.searched < len(data); s.searched += searchStep {
		piece := data[s.searched:min(s.searched+searchStep, len(data))]
		piece, _, hasLF := bytes.Cut(piece, []byte("\n"))
		piece, _, hasCR := bytes.Cut(piece, []byte("\r"))
		end := s.searched + len(piece)
		if !hasLF && !hasCR && len(piece) == searchStep {
			continue
		}
		if end+1 >= len(data) && !hasLF { // The line, or its CRLF, may go on.
			break
		}
		s.searched = 0
		if bytes.HasPrefix(data[end:], []byte("\r\n")) {
			return end + 2, data[:end], nil
		}
		return end + 1, data[:end], nil
	}
	if !atEOF {
		return 0, nil, nil
	}
	return bufio.ScanLines(data, atEOF)
}

// Scan moves to the next line, and reports whether there is one.
func (s *Scanner) Scan() bool {
	for s.scanner.Scan() {
		s.number++
		raw := withoutDecoration(s.scanner.Bytes())
		if s.Line = bytes.TrimSpace(raw); len(s.Line) > 0 {
			s.Indent = Indent(raw)
			return true
		}
	}
	return false
}

var terminalCode = regexp.MustCompile(`\x1b\[[0-9;?]*[a-zA-Z]`)

// withoutDecoration undoes what a line picks up on its way: colours from a terminal's log, no-break
// spaces from a web page, and a byte order mark from being joined to another file.
func withoutDecoration(line []byte) []byte {
	if bytes.IndexByte(line, '\x1b') >= 0 {
		line = terminalCode.ReplaceAll(line, nil)
	}
	if bytes.Contains(line, []byte("\u00a0")) {
		line = bytes.ReplaceAll(line, []byte("\u00a0"), []byte(" "))
	}
	return bytes.TrimPrefix(line, []byte("\ufeff"))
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
func (s *Scanner) Err() error {
	if errors.Is(s.scanner.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than the limit of %d MiB", s.number+1, MaxLength>>20)
	}
	return s.scanner.Err()
}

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
