package main

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"time"

	"pmprof/stacks"
)

// pipeline takes rounds to the output and the recording. One goroutine uses it, but for Interrupt.
type pipeline struct {
	*stages
	flags  *pipelineFlags
	format format
	// formatAsked says that the format goes before a rule's report.
	formatAsked bool
	info        func() stacks.Info

	result  formatted
	saver   *saver   // nil without --save
	periods *periods // nil without --every

	// whyNoSamples is what a command knows of why it may have added no sample.
	whyNoSamples string
	ruleErr      error
	ended        bool
}

// formatted gathers rounds for one output file.
type formatted struct {
	file   *outputFile
	writer stacks.Writer
	// reporter, if not nil, runs a rule's report, which takes the writer's place.
	reporter stacks.Writer
}

func (r formatted) add(round stacks.Round) {
	r.writer.Add(round)
	if r.reporter != nil {
		r.reporter.Add(round)
	}
}

// finish runs the rule's report, and returns the rest of the work, which any goroutine may do.
// Should the rule fail, the writer's output is written, so that the samples are not lost.
func (r formatted) finish(info stacks.Info) (write func() error) {
	produce := func(w io.Writer) error { return r.writer.Write(w, info) }
	var ruleErr error
	if r.reporter != nil {
		var report bytes.Buffer
		if ruleErr = r.reporter.Write(&report, info); ruleErr == nil {
			produce = func(w io.Writer) error { _, err := report.WriteTo(w); return err }
		}
	}
	return func() error { return errors.Join(ruleErr, r.file.write(produce)) }
}

func (p *pipeline) openOutputs() (err error) {
	output, save := p.flags.output, p.flags.save
	if p.flags.every > 0 {
		if p.periods, err = newPeriods(p.flags); err != nil {
			return err
		}
		output, save = p.periods.paths(time.Now())
	}
	if p.result, err = p.openResult(output); err != nil || save == "" {
		return err
	}
	if p.result.file.isFile(save) {
		return misuse("the output and --save are the same file, %s; give each its own", save)
	}
	p.saver, err = openSaver(save)
	return err
}

func (p *pipeline) openResult(path string) (formatted, error) {
	file, err := openOutput(path, 0o666)
	if err != nil {
		return formatted{}, err
	}
	var writer stacks.Writer
	if p.format.binary && file.isTerminal() {
		err = misuse("the %s format is binary, and would garble the terminal; use -o FILE", p.format.name)
	} else {
		writer, err = p.format.open(formatOptions{
			color: file.wantsColor(), sort: cmp.Or(p.flags.sort, "self"), focus: p.filter.Focus, reverse: p.flags.reverse,
		})
	}
	if err != nil {
		file.abort()
		return formatted{}, err
	}
	if p.formatAsked {
		return formatted{file, writer, nil}, nil
	}
	return formatted{file, writer, p.reporter()}, nil
}

// Begin gives a live run's info so far, which any goroutine may ask for. Call it before the first Add.
func (p *pipeline) Begin(info func() stacks.Info) {
	p.info = func() stacks.Info { return p.complete(info()) }
}

func (p *pipeline) complete(info stacks.Info) stacks.Info {
	if len(info.Captures) == 0 {
		info.Captures = p.captures
	}
	return info
}

// Add saves a round and passes it through the stages. An error ends the run; Close still writes
// what was taken. After a rule has failed, rounds are only saved.
func (p *pipeline) Add(round stacks.Round) error {
	var fileErr error
	if p.periods.isOver(round.Time) {
		fileErr = p.nextPeriod(round.Time)
	}
	p.periods.count(round)
	if p.saver != nil {
		fileErr = cmp.Or(fileErr, p.saver.add(p.periods.rebase(round), p.periods.view(p.info)))
	}
	if p.ruleErr == nil {
		p.ruleErr = p.Apply(&round)
		p.result.add(p.outputPeriods().rebase(round))
	}
	return cmp.Or(p.ruleErr, fileErr)
}

// outputPeriods is nil when the output covers the whole run, as stdout always does.
func (p *pipeline) outputPeriods() *periods {
	if p.flags.toStdout() {
		return nil
	}
	return p.periods
}

// Close writes the result, and says why if it is empty. It does not repeat an error of Add.
func (p *pipeline) Close(info stacks.Info) error {
	if p.ended {
		return nil
	}
	p.ended = true
	info = p.complete(info)
	var saveErr error
	if p.saver != nil {
		saveErr = p.saver.close(p.periods.clip(info))
	}
	empty := p.kept == 0 && (p.result.reporter == nil || p.filtered == 0) // a report may keep its own counts
	var writeErr error
	if empty && p.ruleErr != nil { // that is no result to replace a file with
		p.result.file.abort()
	} else {
		writeErr = p.result.finish(p.outputPeriods().clip(info))()
	}
	err := errors.Join(saveErr, writeErr, p.periods.wait())
	p.stages.Close()
	if empty && p.ruleErr == nil {
		warnf("the profile is empty: %s", p.whyEmpty(info))
	}
	return err
}

func (p *pipeline) whyEmpty(info stacks.Info) string {
	switch {
	case p.filtered > 0:
		return "the rules dropped " + allSamples(p.filtered)
	case p.taken > 0:
		return "the filters dropped " + allSamples(p.taken)
	case p.whyNoSamples != "":
		return p.whyNoSamples
	case info.Engine == "trace":
		return "no breakpoint was hit"
	case info.Rounds > 0:
		return "no thread was selected in any round; check --tid, --thread-name, --on-cpu and --off-cpu"
	}
	return "the run ended before its first round (" + cmp.Or(info.Ended, "no reason is known") + ")"
}

func allSamples(n int) string {
	if n == 1 {
		return "the only sample"
	}
	return "all " + stacks.FormatCount(float64(n)) + " samples"
}

// Abort ends a run that never began, and leaves existing files as they were. After Close it does nothing.
func (p *pipeline) Abort() {
	if p.ended {
		return
	}
	p.ended = true
	if p.result.file != nil {
		p.result.file.abort()
	}
	if p.saver != nil {
		p.saver.abort()
	}
	p.patterns = nil // a run that failed says nothing of its filters
	p.stages.Close()
}
