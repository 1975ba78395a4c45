package gdb

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"pmprof/driver/internal/meter"
	"pmprof/driver/mi"
	"pmprof/stacks"
)

// CapturePatience is how long a thread is held for gdb to evaluate its captures.
const CapturePatience = 100 * time.Millisecond

// Reasons for a capture to have no value.
const (
	late           = "gdb took too long"
	NullText       = meter.NullText
	NegativeLength = "its length is negative"
	Clobbered      = "it is in a register that the function's callees need not save"
)

// Captured is the outcome of the captures whose functions are on one stack.
type Captured struct {
	Values map[string]string
	// Reasons says why each of the others has no value.
	Reasons map[string]string
}

// Give sets a capture's value. Of several captures with one name, the first that has a value counts.
func (c *Captured) Give(name, value string) {
	if c.Values == nil {
		c.Values = map[string]string{}
	}
	if _, given := c.Values[name]; !given {
		c.Values[name] = value
	}
	delete(c.Reasons, name)
}

// Miss records why a capture has no value, unless another of the same name has given one.
func (c *Captured) Miss(name, reason string) {
	if c.Reasons == nil {
		c.Reasons = map[string]string{}
	}
	if _, given := c.Values[name]; !given {
		c.Reasons[name] = reason
	}
}

// Add takes over the outcome of further captures.
func (c *Captured) Add(further Captured) {
	for name, value := range further.Values {
		c.Give(name, value)
	}
	for name, reason := range further.Reasons {
		c.Miss(name, reason)
	}
}

// Moved describes a library's variable that the executable has its own copy of, such as optind. The loader makes all
// code use that copy. A gdb that was given the files one by one does not know this, and would read the unused original.
type Moved struct {
	Originals []uint64
	Copy      uint64
}

// Capture evaluates each capture in the innermost frame of its function, if the stopped thread's frames have one.
// moved is by the variables' names, and may be nil. If some values are late, gdb is still busy with them.
func (s *Session) Capture(deadline time.Time, thread string, frames []Frame, captures []stacks.Capture, moved map[string]Moved) (Captured, error) {
	var c Captured
	for _, capture := range captures {
		if _, have := c.Values[capture.Name]; have {
			continue
		}
		scope, found := s.ScopeOf(capture, deadline, thread, frames)
		if !found {
			continue
		}
		value, err := scope.capture(scope.withCopies(capture.Expression, moved), madeCall(frames, scope.Level))
		refusal, refused := errors.AsType[*mi.Error](err)
		switch {
		case err == nil:
			c.Give(capture.Name, value)
		case refused:
			c.Miss(capture.Name, refusal.Message)
		case errors.Is(err, mi.ErrTimeout):
			c.Miss(capture.Name, late)
		default:
			return c, err
		}
	}
	return c, nil
}

// withCopies replaces the names that gdb would take for the originals of moved variables.
func (s Scope) withCopies(expression string, moved map[string]Moved) string {
	return ReplaceNames(expression, func(name string) string {
		variable, isMoved := moved[name]
		if !isMoved {
			return name
		}
		if address, err := s.Number("&" + name); err != nil || !slices.Contains(variable.Originals, address) {
			return name // It is a local variable, or gdb has found the copy by itself.
		}
		return fmt.Sprintf("(*(typeof(&%s)) %#x)", name, variable.Copy)
	})
}

// ScopeOf returns the innermost frame of a capture's function. For a capture without a function it returns
// the outermost frame, which is the least likely to have a variable that hides a global.
func (s *Session) ScopeOf(capture stacks.Capture, deadline time.Time, thread string, frames []Frame) (scope Scope, found bool) {
	scope = Scope{session: s, deadline: deadline, thread: thread}
	if capture.Function == "" {
		scope.Level = max(len(frames)-1, 0)
		scope.language = "c"
		if strings.Contains(capture.Expression, "::") {
			scope.language = "c++"
		}
		return scope, true
	}
	for level, frame := range frames {
		scope.Level = level
		if isNamed(frame.Name, capture.Function) || MayBe(frame.Name, capture.Function) && scope.sameFunction(frame.Name, capture.Function) {
			return scope, true
		}
	}
	return scope, false
}

