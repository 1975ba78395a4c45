package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"pmprof/stacks"
)

func init() { commands = append(commands, newReportCommand) }

type reportFlags struct {
	pipeline  pipelineFlags
	selection selectionFlags
	window    windowFlags
	maxMemory sizeFlag
}

func newReportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report FILE...",
		Short: "Sum recordings, folded stacks, or the backtraces of gdb and eu-stack",
		Long: "Sum the stacks in files, through the same filters, rules and formats as a live run.\n\n" +
			"A file is a recording, folded stacks, a pprof profile, or the backtraces of gdb, pstack,\n" +
			"eu-stack or pt-pmp, gzipped or not. Several files are merged, and - is stdin.",
		Example: `  pmprof report app.pmprof -f flat --on-cpu
  pmprof report app.pmprof -f callers --focus '^malloc$'
  pmprof report app-*.pmprof --since 14:05 --until 14:07 -o incident.html
  gdb -batch -p 4121 -ex 'thread apply all bt' | pmprof report -f text -`,
		RunE: func(_ *cobra.Command, paths []string) error { return f.run(paths) },
	}
	f.pipeline.register(cmd, "folded", false)
	f.selection.register(cmd)
	f.window.register(cmd)
	f.maxMemory.register(cmd)
	registerMinTime(cmd)
	return cmd
}

func (f *reportFlags) run(paths []string) error {
	if len(paths) == 0 {
		if stat, err := os.Stdin.Stat(); err != nil || stat.Mode()&os.ModeCharDevice != 0 {
			return misuse("name a file to report on, or - for stdin")
		}
		paths = []string{"-"}
	}
	selection, err := f.selection.selection()
	if err != nil {
		return err
	}
	p, err := f.pipeline.open()
	if err != nil {
		return err
	}
	defer p.Abort()
	for _, path := range paths {
		if p.result.file.isFile(path) && !p.result.file.created {
			return misuse("%s is both an input and the output; give the output another name", path)
		}
	}
	in, err := openInputs(paths)
	if err != nil {
		return err
	}
	for _, file := range in {
		if err := p.checkRecorded(file.info); err != nil {
			return fmt.Errorf("%s: %w", file.name(), err)
		}
	}
	w, err := f.window.open(in.info().Start)
	if err != nil {
		return err
	}
	memory := f.maxMemory.watch(func() []int { return nil }, p.Interrupt)
	defer memory.stop()
	return replay(in, w, selection, p, memory)
}

// replay passes the files through the pipeline. A file that cannot be read gives no output, but a
// rule that fails gives what had passed it.
func replay(in inputs, w *window, selection stacks.Selection, p *pipeline, memory *memoryWatch) error {
	var (
		addErr              error
		anySample           bool
		inWindow, stateless int
	)
	info, err := in.read(func(round stacks.Round) error {
		anySample = anySample || len(round.Samples) > 0
		if !w.admit(&round) {
			return nil
		}
		inWindow += len(round.Samples)
		// A file gives the state of all its samples or of none.
		if selection.State != stacks.Unknown && len(round.Samples) > 0 && round.Samples[0].State == stacks.Unknown {
			stateless += len(round.Samples)
		}
		_ = selection.Apply(&round)
		addErr = cmp.Or(p.Add(round), memory.err())
		return addErr
	})
	if err != nil && addErr == nil {
		return err
	}
	switch {
	case !anySample:
		p.whyNoSamples = "no sample was recorded (" + cmp.Or(info.Ended, "no reason is known") + ")"
	case inWindow == 0:
		p.whyNoSamples = w.whyEmpty()
	case stateless == inWindow:
		p.whyNoSamples = "--on-cpu and --off-cpu need a recording; other files do not say what a thread was doing"
	default:
		p.whyNoSamples = "no thread was selected; check --tid, --thread-name, --on-cpu and --off-cpu"
	}
	if 0 < stateless && stateless < inWindow {
		warnf("--on-cpu and --off-cpu left out the files that do not say what a thread was doing")
	}
	return errors.Join(addErr, p.Close(w.clip(info, in)))
}
