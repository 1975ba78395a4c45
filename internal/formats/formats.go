// Package formats has the table of the formats that pmprof writes, and opens the files that it
// reads by their content. A new format is a row in one of the two tables.
package formats

import (
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"pmprof/internal/message"
	"pmprof/stacks"
	"pmprof/stacks/calls"
	"pmprof/stacks/folded"
	"pmprof/stacks/page"
	"pmprof/stacks/pprof"
	"pmprof/stacks/report"
	"pmprof/stacks/speedscope"
	"pmprof/stacks/traceevent"
)

// Format is a way to write a result. It has either Open or Stream.
type Format struct {
	Name string
	// Extensions are the endings of -o, with their dot, that choose the format. The longest wins.
	Extensions []string
	// Binary output is never written to a terminal.
	Binary bool
	// Private output always holds command lines or values as they were captured, so its file gets mode 0600.
	// ShowsValues output holds the values that its samples have, and is private if there are any.
	Private, ShowsValues bool
	// ShowsHolders output depends on who holds up whom, so rounds are held back until their wakers are known.
	ShowsHolders bool
	// OnlySums output depends on nothing but the total count of each stack.
	OnlySums bool
	// Open is for a format that gathers rounds and is written at the end. It is called before
	// sampling starts, and again for each period of --every.
	Open func(Options) (stacks.Writer, error)
	// Stream is for a format that writes each labelled round as it comes. It is called at the first
	// round of each period, with an info that has its Start. The caller flushes w after each round.
	Stream func(w io.Writer, info stacks.Info) (write func(stacks.Round) error)
}

// Options is what the command line says about the look of the output.
type Options struct {
	// Color is set when the output is a terminal that wants it.
	Color bool
	// Sort is "self" or "total".
	Sort string
	// Focus is --focus, or nil.
	Focus *regexp.Regexp
	// Reverse says that stacks arrive leaf first.
	Reverse bool
	// MinTime hides the shorter calls in the calls format.
	MinTime time.Duration
	// Files are the paths that the samples are read from, if any.
	Files []string
}

var formats = []Format{
	{Name: "folded", Extensions: []string{".folded", ".collapsed"}, OnlySums: true,
		Open: func(Options) (stacks.Writer, error) { return new(folded.Writer), nil }},
	{Name: "text", ShowsValues: true, ShowsHolders: true,
		Open: func(o Options) (stacks.Writer, error) { return &report.Text{Color: o.Color}, nil }},
	{Name: "blockers", ShowsValues: true, ShowsHolders: true,
		Open: func(o Options) (stacks.Writer, error) { return &report.Blockers{Color: o.Color}, nil }},
	{Name: "activity", ShowsHolders: true, Open: func(o Options) (stacks.Writer, error) { return &report.Activity{Color: o.Color}, nil }},
	{Name: "flat", OnlySums: true, Open: openFlat},
	{Name: "tree", OnlySums: true, Open: func(o Options) (stacks.Writer, error) { return &report.Tree{Color: o.Color}, nil }},
	{Name: "callers", OnlySums: true, Open: openCallers},
	{Name: "info", Private: true, Open: func(Options) (stacks.Writer, error) { return new(report.Info), nil }},
	{Name: "pt-pmp", Open: func(Options) (stacks.Writer, error) { return new(report.PtPmp), nil }},
	{Name: "html", Extensions: []string{".html", ".htm"}, ShowsHolders: true, Open: openPage},
	{Name: "pprof", Extensions: []string{".pprof", ".pb.gz", ".pprof.gz"}, Binary: true, ShowsValues: true, Open: withoutOptions(pprof.NewWriter)},
	{Name: "speedscope", Extensions: []string{".speedscope.json", ".speedscope", ".json"}, Open: withoutOptions(speedscope.NewWriter)},
	{Name: "trace-event", Extensions: []string{".trace.json", ".trace"}, ShowsValues: true, Open: withoutOptions(traceevent.NewWriter)},
	{Name: "jsonl", Extensions: []string{".jsonl", ".ndjson"}, Private: true, Stream: streamJSONL},
	{Name: "calls", Extensions: []string{".calls"}, ShowsValues: true, Open: openCalls},
}

func withoutOptions(newWriter func() stacks.Writer) func(Options) (stacks.Writer, error) {
	return func(Options) (stacks.Writer, error) { return newWriter(), nil }
}

func openFlat(o Options) (stacks.Writer, error) {
	if o.Reverse {
		return nil, message.Misuse("--reverse would make -f flat count roots as self; for the callers of each leaf use -f tree --reverse")
	}
	return &report.Flat{ByTotal: o.Sort == "total", Color: o.Color}, nil
}

func openPage(o Options) (stacks.Writer, error) {
	if o.Reverse {
		return nil, message.Misuse("--reverse would make the page count roots as self; leave it out, and choose Inverted on the page")
	}
	return page.NewWriter(o.Files...), nil
}

func openCallers(o Options) (stacks.Writer, error) {
	switch {
	case o.Focus == nil:
		return nil, message.Misuse("-f callers needs a function; name it with --focus REGEX")
	case o.Reverse:
		return nil, message.Misuse("-f callers shows both directions already; leave out --reverse")
	}
	return &report.Callers{Focus: o.Focus, Color: o.Color}, nil
}

func openCalls(o Options) (stacks.Writer, error) {
	return &calls.Writer{MinTime: o.MinTime, Reverse: o.Reverse}, nil
}

// Names returns the names that -f takes.
func Names() []string {
	names := make([]string, len(formats))
	for i, f := range formats {
		names[i] = f.Name
	}
	return names
}

// Named returns the format with a name.
func Named(name string) (Format, error) {
	i := slices.Index(Names(), name)
	if i < 0 {
		return Format{}, message.Misuse("no format is called %q; choose from %s", name, strings.Join(Names(), ", "))
	}
	return formats[i], nil
}

// Asked returns the name that -f gives, or else the one that the extension of -o does, or "".
func Asked(name, path string) (string, error) {
	if name != "" {
		return name, nil
	}
	if found, ending := OfPath(path); ending != "" {
		return found.Name, nil
	}
	switch ending := strings.ToLower(filepath.Ext(path)); ending {
	case ".svg", ".png", ".pdf":
		return "", message.Misuse("pmprof writes no %s files; for a flame graph use -o FILE.html, or pipe the output into flamegraph.pl", ending)
	case ".pmprof":
		return "", message.Misuse("-o writes a profile; a recording is made by 'pmprof record --save %s'", path)
	case ".gz":
		return "", message.Misuse("-o %s would not be compressed; pipe the output into gzip, or use -o FILE.pb.gz for pprof", path)
	}
	return "", nil
}

// OfPath returns the format that a file's name asks for and the ending that says so, which
// is "" if there is none.
func OfPath(path string) (found Format, ending string) {
	for _, f := range formats {
		for _, extension := range f.Extensions {
			if len(extension) > len(ending) && strings.HasSuffix(strings.ToLower(path), extension) {
				found, ending = f, extension
			}
		}
	}
	return found, ending
}
