package backtrace

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"

	"pmprof/stacks"
)

// frameText is a frame as a file spells it. Its slices point into the line.
type frameText struct {
	number int
	name   []byte
	place
	hasAddress bool
	// fromGDB is false for eu-stack's layout.
	fromGDB bool
	// open says that the arguments go on in the next line.
	open bool
	// special is set for the likes of <signal handler called>.
	special bool
}

type place struct{ module, source []byte }

func (p place) known() bool { return len(p.module) > 0 || len(p.source) > 0 }

// parseFrame reads the first line of a frame:
//
//	#1  0x000056060f171211 in park (why=0x5606 "a (b") at t.cc:9
//	#2  work (pool=...) at pool.c:31
//	#3  <signal handler called>
//	#4  0x00007f703e4f2532 in ?? () from /lib/libz.so.1
//	#5  0x00007f703e446305 - 1 park() - /opt/t
func parseFrame(line []byte) (f frameText, ok bool) {
	number, rest := cutNumber(line)
	f.number = number
	ok = rest != nil && f.parse(rest)
	return f, ok
}

// cutNumber takes "#12 " off a line. The rest is nil if the line does not start so.
func cutNumber(line []byte) (number int, rest []byte) {
	if len(line) < 4 || line[0] != '#' {
		return 0, nil
	}
	i := 1
	for ; i < len(line)-1 && i < 10 && isDigit(line[i]); i++ {
		number = 10*number + int(line[i]-'0')
	}
	if i == 1 || !isSpace(line[i]) {
		return 0, nil
	}
	return number, trimLeft(line[i:])
}

// parse reads what follows the number, and reports whether it is a frame.
func (f *frameText) parse(text []byte) bool {
	if f.hasAddress = hasPrefix(text, "0x"); f.hasAddress {
		end := 2
		for end < len(text) && !isSpace(text[end]) {
			end++
		}
		if text = trimLeft(text[end:]); !hasPrefix(text, "in ") {
			f.parseElfutils(text)
			return true
		}
		text = trimLeft(text[len("in "):])
	}
	return f.parseGDB(text) || f.hasAddress
}

// parseGDB reads what follows the address, and reports whether it can be told from other text.
func (f *frameText) parseGDB(text []byte) bool {
	f.fromGDB = true
	if at := argumentsAt(text); at >= 0 {
		f.name, f.place = text[:at], placeAfterArguments(text[at:])
		f.open = !f.known() && !hasSuffix(text, ")")
		return true
	}
	// pt-eustack-resolver prints no arguments, and gdb may put them on the next line.
	f.name = text
	for _, word := range []string{" at ", " from "} {
		if at := bytes.LastIndex(text, []byte(word)); at >= 0 && !f.known() {
			if f.place = parsePlace(text[at+1:]); f.known() {
				f.name = text[:at]
			}
		}
	}
	f.special = hasPrefix(text, "<") && hasSuffix(text, ">")
	f.open = !f.known() && !f.special
	return !f.open
}

// argumentsAt returns where the space before gdb's "(a=1, b=2)" is, or -1. A name can hold " ("
// too, as std::function<void (int)> does, but then no "=" follows the first word.
func argumentsAt(text []byte) int {
	for at := 0; ; at++ {
		next := bytes.IndexByte(text[at:], '(')
		if next < 0 {
			return -1
		}
		if at += next; at > 0 && text[at-1] == ' ' && startsArguments(text[at+1:]) {
			return at - 1
		}
	}
}

func startsArguments(text []byte) bool {
	for i, c := range text {
		switch c {
		case '=':
			return true
		case ')':
			rest := text[i+1:]
			return (i == 0 || string(text[:i]) == "...") && (len(rest) == 0 || hasPrefix(rest, " at ") || hasPrefix(rest, " from "))
		case ' ', ',', '(', '<':
			return hasPrefix(text, "<error") || hasPrefix(text, "Unhandled dwarf")
		}
	}
	return len(text) == 0
}

// placeAfterArguments works from the end of the line, since a string among the arguments can hold
// anything.
func placeAfterArguments(text []byte) place {
	text = bytes.TrimSuffix(text, []byte(" (deleted)"))
	for end := len(text); ; {
		if end = bytes.LastIndexByte(text[:end], ')'); end < 0 || end == len(text)-1 {
			return place{}
		}
		if rest := text[end+1:]; hasPrefix(rest, " at ") || hasPrefix(rest, " from ") {
			return parsePlace(rest[1:])
		}
	}
}

// parsePlace reads "at t.cc:9" or "from /lib/libz.so.1".
func parsePlace(text []byte) place {
	if source, ok := bytes.CutPrefix(text, []byte("at ")); ok && isSource(source) {
		return place{source: source}
	}
	module, ok := bytes.CutPrefix(text, []byte("from "))
	if ok && !hasPrefix(module, "= ") && !hasSuffix(module, ",") && bytes.IndexByte(module, '"') < 0 {
		return place{module: module}
	}
	return place{}
}

// isSource reports whether text ends in a line number.
func isSource(text []byte) bool {
	i := len(text)
	for i > 0 && isDigit(text[i-1]) {
		i--
	}
	return 1 < i && i < len(text) && text[i-1] == ':'
}

// systemd-coredump prints elfutils' frames as "pause (libc.so.6 + 0xd4532)".
var coredumpFrame = regexp.MustCompile(`^(.*) \((.*) \+ 0x[0-9a-f]+\)$`)

// parseElfutils reads what follows the address. Every part is optional, and Percona's scripts join
// the source to the line.
func (f *frameText) parseElfutils(text []byte) {
	if string(text) == "- 1" || hasPrefix(text, "- 1 ") {
		text = trimLeft(text[len("- 1"):])
	}
	if at := bytes.LastIndex(text, []byte("   ")); at >= 0 && isSource(text) {
		text, f.source = bytes.TrimSpace(text[:at]), text[at+3:]
	}
	f.name = text
	if module, ok := bytes.CutPrefix(text, []byte("- ")); ok {
		f.name, f.module = nil, module
	} else if name, module, ok := bytes.Cut(text, []byte(" - ")); ok {
		f.name, f.module = name, module
	} else if bytes.Contains(text, []byte(" + 0x")) {
		if part := coredumpFrame.FindSubmatch(text); part != nil {
			f.name, f.module = part[1], part[2]
		}
	}
}

// newFrame makes a frame of its parts as a file spells them.
func newFrame(name, module, source string) stacks.Frame {
	f := stacks.Frame{Name: name, Module: strings.TrimPrefix(module, "target:"), File: source}
	switch name {
	case "??", "??()", "n/a":
		f.Name = ""
	case "<signal handler called>":
		f.Name = stacks.SignalHandler
	}
	if module == "n/a" {
		f.Module = ""
	}
	for range 2 { // a column may follow the line
		at := strings.LastIndexByte(f.File, ':')
		if line, err := strconv.Atoi(f.File[at+1:]); at > 0 && err == nil {
			f.File, f.Line = f.File[:at], line
		}
	}
	return f
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
func isSpace(c byte) bool { return c == ' ' || c == '\t' }

func trimLeft(text []byte) []byte {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	return text
}

func hasPrefix(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix
}

func hasSuffix(text []byte, suffix string) bool {
	return len(text) >= len(suffix) && string(text[len(text)-len(suffix):]) == suffix
}
