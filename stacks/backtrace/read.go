// Package backtrace reads the text that gdb, pstack, eu-stack and pt-pmp print for stacks, and
// writes gdb's.
package backtrace

import (
	"bytes"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"pmprof/stacks"
	"pmprof/stacks/internal/lines"
)

// Matches reports whether a file that starts with head holds a backtrace.
func Matches(head []byte) bool {
	for in := lines.NewScanner(bytes.NewReader(head)); in.Scan(); {
		if f, ok := parseFrame(withoutPrompts(in.Line)); ok && f.number == 0 {
			return true
		}
	}
	return false
}

// Read hands each round of backtraces to each, and stops at its first error. The Info is what the
// file had said by then. If lines were left out, the error is a stacks.ReadWarning.
func Read(in io.Reader, each func(stacks.Round) error) (stacks.Info, error) {
	r := reader{
		in:      lines.NewScanner(in),
		rounds:  rounds{each: each, seen: map[*stacks.Thread]bool{}},
		frames:  map[string]*stacks.Frame{},
		threads: map[string]*stacks.Thread{},
	}
	for r.rounds.err == nil && r.in.Scan() {
		r.readLine(withoutPrompts(r.in.Line))
		if len(r.stack) >= lines.MaxDepth {
			return r.rounds.info, r.in.TooDeep()
		}
	}
	if err := r.in.Err(); err != nil && r.rounds.err == nil {
		return r.rounds.info, err
	}
	r.endStack()
	if r.rounds.end(); r.rounds.err != nil {
		return r.rounds.info, r.rounds.err
	}
	return r.rounds.info, r.in.Verdict(r.rounds.info.Samples > 0)
}

type reader struct {
	in     *lines.Scanner
	rounds rounds

	table   stacks.Table
	frames  map[string]*stacks.Frame  // by key
	threads map[string]*stacks.Thread // by heading
	unknown stacks.Thread
	pid     int
	// addresses is set once gdb has printed one, as it does unless told not to.
	addresses bool
	// loadingCore says that the next frame is the one that gdb shows when it has read a core file.
	loadingCore bool

	thread *stacks.Thread  // of the stack being read; nil without a heading
	stack  []*stacks.Frame // leaf first, and without last
	last   pendingFrame
	key    []byte
}

// pendingFrame is the newest frame, to which the next lines may add.
type pendingFrame struct {
	exists, fromGDB, open         bool
	number                        int
	name, module, source, buildID []byte
}

func (p *pendingFrame) setPlace(at place) {
	p.module, p.source = append(p.module[:0], at.module...), append(p.source[:0], at.source...)
}

// The pager's question stays on the line that follows it, and a prompt does when gdb reads a pipe.
var prompts = regexp.MustCompile(`^(\(gdb\) *|---?Type <(RET|return)> [^-]*---?c?\s*)+`)

func withoutPrompts(line []byte) []byte {
	if line[0] == '(' || line[0] == '-' {
		if rest := line[len(prompts.Find(line)):]; line[0] == '-' || hasPrefix(rest, "#") || hasPrefix(rest, "Thread ") {
			return rest
		}
	}
	return line
}

func (r *reader) readLine(line []byte) {
	f, isFrame := parseFrame(line)
	switch {
	case isFrame:
		r.addFrame(&f)
	case len(line) == 0, r.readHeading(line), r.readMark(line), r.continueFrame(line), isChatter(line):
	case r.last.exists && f.fromGDB && f.number == r.last.number+1, r.thread != nil && f.fromGDB && f.number == 0:
		r.addFrame(&f) // nothing but a number and a name: the line was wrapped before the arguments
	default:
		r.in.Skip()
	}
}

func (r *reader) addFrame(f *frameText) {
	if r.loadingCore && r.thread == nil {
		r.loadingCore = false
		return
	}
	switch {
	case f.number == 0 && r.last.exists:
		r.endStack()
	case f.number > 0 && (!r.last.exists || f.number <= r.last.number):
		r.in.Skip() // from gdb's "up", or the rest of a stack whose leaf is lost
		return
	case f.number > 0:
		// gdb leaves out the address of a frame into which the one before is inlined.
		r.commitFrame(r.addresses && f.fromGDB && !f.hasAddress && !hasPrefix(f.name, "<") && !hasPrefix(r.last.name, "<"))
	}
	r.addresses = r.addresses || f.hasAddress
	last := &r.last
	last.exists, last.fromGDB, last.open, last.number = true, f.fromGDB, f.open, f.number
	last.name, last.buildID = append(last.name[:0], f.name...), last.buildID[:0]
	last.setPlace(f.place)
}

