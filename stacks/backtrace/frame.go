package backtrace

import (
	"regexp"
	"strings"

	"pmprof/stacks"
	"pmprof/stacks/lines"
	"pmprof/stacks/linkname"
)

// understanding says how much of a frame's text was understood. More is greater.
type understanding uint8

const (
	// unreadable text gives no name that can be trusted.
	unreadable understanding = iota
	// nameAlone is a name with nothing after it, so it may have been cut off in the middle.
	nameAlone
	// partly understood text has a whole name, but its arguments or its place are cut off or garbled.
	partly
	fully
)

// frameText is what a file says of a frame, after the frame's number. These are the layouts of gdb,
// quickstack, pt-eustack-resolver, eu-stack and systemd-coredump:
//
//	#1  0x000056060f171211 in park (why=0x5606 "a (b") at t.cc:9
//	#2  work (pool=...) at pool.c:31
//	#3  <signal handler called>
//	#4  0x00007f703e4f2532 [PAC] in ?? () from /lib/libz.so.1
//	#05  0x000056060f171211 in park () from t.cc:9
//	#6 0x000056060f171211 in park(char const*) at t.cc:9:3
//	#7  0x00007f703e446305 - 1 park(char const*) - /opt/t
//	#8  0x00007f703e446305 _Z4parkPKc (t + 0x1305)
type frameText struct {
	text string
	// joined says that text was put together from several lines. One of them may be a stranger's, so
	// such text has to meet stricter rules.
	joined     bool
	understood understanding
	// ended says that no further line can be a part of the frame.
	ended bool

	name, module, source, buildID string
	hasAddress                    bool
	// fromGDB is false for the layouts of eu-stack and systemd-coredump.
	fromGDB bool
	// special is set for the likes of <signal handler called>.
	special   bool
	arguments argumentList

	// The frames that were made of the text, once they were needed.
	asCalled, asInlined *stacks.Frame
}

// cutNumber takes "#12 " off a line, and reports whether the line starts so.
func cutNumber(line []byte) (number int, rest []byte, ok bool) {
	if len(line) < 2 || line[0] != '#' {
		return 0, nil, false
	}
	i := 1
	for ; i < len(line) && i < 10 && isDigit(line[i]); i++ {
		number = 10*number + int(line[i]-'0')
	}
	gap := lines.Indent(line[i:])
	return number, line[i+gap:], i > 1 && (gap > 0 || i == len(line))
}

func parseFrame(text string, joined bool) *frameText {
	f := &frameText{text: text, joined: joined}
	rest, hasAddress := cutAddress(text)
	f.hasAddress = hasAddress
	if !hasAddress {
		f.parseGDB(text)
		return f
	}
	rest, _ = cutWord(rest, "[PAC]") // on arm64, gdb marks a return address that was signed
	if rest, ok := cutWord(rest, "in"); ok {
		f.parseGDB(rest)
	} else {
		f.parseElfutils(rest)
	}
	return f
}

func cutAddress(text string) (rest string, ok bool) {
	digits, ok := strings.CutPrefix(text, "0x")
	if !ok {
		return cutWord(text, "<unavailable>")
	}
	rest = strings.TrimLeft(digits, "0123456789abcdefABCDEF")
	return cutWord(text, text[:len(text)-len(rest)])
}

// cutWord takes a whole word and the space after it off the start of text, if it is there.
func cutWord(text, word string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(text, word)
	trimmed := strings.TrimLeft(rest, " \t")
	if !ok || rest != "" && trimmed == rest {
		return text, false
	}
	return trimmed, true
}

var specialFrame = regexp.MustCompile(`^<[a-z -]+>$`)

// parseGDB reads a name, its arguments and its place, which are the end of f.text.
func (f *frameText) parseGDB(text string) {
	f.fromGDB = true
	name, rest := cutName(text)
	// A compiler that runs inside the process may give its code any name. Such code has no arguments.
	anyName := f.hasAddress && !f.joined && strings.HasPrefix(rest, "()") && !name.mayHoldValues()
	if !anyName && !name.plausible() || name.text == "" && !strings.HasPrefix(rest, "()") {
		return
	}
	f.name = name.text
	switch {
	case rest == "" && specialFrame.MatchString(f.name):
		f.special, f.understood, f.ended = true, fully, true
	case rest == "":
		f.understood = nameAlone
	case rest[0] == '(':
		f.understood = partly
		f.arguments = scanArguments(f.text, len(f.text)-len(rest))
		if f.arguments.closed() {
			f.parsePlace(strings.TrimSpace(f.text[f.arguments.end:]))
		}
	default:
		f.parsePlace(rest)
		if f.understood != fully && !f.hasAddress { // as in "#1 fix from Tuesday"
			f.understood = unreadable
		}
	}
}

