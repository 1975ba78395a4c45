package trace

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"pmprof/driver/internal/module"
	"pmprof/driver/mi"
)

// where is a place to trace.
type where struct {
	text string
	// One of these is set: a location as -break-insert takes it, a probe, or a regex of functions.
	location string
	probe    string
	pattern  *regexp.Regexp
	// entry is set if it means the start of functions.
	entry bool
	// numbers are those of its breakpoints.
	numbers []string
	// viaPLT holds the modules that have it as an ifunc with nameless variants.
	viaPLT map[*module.Module]bool
}

// means says whether a place is the start of a function.
func (w *where) means(s symbol) bool {
	if w.pattern != nil {
		return w.pattern.MatchString(s.shortName())
	}
	return w.entry && slices.Contains([]string{s.linkName, s.name(), s.shortName()}, strings.TrimSpace(w.text))
}

var (
	sourceLine = regexp.MustCompile(`^(.*[^:]):(\d+)$`)
	probeName  = regexp.MustCompile(`^(\w[\w.-]*:)?\w[\w.-]*$`)
)

// parseWhere never lets the text reach gdb as anything but a name.
func parseWhere(text string) (*where, error) {
	w := &where{text: text, viaPLT: map[*module.Module]bool{}}
	text = strings.TrimSpace(text)
	probe, isProbe := strings.CutPrefix(text, "usdt:")
	line := sourceLine.FindStringSubmatch(text)
	var err error
	switch {
	case text == "" || strings.ContainsFunc(text, unicode.IsControl):
		err = errors.New("give a function, FILE:LINE, /REGEX/ or usdt:PROVIDER:NAME")
	case len(text) > 2 && text[0] == '/' && text[len(text)-1] == '/':
		w.entry = true
		w.pattern, err = regexp.Compile(text[1 : len(text)-1])
	case isProbe && !strings.HasPrefix(probe, ":"):
		w.probe = probe
		if !probeName.MatchString(probe) {
			err = errors.New("a probe is usdt:PROVIDER:NAME or usdt:NAME")
		}
	case line != nil && strings.Trim(line[2], "0") == "":
		err = errors.New("lines count from 1")
	case line != nil:
		w.location = "--source " + mi.Quote(line[1]) + " --line " + line[2]
	case strings.ContainsAny(text[:1], "*$-+/^0123456789") || strings.ContainsAny(text, "|?") && !strings.Contains(text, "operator"):
		err = errors.New("that is no function's name; a regex stands between slashes, as in /^parse_/")
	default:
		w.location = atFunction(text)
		w.entry = true
	}
	if err != nil {
		return nil, fmt.Errorf("trace at %q: %w", w.text, err)
	}
	return w, nil
}
