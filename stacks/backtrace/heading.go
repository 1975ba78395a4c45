package backtrace

import (
	"regexp"
	"strconv"
	"strings"

	"pmprof/stacks"
	"pmprof/stacks/lines"
)

var (
	// heading matches the line above a thread's stack, by gdb, quickstack, eu-stack and systemd-coredump:
	//
	//	Thread 2 (Thread 0x7f703e41e6c0 (LWP 18167) "worker"):
	//	Thread 2 (LWP 18167), worker:
	//	TID 18167:
	//	Stack trace of thread 18167:
	heading = regexp.MustCompile(`^(?:Thread [\d.]+ \(LWP \d+\), (.*)|Thread [\d.]+ \(.*\)|TID \d+|Stack trace of thread \d+):$`)
	// headingStart matches what is left on the first line of a heading that was wrapped.
	headingStart = regexp.MustCompile(`^(Thread( [\d.]+( \(.*)?)?|TID|Stack( trace( of( thread)?)?)?)$`)
	threadID     = regexp.MustCompile(`(?:LWP |process |TID |thread |\(Thread \d+\.)(\d+)`)
)

// maxHeadingLines is more than a heading has words.
const maxHeadingLines = 16

// headings turns the lines above the stacks into threads.
type headings struct {
	// pid is the process that the file has last named.
	pid     int
	threads map[string]*stacks.Thread // by heading

	// start is the beginning of a wrapped heading, and startLines are the lines that it came from.
	start      string
	startLines []lines.Line
}

// thread returns the thread that text is the whole heading of, or nil.
func (h *headings) thread(text []byte) *stacks.Thread {
	if !hasSuffix(text, ":") {
		return nil
	}
	if known := h.threads[string(text)]; known != nil && known.PID == h.pid {
		return known
	}
	line := string(text)
	part := heading.FindStringSubmatch(line)
	if part == nil {
		return nil
	}
	thread := &stacks.Thread{PID: h.pid, Name: part[1]}
	if id := threadID.FindStringSubmatch(line); id != nil {
		thread.TID, _ = strconv.Atoi(id[1])
	}
	if from, to := strings.IndexByte(line, '"'), strings.LastIndexByte(line, '"'); from < to && thread.Name == "" {
		thread.Name = line[from+1 : to]
	}
	h.threads[line] = thread
	return thread
}

// join tries text, from the scanner's current line, as a part of a wrapped heading. It reports
// whether the text may be that, and returns the thread once the heading is whole.
func (h *headings) join(text []byte, in *lines.Scanner) (thread *stacks.Thread, ok bool) {
	if h.start == "" && text[0] != 'T' && text[0] != 'S' {
		return nil, false
	}
	joined := strings.TrimPrefix(h.start+" "+string(text), " ")
	if thread := h.thread([]byte(joined)); thread != nil {
		h.start, h.startLines = "", nil
		return thread, true
	}
	if !headingStart.MatchString(joined) || len(h.startLines) == maxHeadingLines {
		h.abandon(in)
		return nil, false
	}
	h.start, h.startLines = joined, append(h.startLines, in.Current())
	return nil, true
}

// abandon gives up on a wrapped heading whose end has not come.
func (h *headings) abandon(in *lines.Scanner) {
	if h.start != "" {
		in.SkipEarlier(h.startLines...)
		h.start, h.startLines = "", nil
	}
}
