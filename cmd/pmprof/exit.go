package main

import (
	"fmt"
	"os"
	"strings"
	"unicode"
)

const (
	statusFailure = 1
	statusMisuse  = 2
	// statusOwnFailure replaces the two above when the exit status is a launched command's.
	statusOwnFailure = 125
)

// exitError ends pmprof with a status other than statusFailure. Its cause, if any, is printed.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.cause) }
func (e exitError) Unwrap() error { return e.cause }

// misuse is the error for a command line that makes no sense.
func misuse(format string, args ...any) error {
	return exitError{statusMisuse, fmt.Errorf(format, args...)}
}

// warnf prints a message on stderr. Names from the target pass through here, so whatever a
// terminal would act on is replaced.
func warnf(format string, args ...any) {
	text := strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && !unicode.IsGraphic(r) {
			return '?'
		}
		return r
	}, fmt.Sprintf(format, args...))
	fmt.Fprintln(os.Stderr, "pmprof: "+text)
}