// continueFrame takes a line that belongs to the newest frame: the rest of a wrapped line, a local
// variable of "bt full", or eu-stack's build id and source.
func (r *reader) continueFrame(line []byte) bool {
	last := &r.last
	if !last.exists || !r.in.Indented && !(last.open && (line[0] == ')' || line[0] == '}')) {
		return false
	}
	switch {
	case !last.fromGDB && line[0] == '[':
		id, _, _ := bytes.Cut(line[1:], []byte("]"))
		last.buildID = append(last.buildID[:0], id...)
	case !last.fromGDB && isSource(line):
		last.source = append(last.source[:0], line...)
	case !last.fromGDB:
		return false
	case len(last.module) == 0 && len(last.source) == 0:
		at := parsePlace(line)
		if !at.known() && last.open {
			at = placeAfterArguments(line)
		}
		last.setPlace(at)
		last.open = last.open && !at.known() && !hasSuffix(line, ")")
	}
	return true
}

func (r *reader) commitFrame(inlined bool) {
	last := &r.last
	r.key = strconv.AppendBool(r.key[:0], inlined)
	for _, part := range [...][]byte{last.name, last.module, last.source, last.buildID} {
		r.key = append(append(r.key, '\n'), part...)
	}
	frame := r.frames[string(r.key)]
	if frame == nil {
		f := newFrame(string(last.name), string(last.module), string(last.source))
		f.Inlined, f.BuildID = inlined, string(last.buildID)
		frame = r.table.Frame(f)
		r.frames[string(r.key)] = frame
	}
	r.stack = append(r.stack, frame)
}

func (r *reader) endStack() { r.endStackAt(nil) }

// endStackAt ends the stack being read, if there is one, and puts it on a root.
func (r *reader) endStackAt(root *stacks.Stack) {
	thread := r.thread
	if r.thread = nil; !r.last.exists {
		return
	}
	if thread == nil {
		thread = &r.unknown
	}
	r.commitFrame(false)
	s := root
	for _, frame := range slices.Backward(r.stack) {
		s = r.table.Push(s, frame)
	}
	r.rounds.add(stacks.Sample{Thread: thread, Stack: s, Count: 1}, root != nil)
	r.stack, r.last.exists = r.stack[:0], false
}

var (
	//	Thread 2 (Thread 0x7f703e41e6c0 (LWP 18167) "worker"):
	//	TID 18167:
	heading  = regexp.MustCompile(`^(?:Thread [\d.]+ \(.*\)|TID \d+|Stack trace of thread \d+):$`)
	threadID = regexp.MustCompile(`(?:LWP |process |TID |thread |\(Thread \d+\.)(\d+)`)
)

func (r *reader) readHeading(line []byte) bool {
	if line[0] != 'T' && line[0] != 'S' || !hasSuffix(line, ":") {
		return false
	}
	thread := r.threads[string(line)]
	if thread == nil || thread.PID != r.pid {
		if !heading.Match(line) {
			return false
		}
		text := string(line)
		thread = &stacks.Thread{PID: r.pid}
		if id := threadID.FindStringSubmatch(text); id != nil {
			thread.TID, _ = strconv.Atoi(id[1])
		}
		if from, to := strings.IndexByte(text, '"'), strings.LastIndexByte(text, '"'); from < to {
			thread.Name = text[from+1 : to]
		}
		r.threads[text] = thread
	}
	r.endStack()
	r.thread, r.loadingCore = thread, false
	return true
}

var processHeading = regexp.MustCompile(`^PID (\d+) - (?:process|core)$`)

// readMark takes the lines, other than a thread's heading, that end a stack.
func (r *reader) readMark(line []byte) bool {
	switch {
	case hasPrefix(line, "Backtrace stopped"), hasPrefix(line, "(More stack frames follow"):
		r.endStackAt(r.table.Stack(r.table.Frame(stacks.Frame{Name: stacks.Truncated})))
	case hasPrefix(line, "(gdb)"):
		r.endStack()
		r.loadingCore = false
	case hasPrefix(line, "Core was generated by"):
		r.endStack()
		r.loadingCore = true
	case hasPrefix(line, "PID ") && processHeading.Match(line):
		r.endStack()
		r.pid, _ = strconv.Atoi(string(processHeading.FindSubmatch(line)[1]))
	case hasPrefix(line, "TS ") && timestamp.Match(line):
		r.endStack()
		r.rounds.stamp(line)
	default:
		return false
	}
	return true
}

// chatter is how the lines start that gdb prints around its backtraces.
var chatter = []string{
	"[New ", "[Thread ", "[Inferior ", "[Current thread ", "[Switching to ", "[Detaching ", "No locals.", "No symbol table info",
	"Using host libthread_db", "Reading symbols from", "Loaded symbols for", "(No debugging symbols", "(no debugging symbols",
	"Attaching to ", "Detaching from ", "Current language:", "Program terminated with", "Program received signal", "warning: ",
}

func isChatter(line []byte) bool {
	if slices.ContainsFunc(chatter, func(start string) bool { return hasPrefix(line, start) }) {
		return true
	}
	// On attaching, gdb says where the process is, and shows that line of the source.
	afterNumber := bytes.TrimLeft(line, "0123456789")
	return len(afterNumber) < len(line) && hasPrefix(afterNumber, "\t") || line[0] != '#' && argumentsAt(line) > 0 &&
		(hasPrefix(line, "0x") || placeAfterArguments(line).known())
}
