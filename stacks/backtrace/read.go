// Package backtrace reads the text that gdb, pstack, quickstack, eu-stack, systemd-coredump and
// pt-pmp print for stacks, also as it looks after a trip through mail or a log. It writes gdb's.
//
// A line loses its prefix (prefix.go), is joined to the frame or heading that it continues
// (wrapped.go, heading.go) and is parsed (frame.go). Frames make stacks (stack.go), and stacks make
// rounds (rounds.go).
package backtrace

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"strconv"

	"pmprof/stacks"
	"pmprof/stacks/lines"
)

// Matches reports whether a file that starts with head holds a backtrace.
func Matches(head []byte) bool {
	r := newReader(bytes.NewReader(head), func(stacks.Round) error { return nil })
	for !r.sawFrame && r.in.Scan() {
		r.readLine()
	}
	r.endFrame()
	return r.sawFrame
}

// Read hands each round of backtraces to each, and stops at its first error. The Info is what the
// file had said by then. If lines were left out, the error is a stacks.ReadWarning.
func Read(in io.Reader, each func(stacks.Round) error) (stacks.Info, error) {
	r := newReader(in, each)
	for r.rounds.err == nil && r.in.Scan() {
		r.readLine()
		if len(r.stack.frames) >= lines.MaxDepth {
			return r.rounds.info, r.in.TooDeep()
		}
	}
	if err := r.in.Err(); err != nil && r.rounds.err == nil {
		return r.rounds.info, err
	}
	r.headings.abandon(r.in)
	r.endFrame()
	if len(r.stack.frames) >= lines.MaxDepth {
		return r.rounds.info, r.in.TooDeep()
	}
	r.endStack()
	r.rounds.end()
	if r.rounds.err != nil {
		return r.rounds.info, r.rounds.err
	}
	return r.rounds.info, r.in.Verdict(r.rounds.info.Samples > 0)
}

type reader struct {
	in       *lines.Scanner
	prefix   linePrefix
	headings headings
	cache    frameCache
	frame    pendingFrame
	stack    stackBuilder
	rounds   rounds

	// thread is the one whose stack is being read, or nil if that has no heading.
	thread *stacks.Thread
	// excerptStart is the first line of a stack that lacks its leaf.
	excerptStart lines.Line

	sawFrame bool
	// sawArguments says that the file's frames have lists of arguments, so one without is cut off.
	sawArguments bool
	// previewing says that the next frame is no stack: gdb shows one on opening a core file, and on
	// switching to a thread.
	previewing bool
	// afterChatter says that the line before was gdb's chatter, which may have been wrapped.
	afterChatter bool
}

func newReader(in io.Reader, each func(stacks.Round) error) *reader {
	return &reader{
		in:       lines.NewScanner(in),
		headings: headings{threads: map[string]*stacks.Thread{}},
		stack:    stackBuilder{previous: map[*stacks.Thread]*stacks.Stack{}},
		rounds:   rounds{each: each, seen: map[*stacks.Thread]bool{}},
	}
}

// readLine reads the scanner's current line.
func (r *reader) readLine() {
	line := r.in.Line
	if r.readFrame(line) { // most lines are frames without a prefix, and need none of what follows
		r.prefix.reset(r.in.Indent)
		return
	}
	if !isSyslogMessage(line) {
		r.readText(r.prefix.remove(line, r.in.Indent))
		return
	}
	for part := range bytes.SplitSeq(line, []byte(syslogLineBreak)) {
		r.readText(r.prefix.remove(bytes.TrimSpace(part), lines.Indent(part)))
	}
}

// readText reads a line without its prefix.
func (r *reader) readText(text []byte, indented bool) {
	if hasPrefix(text, "(gdb)") {
		r.endStack()
		r.previewing = false
	}
	text = withoutPrompts(text)
	if len(text) == 0 {
		return
	}
	afterChatter := r.afterChatter
	r.afterChatter = false
	switch {
	case r.readFrame(text), r.readHeading(text), r.readMark(text):
	case r.frame.unfinished() && r.frame.join(text, r.in, indented):
	case indented && r.frame.exists() && r.readBelowFrame(text):
	case isSourceLine(text):
		r.endFrame()
		if r.stack.readable == 1 && r.thread == nil { // that frame was the answer to "up" or "frame"
			r.stack.finish(nil, false)
		}
	case isChatter(text), afterChatter && indented, !r.frame.mayBeAddressAlone() && isLocation(text):
		r.afterChatter = true
	case !r.frame.join(text, r.in, indented):
		r.in.Skip()
	}
}

// readFrame reports whether text is the first line of a frame, and if so starts that frame.
func (r *reader) readFrame(text []byte) bool {
	number, rest, ok := cutNumber(text)
	if !ok {
		return false
	}
	f := r.cache.parse(rest)
	inArguments := r.frame.exists() && !r.frame.latest.arguments.closed()
	inSequence := number == 0 || number == r.frame.number+1
	if inArguments && !f.hasAddress && !inSequence {
		return false // an argument such as "see #12", wrapped before its "#"
	}
	r.afterChatter = false
	r.headings.abandon(r.in)
	r.endFrame()
	r.frame = pendingFrame{number: number, inSequence: inSequence, padded: text[1] == '0', lineNumber: r.in.Number(), latest: f, best: f}
	return true
}

