package gdb

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"pmprof/driver/mi"
)

// MaxText is the length in bytes at which a captured value is cut.
const MaxText = 1024

var (
	literals = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'`)
	// harmless are the operators that hold an = but assign nothing. <<= and >>= do assign.
	harmless = regexp.MustCompile(`[=!]=|(^|[^<])<=|(^|[^>])>=`)
	dollar   = regexp.MustCompile(`\$[\pL\pN_$]*`)
	register = regexp.MustCompile(`^\$(pc|sp|fp|[re]?([a-d]x|[sd]i|[sb]p|ip)|r\d+[dwl]?|[xw]\d+|xmm\d+|_probe_arg(c|\d+))$`)
)

// CheckExpression refuses what could change the process or run anything: assignments, and gdb's
// $ names but for registers, since newer versions have $_shell. gdb's settings refuse calls.
func CheckExpression(expression string) error {
	fail := func(cause string) error { return fmt.Errorf("expression %q: %s", expression, cause) }
	if strings.TrimSpace(expression) == "" {
		return fail("it is empty")
	}
	if strings.ContainsFunc(expression, unicode.IsControl) {
		return fail("it holds a control character")
	}
	// Literals get no exception here: gdb's languages disagree on where one ends.
	for _, name := range dollar.FindAllString(expression, -1) {
		if !register.MatchString(name) {
			return fail(name + " is not allowed; of gdb's $ names only registers are")
		}
	}
	code := harmless.ReplaceAllString(literals.ReplaceAllString(expression, "0"), " ")
	if strings.Contains(code, "=") || strings.Contains(code, "++") || strings.Contains(code, "--") {
		return fail("it assigns, and may only read")
	}
	return nil
}

// token matches a name, and all that must not be taken for one: literals, numbers, registers, members and tags.
var token = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\d$][\w.]*|(?:\.|->|\b(?:struct|union|enum|class)\b)\s*\w+|((?:::)?\w+(?:::\w+)*)`)

// Names returns the words of an expression that may be variables.
func Names(expression string) (names []string) {
	ReplaceNames(expression, func(name string) string {
		names = append(names, name)
		return name
	})
	return names
}

// ReplaceNames returns an expression with each of its Names passed through a function.
func ReplaceNames(expression string, replace func(name string) string) string {
	return token.ReplaceAllStringFunc(expression, func(found string) string {
		if token.FindStringSubmatch(found)[1] == "" {
			return found
		}
		return replace(found)
	})
}

// PrepareEvaluation makes gdb print values in the form that Evaluate reads. Call it once.
func (s *Session) PrepareEvaluation() error {
	return s.Set("print elements "+strconv.Itoa(MaxText), "print repeats unlimited", "print null-stop on",
		"print symbol off", "print sevenbit-strings on", "print max-depth 3", "print static-members off")
}

// Evaluate is Scope.Evaluate for the frame at a level of a stopped thread.
func (s *Session) Evaluate(timeout time.Duration, thread string, level int, expression string) (string, error) {
	return Scope{Level: level, session: s, deadline: time.Now().Add(timeout), thread: thread}.Evaluate(expression)
}

var (
	cString    = regexp.MustCompile(`^(?:\(.*?\) )?(?:0x[0-9a-f]+ )?[LuU]?("(?:[^"\\]|\\.)*")(\.\.\.|<error: .*>)?$`)
	unreadable = regexp.MustCompile(`^(?:0x[0-9a-f]+ )?<(optimized out|unavailable|not saved|synthetic pointer|error.*)>$`)
)

// PlainValue turns a value as gdb prints it into text: a C string, such as 0x4006f4 "GET /\n",
// loses its address, quotes and escapes.
func PlainValue(printed string) (string, error) {
	if match := unreadable.FindStringSubmatch(printed); match != nil {
		return "", errors.New(strings.TrimPrefix(match[1], "error: "))
	}
	if match := cString.FindStringSubmatch(printed); match != nil {
		if strings.HasPrefix(match[2], "<") {
			return "", errors.New(strings.TrimSuffix(strings.TrimPrefix(match[2], "<error: "), ">"))
		}
		record, err := mi.Parse("~" + match[1])
		if err != nil {
			return "", err
		}
		printed = record.Text
	}
	return printed[:min(len(printed), MaxText)], nil
}
