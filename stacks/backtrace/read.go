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
		if _, ok := parseFrame(withoutPrompts(in.Line)); ok {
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

	table     stacks.Table
	spellings spellings
	frames    map[string]*stacks.Frame  // by key
	threads   map[string]*stacks.Thread // by heading
	unknown   stacks.Thread
	pid       int
	// addresses is set once gdb has printed one, as it does unless told not to.
	addresses bool
	// maybeInlined holds, until then, the places in stack of the frames that an address would show
	// to be inlined.
	maybeInlined []int
	// previewing says that the next frame is no stack: gdb shows one on opening a core file, and on
	// switching to a thread.
	previewing bool
	// inChatter says that the line before was gdb's chatter, which may have been wrapped.
	inChatter bool
	// nameOnly is the line before if it was like "#1  work": a frame only if arguments follow.
	nameOnly []byte

	thread *stacks.Thread  // of the stack being read; nil without a heading
	stack  []*stacks.Frame // leaf first, and without last
	last   pendingFrame
	key    []byte
	recent []*stacks.Stack // by depth
}

// pendingFrame is the newest frame, to which the next lines may add.
type pendingFrame struct {
	exists, fromGDB, open, special bool
	number                         int
	// The frame is known, or else is put together from the parts.
	known                         *spelling
	name, module, source, buildID []byte
}

func (p *pendingFrame) setPlace(at place) {
	p.module, p.source = append(p.module[:0], at.module...), append(p.source[:0], at.source...)
}

// The pager's question stays on the line that follows it, and a prompt does when gdb reads a pipe.
var prompts = regexp.MustCompile(`^(\(gdb\) *|---?Type <(RET|return)> [^-]*---?c?\s*)+`)

func withoutPrompts(line []byte) []byte {
	if line[0] == '(' || line[0] == '-' {
		if rest := line[len(prompts.Find(line)):]; line[0] == '-' || hasPrefix(rest, "#") || hasPrefix(rest, "[") || hasPrefix(rest, "Thread ") {
			return rest
		}
	}
	return line
}

func (r *reader) readLine(line []byte) {
	if r.nameOnly != nil && r.in.Indented && hasPrefix(line, "(") {
		r.in.Unskip()
		line = slices.Concat(r.nameOnly, []byte(" "), line)
	}
	r.nameOnly = nil
	var f frameText
	known, isFrame := r.spellings.parse(line, &f)
	afterChatter := r.inChatter
	r.inChatter = false
	switch {
	case isFrame:
		r.addFrame(&f, known)
	case len(line) == 0, r.readHeading(line), r.readMark(line), r.continueFrame(line):
	case isChatter(line), afterChatter && r.in.Indented:
		r.inChatter = true
	default:
		r.in.Skip()
		if f.fromGDB {
			r.nameOnly = bytes.Clone(line)
		}
	}
}

func (r *reader) addFrame(f *frameText, known *spelling) {
	if r.previewing && r.thread == nil {
		r.previewing, r.inChatter = false, true
		return
	}
	switch {
	case f.number == 0 && r.last.exists:
		r.endStack()
	case f.number > 0 && (!r.last.exists || f.number <= r.last.number):
		r.in.Skip() // from gdb's "up", or the rest of a stack whose leaf is lost
		return
	case f.number > r.last.number+1: // someone has cut lines out, and this frame did not call the last
		r.commitFrame(false)
		r.stack = append(r.stack, r.table.Frame(stacks.Frame{Name: stacks.Omitted}))
	case f.number > 0:
		// gdb leaves out the address of a frame into which the one before is inlined.
		inlined := f.fromGDB && !f.hasAddress && !f.special && !r.last.special
		if inlined && !r.addresses {
			r.maybeInlined = append(r.maybeInlined, len(r.stack))
		}
		r.commitFrame(inlined && r.addresses)
	}
	if f.hasAddress && !r.addresses {
		r.firstAddress()
	}
	last := &r.last
	last.exists, last.fromGDB, last.open, last.number = true, f.fromGDB, f.open, f.number
	if last.special, last.known = f.special, known; known == nil {
		last.name, last.buildID = append(last.name[:0], f.name...), last.buildID[:0]
		last.setPlace(f.place)
	}
}

func (r *reader) firstAddress() {
	r.addresses = true
	for _, at := range r.maybeInlined {
		f := *r.stack[at]
		f.Inlined = true
		r.stack[at] = r.table.Frame(f)
	}
}

// continueFrame takes a line that belongs to the newest frame: the rest of a wrapped line, a local
// variable of "bt full", or eu-stack's build id and source.
func (r *reader) continueFrame(line []byte) bool {
	last := &r.last
	closing := last.open && (line[0] == ')' || line[0] == '}')
	if !last.exists || !r.in.Indented && !closing {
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
	case last.known == nil && len(last.module) == 0 && len(last.source) == 0:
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
	if last.known != nil {
		r.stack = append(r.stack, last.known.frame(&r.table, inlined))
		return
	}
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
	r.rounds.add(stacks.Sample{Thread: thread, Stack: r.intern(root), Count: 1}, root != nil)
	r.stack, r.maybeInlined, r.last.exists = r.stack[:0], nil, false
}

// intern looks up only the calls that differ from the last seen at their depth; threads share most.
func (r *reader) intern(s *stacks.Stack) *stacks.Stack {
	for depth := range r.stack {
		frame := r.stack[len(r.stack)-1-depth]
		if depth == len(r.recent) {
			r.recent = append(r.recent, r.table.Push(s, frame))
		} else if recent := r.recent[depth]; recent.Parent() != s || recent.Leaf() != frame {
			r.recent[depth] = r.table.Push(s, frame)
		}
		s = r.recent[depth]
	}
	return s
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
	r.thread, r.previewing = thread, false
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
		r.previewing = false
	case hasPrefix(line, "Core was generated by"), hasPrefix(line, "[Switching to thread "):
		r.endStack()
		r.previewing = true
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
