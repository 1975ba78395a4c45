package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
)

// batchSize is how many bytes of lines are split off at a time.
const batchSize = 256 << 10

// batch is a run of lines that are not blank.
type batch struct {
	// text holds the lines one after the other, without the space around them.
	text  []byte
	lines []lineEnd
	// last says that no batch follows, and err is why if that is not the end of the file.
	last bool
	err  error
}

// lineEnd says where a line ends in its batch's text. It starts where the one before ends.
type lineEnd struct{ end, indent, number int }

// splitter turns a file into batches.
type splitter struct {
	scanner *bufio.Scanner
	source  watcher
	number  int // of the latest line
}

func newSplitter(r io.Reader) *splitter {
	s := &splitter{source: watcher{r: r}}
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

// next returns the next batch, which takes over the memory of a used one.
func (s *splitter) next(used batch) batch {
	b := batch{text: used.text[:0], lines: used.lines[:0]}
	for len(b.text) < batchSize {
		if !s.scanner.Scan() {
			b.last, b.err = true, s.scanner.Err()
			break
		}
		s.number++
		raw := s.scanner.Bytes()
		if s.source.unusual {
			raw = withoutDecoration(raw)
		}
		if line := bytes.TrimSpace(raw); len(line) > 0 {
			b.text = append(b.text, line...)
			b.lines = append(b.lines, lineEnd{len(b.text), Indent(raw), s.number})
		}
	}
	if errors.Is(b.err, bufio.ErrTooLong) {
		b.err = fmt.Errorf("line %d is longer than the limit of %d MiB", s.number+1, MaxLength>>20)
	}
	return b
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
