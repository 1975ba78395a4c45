package pipeline

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"

	"pmprof/internal/formats"
	"pmprof/internal/message"
	"pmprof/internal/output"
	"pmprof/stacks"
)

// openResult returns the sink that writes the chosen format to a file.
func (p *Pipeline) openResult(file *output.File, info func() stacks.Info) (Sink, error) {
	if p.format.Binary && file.IsTerminal() {
		return nil, message.Misuse("the %s format is binary, and would garble the terminal; use -o FILE", p.format.Name)
	}
	file.Private = p.format.Private
	if p.format.Stream != nil {
		return &streamed{format: p.format, file: file, info: info, buffer: bufio.NewWriter(file), live: !p.options.fromFiles}, nil
	}
	options := formats.Options{
		Color: file.WantsColor(), Sort: p.options.Sort, Focus: p.filter.Focus, Reverse: p.options.Reverse, MinTime: p.options.MinTime,
	}
	if p.options.fromFiles {
		options.Files = p.options.Inputs
	}
	writer, err := p.format.Open(options)
	if err != nil {
		return nil, err
	}
	result := &gathered{file: file, writer: writer, info: info, holdsRawValues: p.holdsRawValues}
	if p.ruleReports {
		result.reporter = p.reporter()
	}
	return result, nil
}

// gathered is the sink of a format that is written at the end.
type gathered struct {
	file           *output.File
	writer         stacks.Writer
	holdsRawValues func(stacks.Round) bool
	// info is nil once the writer has begun.
	info func() stacks.Info
	// reporter, if not nil, runs a rule's report, which takes the writer's place.
	reporter stacks.Writer
}

func (g *gathered) Add(round stacks.Round) error {
	if g.info != nil {
		info := g.info()
		g.info = nil
		begin(g.writer, info)
		// The output of watch --exec may hold statements as the server has them.
		g.file.Private = g.file.Private || slices.ContainsFunc(info.Incidents, func(i stacks.Incident) bool { return i.Exec != nil })
	}
	g.file.Private = g.file.Private || g.holdsRawValues(round)
	g.writer.Add(round)
	if g.reporter != nil {
		g.reporter.Add(round)
	}
	return nil
}

// Finish runs the rule's report. Should that fail, the writer's output is written, so that the
// samples are not lost.
func (g *gathered) Finish(info stacks.Info) func() error {
	produce := func(w io.Writer) error { return g.writer.Write(w, info) }
	var ruleErr error
	if g.reporter != nil {
		var report bytes.Buffer
		if ruleErr = g.reporter.Write(&report, info); ruleErr == nil {
			produce = func(w io.Writer) error {
				_, err := report.WriteTo(w)
				return err
			}
		}
	}
	return func() error { return errors.Join(ruleErr, g.file.Replace(produce)) }
}

func (g *gathered) Abort() { g.file.Abort() }

// streamed is the sink of a format that writes each round as it comes.
type streamed struct {
	format formats.Format
	file   *output.File
	info   func() stacks.Info
	buffer *bufio.Writer
	write  func(stacks.Round) error // nil before the first round
	// live says that the file is to be readable while the run goes on.
	live bool
	// failed says that Add has returned an error, and closed the file.
	failed bool
}

func (s *streamed) Add(round stacks.Round) error {
	if s.write == nil {
		s.write = s.format.Stream(s.buffer, s.info())
	}
	if s.failed {
		return nil
	}
	err := cmp.Or(s.write(round), s.buffer.Flush())
	if err == nil && s.live {
		err = s.file.Publish()
	}
	if err == nil {
		return nil
	}
	s.failed = true
	return cmp.Or(s.file.Close(), s.file.Failure(err))
}

// Finish has nothing left to write. If no round came, it empties the file.
func (s *streamed) Finish(stacks.Info) func() error {
	if s.failed {
		return func() error { return nil }
	}
	return s.file.Close
}

func (s *streamed) Abort() { s.file.Abort() }
