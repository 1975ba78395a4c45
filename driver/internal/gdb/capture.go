package gdb

import (
	"errors"
	"slices"
	"strings"
	"time"

	"pmprof/driver/mi"
	"pmprof/stacks"
)

const (
	// CapturePatience is how long a thread is held for gdb to evaluate its captures.
	CapturePatience = 100 * time.Millisecond
	// Late is the reason for a value that gdb did not give in that time.
	Late = "gdb took too long"
)

// Matches says whether a frame's name, with or without parameters, is a capture's function.
func Matches(capture stacks.Capture, name string) bool {
	rest, ok := strings.CutPrefix(name, capture.Function)
	return ok && (rest == "" || rest[0] == '(')
}

// Captured is the outcome of the captures whose functions are on one stack.
type Captured struct {
	Values map[string]string
	// Reasons says why each of the others has no value.
	Reasons map[string]string
}

// Capture evaluates each capture in the innermost frame of its function, if the stopped thread's
// frames have one. If it returns late values, gdb is still busy with them.
func (s *Session) Capture(deadline time.Time, thread string, frames []Frame, captures []stacks.Capture) (Captured, error) {
	c := Captured{map[string]string{}, map[string]string{}}
	for _, capture := range captures {
		level := slices.IndexFunc(frames, func(f Frame) bool { return Matches(capture, f.Name) })
		if _, have := c.Values[capture.Name]; have || level < 0 {
			continue
		}
		value, err := "", mi.ErrTimeout
		if left := time.Until(deadline); left > 0 {
			value, err = s.Evaluate(left, thread, level, capture.Expression)
		}
		refusal, refused := errors.AsType[*mi.Error](err)
		switch {
		case err == nil:
			c.Values[capture.Name] = value
			delete(c.Reasons, capture.Name)
		case refused:
			c.Reasons[capture.Name] = refusal.Message
		case errors.Is(err, mi.ErrTimeout):
			c.Reasons[capture.Name] = Late
		default:
			return c, err
		}
	}
	return c, nil
}
