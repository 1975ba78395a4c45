package pipeline

import (
	"cmp"
	"errors"

	"pmprof/driver"
	"pmprof/internal/formats"
	"pmprof/internal/message"
	"pmprof/internal/perfscript"
	"pmprof/stacks"
)

// Files says which samples to read from files.
type Files struct {
	Paths        []string
	Selection    stacks.Selection
	Since, Until string
	MaxMemory    MemoryLimit
	// Names says where to find debug files for frames that lack names or lines, if anywhere.
	Names driver.Options
}

// Report takes the samples of files through a pipeline, as if they were one run.
func Report(files Files, options Options) error {
	options.Inputs, options.fromFiles = files.Paths, true
	p, err := options.Open()
	if err != nil {
		return err
	}
	defer p.Abort()
	in, err := p.openInputs(files.Paths)
	if err != nil {
		return err
	}
	p.showKernelOfPerf(in)
	w, err := openWindow(files.Since, files.Until, in.Info().Start)
	if err != nil {
		return err
	}
	known := w.clip(in.Info(), in)
	p.Begin(func() stacks.Info { return known })
	memory := files.MaxMemory.Watch(nil, p.Interrupt)
	defer memory.Stop()
	if len(files.Names.DebugDirs) == 0 && !files.Names.Debuginfod {
		return replay(in, w, files.Selection, nil, p, memory)
	}
	renamer, err := driver.NewRenamer(files.Names)
	if errors.Is(err, driver.ErrOptions) {
		return message.Misuse("%v", err)
	} else if err != nil {
		return err
	}
	defer renamer.Close()
	if err := replay(in, w, files.Selection, renamer, p, memory); err != nil {
		return err
	}
	for _, note := range renamer.Notes() {
		message.Warnf("%s", note)
	}
	return nil
}

// openInputs opens files, which must have the captures that the stages need.
func (s *Stages) openInputs(paths []string) (formats.Inputs, error) {
	in, err := formats.OpenInputs(paths)
	for _, file := range in {
		err = cmp.Or(err, s.checkRecorded(file))
	}
	return in, err
}

// showKernelOfPerf turns the kernel's frames on if every file is perf's, since perf's own tools show
// them. Beside a file that lacks them, they would split the counts of one function.
func (s *Stages) showKernelOfPerf(in formats.Inputs) {
	if in.Info().Engine == perfscript.Engine && !s.labeler.KernelFrames {
		s.labeler.KernelFrames, s.fresh.labeler.KernelFrames = true, true
		s.sawKernel = true // nobody asked for them, so their absence needs no warning
	}
}

// replay passes the files through the pipeline. A file that cannot be read gives no output, but a
// rule that fails gives what had passed it. renamer may be nil.
func replay(in formats.Inputs, w *window, selection stacks.Selection, renamer *driver.Renamer, p *Pipeline, memory *MemoryWatch) error {
	var (
		addErr              error
		anySample           bool
		inWindow, stateless int
	)
	// Holders are resolved first, since a wait inside the window may end after it.
	show := func(round stacks.Round) error {
		anySample = anySample || len(round.Samples) > 0
		if !w.admit(&round) {
			return nil
		}
		inWindow += len(round.Samples)
		// A file gives the state of all its samples or of none.
		if selection.State != stacks.Unknown && len(round.Samples) > 0 && round.Samples[0].State() == stacks.Unknown {
			stateless += len(round.Samples)
		}
		selection.Apply(&round)
		return p.show(round)
	}
	info, err := in.Read(func(round stacks.Round) error {
		if renamer != nil {
			renamer.Apply(&round)
		}
		addErr = cmp.Or(p.resolve(round, show), memory.Err())
		return addErr
	})
	if err != nil && addErr == nil {
		return err
	}
	if !p.showFailed {
		addErr = cmp.Or(addErr, p.flush(show))
	}
	switch {
	case !anySample:
		p.whyNoSamples = "no sample was recorded (" + cmp.Or(info.Ended, "no reason is known") + ")"
	case inWindow == 0:
		p.whyNoSamples = w.whyEmpty()
	case stateless == inWindow:
		p.whyNoSamples = "--on-cpu and --off-cpu need a recording, or perf's samples of CPU time; other files do not say what a thread was doing"
	default:
		p.whyNoSamples = "no thread was selected; check --tid, --thread-name, --on-cpu and --off-cpu"
	}
	if 0 < stateless && stateless < inWindow {
		message.Warnf("--on-cpu and --off-cpu left out the files that do not say what a thread was doing")
	}
	return errors.Join(addErr, p.Close(w.clip(info, in)))
}
