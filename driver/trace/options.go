package trace

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/gdb"
	"pmprof/stacks"
)

// Options says what to trace.
type Options struct {
	// At holds places: a function, FILE:LINE, /REGEX/ of functions, or usdt:PROVIDER:NAME.
	At []string
	// Modules, if any, are the only programs and libraries in which a regex finds functions.
	Modules []string
	// If is an expression that must hold at a hit for it to count. In it and in Captures, $arg1 to $arg6 are
	// the registers of a function's first arguments.
	If string
	// MaxHits, if positive, ends the run after so many hits and their returns.
	MaxHits int
	// Returns follows each call of a function to its end, and sets Sample.Call.
	Returns  bool
	Captures []stacks.Capture
}

// Check reports a mistake in the options.
func (o Options) Check() error {
	_, err := o.places()
	return err
}

func (o Options) places() ([]*place, error) {
	var places []*place
	for _, text := range o.At {
		p, err := parsePlace(text)
		if err != nil {
			return nil, err
		}
		places = append(places, p)
	}
	switch {
	case len(places) == 0:
		return nil, errors.New("say where to trace, as with --at malloc")
	case o.MaxHits < 0:
		return nil, errors.New("the number of hits cannot be negative")
	case len(o.Modules) > 0 && !slices.ContainsFunc(places, (*place).isPattern):
		return nil, errors.New("modules only narrow a regex; give one, as in --at /^parse_/")
	case o.Returns && !slices.ContainsFunc(places, (*place).isEntry):
		return nil, errors.New("only a function returns, not a line or a probe; name a function")
	}
	o = o.withRegisters()
	for _, capture := range o.Captures {
		if err := gdb.CheckExpression(capture.Expression); err != nil {
			return nil, fmt.Errorf("capture %s: %w", capture.Name, err)
		}
	}
	if o.If == "" {
		return places, nil
	}
	return places, gdb.CheckExpression(o.If)
}

var argument = regexp.MustCompile(`\$arg[1-6]\b`)

// withRegisters returns the options with the registers' own names in place of $arg1 to $arg6.
func (o Options) withRegisters() Options {
	if arch.Calls.Arguments == nil {
		return o
	}
	register := func(name string) string { return "$" + arch.Calls.Arguments[name[len("$arg")]-'1'] }
	o.If = argument.ReplaceAllStringFunc(o.If, register)
	o.Captures = slices.Clone(o.Captures)
	for i := range o.Captures {
		o.Captures[i].Expression = argument.ReplaceAllStringFunc(o.Captures[i].Expression, register)
	}
	return o
}
