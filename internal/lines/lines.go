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

// Scanner yields the lines of a file that are not blank.
type Scanner struct {
	scanner *bufio.Scanner
	source  watcher
	number  int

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
	s := &Scanner{source: watcher{r: r}}
	s.scanner = bufio.NewScanner(&s.source)
	s.scanner.Buffer(make([]byte, 64<<10), MaxLength)
	s.scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if s.source.unusual {
			return splitLines(data, atEOF)
		}
		return bufio.ScanLines(data, atEOF)
	})
	return s
}

// watcher notes when a byte has come that splitLines or withoutDecoration might act on. Most files
// have none, and searching a buffer once is much faster than searching each of its lines.
type watcher struct {
	r       io.Reader
	unusual bool
}

// Read fills p if it can, since bufio.Scanner searches a long line anew after every read.
func (w *watcher) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = w.r.Read(p[n:])
		n += more
	}
	for _, c := range []byte{'\r', '\x1b', "\u00a0"[0], "\ufeff"[0]} {
		w.unusual = w.unusual || bytes.IndexByte(p[:n], c) >= 0
	}
	return n, err
}

// splitLines ends a line at LF, CRLF or CR. It searches a piece at a time, so that a file with only
// one of them is not searched to the end of the buffer for the other.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	const piece = 512
	for from := 0; from < len(data); from += piece {
		part := data[from:min(from+piece, len(data))]
		end := bytes.IndexByte(part, '\n')
		if end >= 0 {
			part = part[:end]
		}
		if cr := bytes.IndexByte(part, '\r'); cr >= 0 {
			end = cr
		}
		if end < 0 {
			continue
		}
		end += from
		switch {
		case data[end] == '\r' && end+1 == len(data) && !atEOF:
			return 0, nil, nil // an LF may follow
		case data[end] == '\r' && end+1 < len(data) && data[end+1] == '\n':
			return end + 2, data[:end], nil
		}
		return end + 1, data[:end], nil
	}
	return bufio.ScanLines(data, atEOF)
}

// Scan moves to the next line, and reports whether there is one.
func (s *Scanner) Scan() bool {
	for s.scanner.Scan() {
		s.number++
		raw := s.scanner.Bytes()
		if s.source.unusual {
			raw = withoutDecoration(raw)
		}
		s.Line = bytes.TrimSpace(raw)
		if len(s.Line) > 0 {
			s.Indent = Indent(raw)
			return true
		}
	}
	return false
}

// Indent counts the spaces and tabs at the start of text.
func Indent(text []byte) int {
	n := 0
	for n < len(text) && (text[n] == ' ' || text[n] == '\t') {
		n++
	}
	return n
}

var terminalCode = regexp.MustCompile(`\x1b\[[0-9;?]*[a-zA-Z]`)

// withoutDecoration undoes what a line picks up on its way: colours from a terminal's log, no-break
// spaces from a web page, and a byte order mark from being joined to another file.
func withoutDecoration(line []byte) []byte {
	if bytes.IndexByte(line, '\x1b') >= 0 {
		line = terminalCode.ReplaceAll(line, nil)
	}
	if bytes.IndexByte(line, "\u00a0"[0]) >= 0 {
		line = bytes.ReplaceAll(line, []byte("\u00a0"), []byte(" "))
	}
	return bytes.TrimPrefix(line, []byte("\ufeff"))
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