// parsePlace reads "at t.cc:9", "from /lib/libz.so.1", or nothing.
func (f *frameText) parsePlace(text string) {
	f.understood = partly
	place, isAt := cutWord(text, "at")
	isFrom := false
	if !isAt {
		place, isFrom = cutWord(text, "from")
	}
	// gdb's frame filters write "at" before a library too. A function without a source has no arguments.
	mayBeModule := isFrom && (f.hasAddress || f.arguments.found()) || f.arguments.empty() && isPath(place)
	switch {
	case text == "":
		f.understood = fully
	case !isAt && !isFrom, runsOn(place):
		f.ended = true
	case isSource(place):
		f.source, f.understood, f.ended = place, fully, true
	case mayBeModule && f.isModule(place) && (!f.joined || isPath(place)):
		f.module, f.understood = place, fully
	}
}

// coredumpPlace matches "(libc.so.6 + 0xd4532)", and the "(libc.so.6)" of older versions of systemd.
var coredumpPlace = regexp.MustCompile(`^\((.+?)(?: ?\+ ?0x[0-9a-f]+)?\)$`)

// parseElfutils reads what follows the address. Every part is optional, and Percona's scripts join
// the source to the line.
func (f *frameText) parseElfutils(text string) {
	text, _ = cutWord(text, "- 1") // marks a return address
	text, source := cutSource(text)
	name, rest := cutName(text)
	if !name.plausible() {
		return
	}
	module, afterDash := cutWord(rest, "-")
	if part := coredumpPlace.FindStringSubmatch(rest); part != nil {
		module, f.ended = part[1], true
	}
	f.name = name.text
	switch {
	case rest == "":
		f.source, f.understood = source, fully
	case (afterDash || f.ended) && f.isModule(module):
		f.source, f.module, f.understood = source, module, fully
	case f.name != "":
		f.understood = partly
	}
}

// cutSource takes a place in the source off the end of text. Three spaces set it off, unless the
// line was wrapped there.
func cutSource(text string) (rest, source string) {
	if !isSource(text) {
		return text, ""
	}
	start := strings.LastIndex(text, "   ")
	if start < 0 {
		start = strings.LastIndexByte(text, ' ')
	}
	return strings.TrimSpace(text[:start+1]), strings.TrimSpace(text[start+1:])
}

// isModule reports whether text can be the path of a module. If lines were joined, it may have spaces
// only in its folders, or within brackets as in eu-stack's "[vdso: 4121]".
func (f *frameText) isModule(text string) bool {
	text = strings.TrimSuffix(text, " (deleted)")
	if text == "" || runsOn(text) {
		return false
	}
	file := text[strings.LastIndexByte(text, '/')+1:]
	return !f.joined || !strings.Contains(file, " ") || file[0] == '[' && strings.HasSuffix(file, "]")
}

// runsOn reports whether text is more than a path: it has values, or goes on after a library or a
// line number.
func runsOn(text string) bool {
	first, more, _ := strings.Cut(strings.TrimSuffix(text, " (deleted)"), " ")
	return first == "=" || strings.Contains(text, `"`) || more != "" && (isLibrary(first) || isSource(first))
}

func isPath(text string) bool { return strings.Contains(text, "/") || isLibrary(text) }

func isLibrary(path string) bool {
	return strings.HasSuffix(strings.TrimRight(path, ".0123456789"), ".so")
}

func isSource(text string) bool {
	_, _, ok := lines.SplitSource(text)
	return ok
}

func (f *frameText) hasPlace() bool { return f.module != "" || f.source != "" }

// frame returns the table's frame for the text.
func (f *frameText) frame(table *stacks.Table, inlined bool) *stacks.Frame {
	made := &f.asCalled
	if inlined {
		made = &f.asInlined
	}
	if *made == nil {
		*made = table.Frame(f.newFrame(inlined))
	}
	return *made
}

func (f *frameText) newFrame(inlined bool) stacks.Frame {
	frame := stacks.Frame{BuildID: f.buildID, Inlined: inlined}
	// The parts are copied, or each would keep its whole line in memory.
	switch f.name {
	case "??", "???", "??()", "n/a":
	case "<signal handler called>":
		frame.Name = stacks.SignalHandler
	default:
		frame.Name = linkname.Demangle(strings.Clone(f.name))
	}
	if f.module != "n/a" {
		frame.Module = strings.Clone(strings.TrimPrefix(f.module, "target:"))
	}
	frame.File, frame.Line, _ = lines.SplitSource(strings.Clone(f.source))
	return frame
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func hasPrefix(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix
}

func hasSuffix(text []byte, suffix string) bool {
	return len(text) >= len(suffix) && string(text[len(text)-len(suffix):]) == suffix
}
