package main

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"pmprof/stacks"
	"pmprof/stacks/folded"
	"pmprof/stacks/page"
	"pmprof/stacks/pprof"
	"pmprof/stacks/report"
	"pmprof/stacks/speedscope"
	"pmprof/stacks/traceevent"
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
	{name: "html", extensions: []string{".html", ".htm"}, open: withoutOptions(page.NewWriter)},
	{name: "pprof", extensions: []string{".pprof", ".pb.gz", ".pprof.gz"}, binary: true, open: withoutOptions(pprof.NewWriter)},
	{name: "speedscope", extensions: []string{".speedscope.json", ".speedscope", ".json"}, open: withoutOptions(speedscope.NewWriter)},
	{name: "trace-event", extensions: []string{".trace.json", ".trace"}, open: withoutOptions(traceevent.NewWriter)},
}

func withoutOptions(newWriter func() stacks.Writer) func(formatOptions) (stacks.Writer, error) {
	return func(formatOptions) (stacks.Writer, error) { return newWriter(), nil }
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

// askedFormat returns the name that -f gives, or else the one that the extension of -o does, or "".
func askedFormat(name, path string) (string, error) {
	if name != "" {
		return name, nil
	}
	if found, ending := formatOfPath(path); ending != "" {
		return found.name, nil
	}
	switch ending := strings.ToLower(filepath.Ext(path)); ending {
	case ".svg", ".png", ".pdf":
		return "", misuse("pmprof writes no %s files; for a flame graph use -o FILE.html, or pipe the output into flamegraph.pl", ending)
	case ".pmprof":
		return "", misuse("-o writes a profile; a recording is made by 'pmprof record --save %s'", path)
	case ".gz":
		return "", misuse("-o %s would not be compressed; pipe the output into gzip, or use -o FILE.pb.gz for pprof", path)
	}
	return "", nil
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
