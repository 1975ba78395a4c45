package folded

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"strconv"

	"pmprof/stacks"
	"pmprof/stacks/lines"
)

const (
	// maxCount keeps every sum finite.
	maxCount = 1e18
	// batch is how many lines make a round, since the file has none of its own.
	batch = 1024
)

// Matches reports whether a file that starts with head holds folded stacks: half of its lines end
// in a count, or a tenth of them do and have several frames.
func Matches(head []byte) bool {
	var all, bare, counted, deep int
	in := lines.NewScanner(bytes.NewReader(head))
	for in.Scan() {
		if isComment(in.Line) {
			continue
		}
		if stack, _, ok := cutSample(in); ok && len(stack) == 0 { // Other tools' text has such lines too.
			bare++
			continue
		}
		all++
		if stack, _, ok := cutCount(in.Line); ok && bytes.IndexByte(stack, 0) < 0 {
			counted++
			deep += min(1, bytes.Count(stack, []byte(";")))
		}
	}
	return all == 0 && bare == 1 || all > 0 && (2*counted >= all || 10*deep >= all)
}

// Read hands the stacks to each, and stops at its first error. The frames have their labels, just
// as the file gives them. If lines were left out or are in doubt, the error is a
// stacks.ReadWarning.
func Read(r io.Reader, each func(stacks.Round) error) (stacks.Info, error) {
	var (
		in      = lines.NewScanner(r)
		builder = stackBuilder{frames: map[string]*stacks.Frame{}}
		thread  = new(stacks.Thread)
		samples []stacks.Sample
		total   float64
		suspect suspicions
	)
	for in.Scan() {
		if isComment(in.Line) {
			continue
		}
		text, count, ok := cutSample(in)
		if !ok {
			in.Skip()
			continue
		}
		if bytes.Count(text, []byte(";")) >= lines.MaxDepth {
			return stacks.Info{}, in.TooDeep()
		}
		suspect.add(in, text)
		if count > 0 {
			samples = append(samples, stacks.Sample{Thread: thread, Stack: builder.stack(text), Count: count})
			total += count
		}
		if len(samples) == batch {
			if err := each(stacks.Round{Samples: samples}); err != nil {
				return stacks.Info{}, err
			}
			samples = samples[:0]
		}
	}
	err := in.Err()
	if err == nil && len(samples) > 0 {
		err = each(stacks.Round{Samples: samples})
	}
	if err == nil {
		err = in.Verdict(total > 0, suspect.doubts()...)
	}
	return stacks.Info{Samples: int(math.Round(min(total, maxCount)))}, err
}

// suspicions holds the signs that lines which end in a number are not what they were taken for.
type suspicions struct {
	read, withTwoNumbers int
	// title is the first line, if it is several words but one frame, and a blank line follows it.
	title     string
	titleLine int
}

func (s *suspicions) add(in *lines.Scanner, stack []byte) {
	if _, _, ok := cutCount(stack); ok {
		s.withTwoNumbers++
	}
	s.read++
	switch {
	case s.read == 1 && bytes.ContainsAny(stack, " \t") && !bytes.Contains(stack, []byte(";")):
		s.title, s.titleLine = string(in.Line), in.Number()
	case s.read == 2 && in.Number() == s.titleLine+1:
		s.title = ""
	}
}

func (s *suspicions) doubts() (all []string) {
	if s.title != "" && s.read > 1 {
		all = append(all, fmt.Sprintf("line %d, %.80q, was counted as a stack; if it is a title, start it with \"# \"", s.titleLine, s.title))
	}
	if s.withTwoNumbers == s.read {
		all = append(all, "every line ends in two numbers, as in a differential; "+
			"the second was taken for the count, and the first for a part of the name")
	}
	return all
}

func isComment(line []byte) bool { return string(line) == "#" || bytes.HasPrefix(line, []byte("# ")) }

// cutSample is cutCount for the scanner's line. py-spy writes the samples without frames as a space and a count.
func cutSample(in *lines.Scanner) (stack []byte, count float64, ok bool) {
	if in.Indent > 0 && !bytes.ContainsAny(in.Line, " \t") {
		return cutCount(append([]byte(" "), in.Line...))
	}
	return cutCount(in.Line)
}

// cutCount takes the count off a line such as "main;parse 1.5".
func cutCount(line []byte) (stack []byte, count float64, ok bool) {
	at := bytes.LastIndexAny(line, " \t")
	if at < 0 || at == len(line)-1 || len(bytes.Trim(line[at+1:], "0123456789.eE+-")) > 0 {
		return nil, 0, false
	}
	count, err := strconv.ParseFloat(string(line[at+1:]), 64)
	return bytes.TrimSpace(line[:at]), count, err == nil && 0 <= count && count <= maxCount
}

// stackBuilder makes a stack of a line's labels, with one frame for each distinct label.
type stackBuilder struct {
	table  stacks.Table
	frames map[string]*stacks.Frame
}

func (b *stackBuilder) stack(text []byte) *stacks.Stack {
	var s *stacks.Stack
	for name := range bytes.SplitSeq(text, []byte(";")) {
		name = bytes.TrimSpace(name)
		if len(name) == 0 {
			continue
		}
		frame := b.frames[string(name)]
		if frame == nil {
			label := string(name)
			frame = &stacks.Frame{Label: label, Name: label}
			b.frames[label] = frame
		}
		s = b.table.Push(s, frame)
	}
	return s
}
