package main

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"pmprof/stacks"
)

// pipelineFlags say what becomes of rounds: the stages, the output, and a recording.
type pipelineFlags struct {
	stageFlags
	output, format, sort string
	defaultFormat        string
	// ownFormat, if set, is the one format of a command that has no -f.
	ownFormat *format

	save  string
	every durationFlag
	keep  int
}

// register adds the flags. A live command also gets those that make a recording.
func (f *pipelineFlags) register(cmd *cobra.Command, defaultFormat string, live bool) {
	f.stageFlags.register(cmd)
	f.defaultFormat = defaultFormat
	flags := cmd.Flags()
	flags.StringVarP(&f.output, "output", "o", "", "write to `FILE` in place of stdout; its extension picks the format")
	flags.StringVarP(&f.format, "format", "f", "", "`FORMAT` of the output: "+strings.Join(formatNames(), ", ")+" (default "+defaultFormat+")")
	flags.StringVar(&f.sort, "sort", "self", "`ORDER` of -f flat: self or total")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(formatNames(), cobra.ShellCompDirectiveNoFileComp))
	if live {
		flags.StringVar(&f.save, "save", "", "also write a recording to `FILE`, for 'pmprof report'")
		flags.Var(&f.every, "every", "start new -o and --save files after each `PERIOD`, such as 60s")
		flags.IntVar(&f.keep, "keep", 0, "with --every, keep only the files of the last `N` periods")
	}
}

func (f *pipelineFlags) toStdout() bool { return namesStdout(f.output) }

func (f *pipelineFlags) check() error {
	switch {
	case !slices.Contains([]string{"", "self", "total"}, f.sort):
		return misuse("--sort %s: choose self or total", f.sort)
	case f.save != "" && namesStdout(f.save):
		return misuse("--save needs a file of its own; stdout is for the output")
	case f.every > 0 && time.Duration(f.every) < time.Second: // files are named by the second
		return misuse("--every %v: give a period of a second or more, such as 60s or 1h", &f.every)
	case f.every > 0 && f.toStdout() && f.save == "":
		return misuse("--every starts new files, so it needs -o or --save")
	case f.keep < 0:
		return misuse("--keep %d: give a number of periods", f.keep)
	case f.keep > 0 && f.every == 0:
		return misuse("--keep counts the periods of --every; give that too")
	}
	return nil
}

// chooseFormat returns the format, and whether -f or the extension of -o asked for it.
func (f *pipelineFlags) chooseFormat() (chosen format, asked bool, err error) {
	if f.ownFormat != nil {
		return *f.ownFormat, true, nil
	}
	name, err := askedFormat(f.format, f.output)
	if err == nil {
		chosen, err = formatNamed(cmp.Or(name, f.defaultFormat, "folded"))
	}
	return chosen, name != "", err
}

// open checks the flags, loads the rules and opens the outputs, leaving what they hold as it is.
// The caller must end the pipeline with Close or Abort.
func (f *pipelineFlags) open() (*pipeline, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	chosen, asked, err := f.chooseFormat()
	if err != nil {
		return nil, err
	}
	s, err := f.stageFlags.open()
	if err != nil {
		return nil, err
	}
	p := &pipeline{stages: s, flags: f, format: chosen, formatAsked: asked, info: func() stacks.Info { return stacks.Info{} }}
	if err := p.openOutputs(); err != nil {
		p.Abort()
		return nil, err
	}
	return p, nil
}
