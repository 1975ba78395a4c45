package main

import (
	"regexp"
	"slices"
	"strings"

	"pmprof/stacks"
	"pmprof/stacks/folded"
	"pmprof/stacks/report"
)

// format is a way to write a result.
type format struct {
	name string
	// extensions are the endings of -o, with their dot, that choose the format. The longest wins.
	extensions []string
	// binary output is never written to a terminal.
	binary bool
	// open is called before sampling starts, and again for each period of --every.
	open func(formatOptions) (stacks.Writer, error)
}

// formatOptions is what the command line says about the look of the output.
type formatOptions struct {
	// color is set when the output is a terminal that wants it.
	color bool
	// sort is "self" or "total".
	sort string
	// focus is --focus, or nil.
	focus *regexp.Regexp
	// reverse says that stacks arrive leaf first.
	reverse bool
}

// formats holds every format; other files add theirs from init.
var formats = []format{
	{name: "folded", extensions: []string{".folded", ".collapsed"},
		open: func(formatOptions) (stacks.Writer, error) { return new(folded.Writer), nil }},
	{name: "text", open: func(o formatOptions) (stacks.Writer, error) { return &report.Text{Color: o.color}, nil }},
	{name: "flat", open: openFlat},
	{name: "tree", open: func(o formatOptions) (stacks.Writer, error) { return &report.Tree{Color: o.color}, nil }},
	{name: "callers", open: openCallers},
	{name: "info", open: func(formatOptions) (stacks.Writer, error) { return new(report.Info), nil }},
	{name: "pt-pmp", open: func(formatOptions) (stacks.Writer, error) { return new(report.PtPmp), nil }},
}

func openFlat(o formatOptions) (stacks.Writer, error) {
	if o.reverse {
		return nil, misuse("--reverse would make -f flat count roots as self; for the callers of each leaf use -f tree --reverse")
	}
	return &report.Flat{ByTotal: o.sort == "total", Color: o.color}, nil
}

func openCallers(o formatOptions) (stacks.Writer, error) {
	switch {
	case o.focus == nil:
		return nil, misuse("-f callers needs a function; name it with --focus REGEX")
	case o.reverse:
		return nil, misuse("-f callers shows both directions already; leave out --reverse")
	}
	return &report.Callers{Focus: o.focus, Color: o.color}, nil
}

func formatNames() []string {
	names := make([]string, len(formats))
	for i, f := range formats {
		names[i] = f.name
	}
	return names
}

func formatNamed(name string) (format, error) {
	i := slices.Index(formatNames(), name)
	if i < 0 {
		return format{}, misuse("no format is called %q; choose from %s", name, strings.Join(formatNames(), ", "))
	}
	return formats[i], nil
}

// formatOfPath returns the format that a file's name asks for and the ending that says so, which
// is "" if there is none.
func formatOfPath(path string) (found format, ending string) {
	for _, f := range formats {
		for _, extension := range f.extensions {
			if len(extension) > len(ending) && strings.HasSuffix(strings.ToLower(path), extension) {
				found, ending = f, extension
			}
		}
	}
	return found, ending
}