// isNamed says whether a frame's name, with or without parameters, is the function's.
func isNamed(name, function string) bool {
	rest, ok := strings.CutPrefix(name, function)
	return ok && (rest == "" || rest[0] == '(')
}

// MayBe says whether a frame could be a function's, as far as the names tell.
func MayBe(name, function string) bool {
	return isNamed(name, function) || stacks.MayBeAlias(name, function)
}

// sameFunction says whether two C names stand for the same code.
func (s Scope) sameFunction(a, b string) bool {
	s.language = "c"
	same, _ := s.Number(fmt.Sprintf("(char *) &%s == (char *) &%s", a, b))
	return same == 1
}

// madeCall says whether the frame at a level is in a call, rather than stopped or interrupted by a signal.
func madeCall(frames []Frame, level int) bool {
	for level--; level >= 0; level-- {
		if !frames[level].Inlined {
			return frames[level].Name != stacks.SignalHandler
		}
	}
	return false
}

// preserved matches the registers that hold the same after a call as before, on x86-64 and on arm64.
var preserved = regexp.MustCompile(`^\$(pc|fp|[re]?(bx|[sb]p|ip)|r1[2-5][dwl]?|[xw](19|2\d)|_probe_\w+)$`)

// NamesScratchRegister says whether an expression names a register that a callee may overwrite. In a frame
// that is in a call, gdb shows what the innermost frame has there.
func NamesScratchRegister(expression string) bool {
	for _, name := range dollar.FindAllString(expression, -1) {
		if !preserved.MatchString(name) {
			return true
		}
	}
	return false
}

// TrustsScratchRegisters says whether the function's debug info is right about the registers that callees need
// not save. GCC names one during a call only if it knows that the callee leaves it alone. LLVM lets a variable
// stay in one until the call has returned.
func (s Scope) TrustsScratchRegisters() bool {
	_, _ = s.Ask("with print frame-info location -- frame") // This makes its file the current source.
	source, _ := s.Ask("info source")
	return strings.Contains(source, "Producer is GNU ")
}

// clobberedByCall says whether an expression needs a register that means nothing in a frame that is in a call.
func (s Scope) clobberedByCall(expression string) bool {
	inScratchRegister := func(name string) bool {
		// Address requested for identifier "job" which is in register $rdi
		_, err := s.Evaluate("&" + name)
		refusal, refused := errors.AsType[*mi.Error](err)
		return refused && strings.Contains(refusal.Message, "in register") && NamesScratchRegister(refusal.Message)
	}
	return NamesScratchRegister(expression) || slices.ContainsFunc(Names(expression), inScratchRegister) && !s.TrustsScratchRegisters()
}

// referenceAddress is all that gdb prints of a C++ reference.
var referenceAddress = regexp.MustCompile(`^@0x[0-9a-f]+$`)

// capture returns an expression's value as text. Every kind of string gives just its characters.
func (s Scope) capture(expression string, inCall bool) (string, error) {
	if inCall && s.clobberedByCall(expression) {
		return "", &mi.Error{Message: Clobbered}
	}
	// gdb's own operator @ refuses a length of 0, and a long one.
	if !strings.Contains(expression, "@") {
		value, err := s.Evaluate(expression)
		if referenceAddress.MatchString(value) {
			return s.capture("*&("+expression+")", false)
		}
		if err != nil || value != "0x0" && !strings.HasPrefix(value, "{") {
			return value, err
		}
	}
	described, err := s.Describe(expression)
	switch {
	case err != nil:
		return "", err
	case described.Kind == CountedText:
		return s.countedText(described)
	}
	value, err := s.Evaluate(expression)
	if described.Kind == TextPointer && value == "0x0" {
		return "", &mi.Error{Message: NullText}
	}
	return value, err
}

func (s Scope) countedText(text Type) (string, error) {
	length, err := s.Number(text.Length)
	switch {
	case err != nil || length == 0:
		return "", err
	case int64(length) < 0:
		return "", &mi.Error{Message: NegativeLength}
	}
	return s.Evaluate("*(" + text.Start + ")@" + strconv.FormatUint(min(length, MaxText), 10))
}
