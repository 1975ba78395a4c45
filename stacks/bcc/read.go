// Package bcc reads what bcc's profile and offcputime print without -f. A stack is its frames, leaf
// first and with or without addresses, then its thread, and then its count:
//
//	ffffffff81000010 schedule
//	--
//	00007f3a5c0f7a0c read
//	-                worker (4122)
//	    9000
package bcc

import (
	"bytes"
	"cmp"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"pmprof/stacks"
	"pmprof/stacks/lines"
	"pmprof/stacks/linkname"
)

var (
	threadLine = regexp.MustCompile(`^-\s+(.*) \((\d+)\)$`)
	// Under Python 3, some versions print a name as b'name'.
	frameLine = regexp.MustCompile(`^(?:(?:0x)?[0-9a-f]{12,16}\s+)?(?:b'(.*?)(?:\+0x[0-9a-f]+)?'|(.*?)(?:\+0x[0-9a-f]+)?)$`)
)

// Matches reports whether a file that starts with head has a thread's line with a count below it.
func Matches(head []byte) bool {
	afterThread := false
	for in := lines.NewScanner(bytes.NewReader(head)); in.Scan(); afterThread = threadLine.Match(in.Line) {
		if afterThread && parseCount(in.Line) > 0 {
			return true
		}
	}
	return false
}

// Read hands each stack to each as a round of its own, and stops at its first error. If lines were left
// out, the error is a stacks.ReadWarning.
func Read(file io.Reader, each func(stacks.Round) error) (info stacks.Info, err error) {
	r := reader{in: lines.NewScanner(file)}
	for r.in.Scan() {
		line := r.in.Line
		switch {
		case bytes.Contains(line, []byte("Ctrl-C")), string(line) == "^C":
			if bytes.Contains(line, []byte("off-CPU time (us)")) {
				info.Notes = []string{"the counts are microseconds off the CPU, not samples"}
			}
		case r.thread != nil && parseCount(line) > 0:
			count := parseCount(line)
			info.Samples += count
			sample := stacks.Sample{Thread: r.thread, Count: float64(count)}
			sample.Stack = r.takeStack()
			if err := each(stacks.Round{Samples: []stacks.Sample{sample}}); err != nil {
				return info, err
			}
		case len(r.pending) > lines.MaxDepth:
			return info, r.in.TooDeep()
		default:
			r.add()
		}
	}
	r.skipPending()
	return info, cmp.Or(r.in.Err(), r.in.Verdict(info.Samples > 0))
}

type reader struct {
	in      *lines.Scanner
	table   stacks.Table
	threads stacks.Interner[stacks.Thread]
	// pending holds the lines since the last count. thread is set once the last of them has named one.
	pending []lines.Line
	thread  *stacks.Thread
	// indent is that of the latest line.
	indent int
}

// add takes a line that is no count.
func (r *reader) add() {
	// bcc indents its stacks and not its messages. Where that was lost, a blank line parts them.
	parted := r.in.Indent != r.indent || r.indent == 0 && len(r.pending) > 0 && r.in.Number() > r.pending[len(r.pending)-1].Number+1
	if parted || r.thread != nil {
		r.skipPending()
	}
	r.indent = r.in.Indent
	r.pending = append(r.pending, r.in.Current())
	if part := threadLine.FindSubmatch(r.in.Line); part != nil {
		id, _ := strconv.Atoi(string(part[2]))
		r.thread = r.threads.Intern(stacks.Thread{TID: id, Name: string(part[1])})
	}
}

func (r *reader) skipPending() {
	r.in.SkipEarlier(r.pending...)
	r.pending, r.thread = r.pending[:0], nil
}

func (r *reader) takeStack() (stack *stacks.Stack) {
	for _, line := range slices.Backward(r.pending[:len(r.pending)-1]) {
		if line.Text == "--" { // It parts the kernel's frames from those of the process.
			continue
		}
		part := frameLine.FindStringSubmatch(line.Text)
		name := linkname.DecodeRust(linkname.Demangle(part[1] + part[2]))
		stack = r.table.Push(stack, r.table.Frame(stacks.Frame{Name: strings.TrimPrefix(name, "[unknown]")}))
	}
	r.pending, r.thread = r.pending[:0], nil
	return stack
}

// parseCount returns 0 for a line that is no count.
func parseCount(line []byte) int {
	count, err := strconv.ParseUint(string(line), 10, 60)
	if err != nil {
		return 0
	}
	return int(count)
}
