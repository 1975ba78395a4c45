package main

import (
	"pmprof/stacks"
	"pmprof/stacks/page"
	"pmprof/stacks/pprof"
	"pmprof/stacks/speedscope"
	"pmprof/stacks/traceevent"
)

func init() {
	plain := func(newWriter func() stacks.Writer) func(formatOptions) (stacks.Writer, error) {
		return func(formatOptions) (stacks.Writer, error) { return newWriter(), nil }
	}
	formats = append(formats,
		format{name: "html", extensions: []string{".html", ".htm"}, open: plain(page.NewWriter)},
		format{name: "pprof", extensions: []string{".pprof", ".pb.gz", ".pprof.gz"}, binary: true, open: plain(pprof.NewWriter)},
		format{name: "speedscope", extensions: []string{".speedscope.json", ".speedscope", ".json"}, open: plain(speedscope.NewWriter)},
		format{name: "trace-event", extensions: []string{".trace.json", ".trace"}, open: plain(traceevent.NewWriter)},
	)
	inputKinds = append(inputKinds, inputKind{name: "pprof", matches: pprof.Matches, read: pprof.Read})
}