// readBelowFrame takes an indented line: the rest of a frame that gdb has wrapped, a local variable
// of "bt full", or a detail of eu-stack's.
func (r *reader) readBelowFrame(text []byte) bool {
	if r.frame.best.fromGDB {
		r.frame.join(text, r.in, true)
		return true
	}
	return r.frame.addDetail(string(text))
}

// endFrame adds the pending frame to the stack, and reports the lines of it that were not understood.
func (r *reader) endFrame() {
	if !r.frame.exists() {
		return
	}
	f := r.frame.best
	r.frame.latest, r.frame.best = nil, nil
	r.in.SkipEarlier(r.frame.doubtful...)
	r.sawArguments = r.sawArguments || f.arguments.found()
	if r.distrusts(f) {
		f = &frameText{text: f.text, hasAddress: f.hasAddress}
	}
	if f.understood == unreadable || f.understood == partly {
		r.in.SkipEarlier(r.frameLine(f))
	}
	if f.understood != unreadable || f.hasAddress { // or else it is no frame, but the likes of "#1 priority"
		r.sawFrame = true
		r.addFrame(f)
	}
}

// distrusts reports whether the frame that has just ended should not even give its name.
func (r *reader) distrusts(f *frameText) bool {
	switch {
	case f.understood == nameAlone:
		return r.sawArguments || !f.hasAddress
	case f.hasAddress, f.special, r.frame.inSequence:
		return false
	}
	// Without an address or its turn, it takes a place to tell a frame from "#77 fails (code=5)".
	return f.joined || !f.hasPlace()
}

// frameLine returns the line of the frame that has just ended, for a message.
func (r *reader) frameLine(f *frameText) lines.Line {
	return lines.Line{Number: r.frame.lineNumber, Text: fmt.Sprintf("#%-2d %s", r.frame.number, f.text)}
}

func (r *reader) addFrame(f *frameText) {
	if r.previewing && r.thread == nil {
		r.previewing = false
		return
	}
	number := r.frame.number
	isLeaf := number == 0 || number == 1 && r.frame.padded // quickstack counts from 01
	if r.stack.started() && number <= r.stack.lastNumber {
		if number == r.stack.lastNumber && !isLeaf { // a line that was pasted twice
			r.in.SkipEarlier(r.frameLine(f))
			return
		}
		r.finishStack(false)
	}
	if !r.stack.started() && !isLeaf {
		r.excerptStart = r.frameLine(f)
	}
	r.stack.add(number, f, isLeaf)
}

func (r *reader) endStack() {
	r.endFrame()
	r.finishStack(false)
}

// finishStack makes a sample of the frames that have ended, if there are any.
func (r *reader) finishStack(truncated bool) {
	thread := r.thread
	r.thread = nil
	if !r.stack.started() {
		return
	}
	readable := r.stack.readable
	// One frame from the middle of a stack is what gdb answers to "up" or "frame".
	isStray := r.stack.lacksLeaf && readable == 1 && thread == nil
	stack := r.stack.finish(thread, truncated)
	if isStray {
		r.in.SkipEarlier(r.excerptStart)
	} else if readable > 0 {
		r.rounds.add(thread, stack, truncated)
	}
}

// readHeading reports whether text is a thread's heading or a part of one.
func (r *reader) readHeading(text []byte) bool {
	thread := r.headings.thread(text)
	if thread != nil {
		r.headings.abandon(r.in)
	} else {
		// A single word such as "Stack" is more likely the rest of a frame that lacks its end.
		if r.frame.unfinished() && r.headings.start == "" && !hasPrefix(text, "Thread ") {
			return false
		}
		var isPart bool
		thread, isPart = r.headings.join(text, r.in)
		if thread == nil {
			return isPart
		}
	}
	r.endStack()
	r.thread, r.previewing = thread, false
	return true
}

var processHeading = regexp.MustCompile(`^PID (\d+) - (?:process|core)$`)

// readMark takes the lines, other than a thread's heading, that end a stack.
func (r *reader) readMark(text []byte) bool {
	switch {
	case hasPrefix(text, "Backtrace stopped"), hasPrefix(text, "(More stack frames follow"):
		r.endFrame()
		r.finishStack(true)
	case hasPrefix(text, "Core was generated by"), hasPrefix(text, "[Switching to thread "):
		r.endStack()
		r.previewing = true
	case hasPrefix(text, "PID ") && processHeading.Match(text):
		r.endStack()
		r.headings.pid, _ = strconv.Atoi(string(processHeading.FindSubmatch(text)[1]))
	case hasPrefix(text, "TS ") && timestamp.Match(text):
		r.endStack()
		r.rounds.stamp(text)
	default:
		return false
	}
	return true
}
