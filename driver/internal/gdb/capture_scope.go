package gdb

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/mi"
)

// Scope is a frame of a stopped thread, in which gdb answers questions about expressions until a deadline.
type Scope struct {
	Level int

	session  *Session
	deadline time.Time
	thread   string
	// language is that of the frame's source, if it is empty.
	language string
}

func (s Scope) run(command, argument string) (mi.Record, error) {
	left := time.Until(s.deadline)
	if left <= 0 {
		return mi.Record{}, mi.ErrTimeout
	}
	command += fmt.Sprintf(" --thread %s --frame %d", s.thread, s.Level)
	if s.language != "" {
		command += " --language " + s.language
	}
	return s.session.Run(left, command+" "+argument)
}

// Ask returns what a command of gdb's command line prints.
func (s Scope) Ask(command string) (string, error) {
	reply, err := s.run("-interpreter-exec", "console "+mi.Quote(command))
	return strings.TrimSpace(reply.Text), err
}

// Evaluate returns the value of a checked expression as text. For a value that is optimized out or
// unreadable the error is Refused and holds gdb's reason.
func (s Scope) Evaluate(expression string) (string, error) {
	reply, err := s.run("-data-evaluate-expression", mi.Quote(expression))
	if err != nil {
		return "", err
	}
	text, err := PlainValue(reply.Str("value"))
	if err != nil {
		return "", &mi.Error{Message: err.Error()}
	}
	return text, nil
}

// Number returns the value of an integer or a pointer. A negative one is in two's complement.
func (s Scope) Number(expression string) (uint64, error) {
	text, err := s.Evaluate("(unsigned long long) (" + expression + ")")
	if err != nil {
		return 0, err
	}
	number, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, &mi.Error{Message: expression + " is no number"}
	}
	return number, nil
}

var (
	functionName = regexp.MustCompile(`^\w[\w:~]*$`)
	// Line 17 of "server.c" starts at address 0x11d0 <handle> and ends at 0x11d1 <handle+1>.
	lineAddress = regexp.MustCompile(`at address (0x[0-9a-f]+)`)
)

// EntryOf returns the address at which a function starts, or one at which it is inlined.
func (s Scope) EntryOf(function string) (address uint64, found bool) {
	if !functionName.MatchString(function) { // gdb would take anything else for an expression or a line.
		return 0, false
	}
	s.language = "c++"
	lines, _ := s.Ask("info line " + function)
	match := lineAddress.FindStringSubmatch(lines)
	if match == nil {
		return 0, false
	}
	address, err := strconv.ParseUint(match[1], 0, 64)
	return address, err == nil
}

// ThreadPointer returns the address by which a stopped thread finds its own variables, or 0.
func (s *Session) ThreadPointer(timeout time.Duration, thread string) uint64 {
	scope := Scope{session: s, deadline: time.Now().Add(timeout), thread: thread, language: "c"}
	for _, register := range []string{"$fs_base", "$tpidr"} { // x86-64 has the first, and arm64 the second.
		if pointer, err := scope.Number(register); err == nil {
			return pointer
		}
	}
	return 0
}

// RegisterName returns gdb's name for the register that it gives a number.
func (s Scope) RegisterName(number int) (string, error) {
	reply, err := s.run("-data-list-register-names", strconv.Itoa(number))
	for _, name := range reply.Get("register-names").Items {
		return name.Text, nil
	}
	return "", err
}

// MatchOnly is Match that also takes away the modules of other processes, in which gdb could otherwise
// find a global's name.
func (l *Layout) MatchOnly(mappings []*module.Mapping) error {
	mapped := map[*module.Module]bool{}
	for _, m := range mappings {
		mapped[m.Module] = true
	}
	for other, p := range l.placed {
		if p.loaded && !mapped[other] {
			if err := l.unload(p); err != nil {
				return err
			}
		}
	}
	return l.Match(mappings)
}

// Holds says whether a file that gdb names is a module, or has its debug info.
func (l *Layout) Holds(path string, m *module.Module) bool {
	if p := l.placed[m]; p != nil && slices.Contains(p.paths, path) {
		return true
	}
	return len(m.BuildID) > 2 && strings.Contains(path, m.BuildID[2:])
}
