// Package message words what pmprof tells its user on stderr: errors, warnings, progress and summaries.
package message

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"
	"unicode"
)

// MisuseError is the error for a command line that makes no sense.
type MisuseError struct{ error }

func (e MisuseError) Unwrap() error { return e.error }

// Misuse formats a MisuseError.
func Misuse(format string, args ...any) error { return MisuseError{fmt.Errorf(format, args...)} }

// Warnf prints a message on stderr. Names from the target pass through here, so whatever a
// terminal would act on is replaced.
func Warnf(format string, args ...any) {
	text := strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && !unicode.IsGraphic(r) {
			return '?'
		}
		return r
	}, fmt.Sprintf(format, args...))
	fmt.Fprintln(os.Stderr, eraseLine()+"pmprof: "+text)
}

// WithoutPath returns the bare cause of a file error, for a message that names the file itself.
func WithoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// Brief rounds a time to three digits or so.
func Brief(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit)
}
