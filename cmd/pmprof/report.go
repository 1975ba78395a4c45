package main

import (
	"os"

	"pmprof/internal/message"
	"pmprof/internal/pipeline"

	"github.com/spf13/cobra"
)

type reportFlags struct {
	pipeline  pipeline.Options
	selection selectionFlags
	files     pipeline.Files
}

func newReportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report FILE...",
		Short: "Sum recordings, folded stacks, backtraces, or the output of perf script",
		Long: "Sum the stacks in files, through the same filters, rules and formats as a live run.\n\n" +
			"A file is a recording, folded stacks, a pprof profile, the output of perf script, or the\n" +
			"backtraces of gdb, pstack, quickstack, eu-stack, coredumpctl or pt-pmp, gzipped or not.\n" +
			"Several files are merged, and - is stdin.",
		Example: `  pmprof report app.pmprof -f flat --on-cpu
  pmprof report app.pmprof -f callers --focus '^malloc$'
  pmprof report app-*.pmprof --since 14:05 --until 14:07 -o incident.html
  gdb -batch -p 4121 -ex 'thread apply all bt' | pmprof report -f text -`,
		RunE: func(_ *cobra.Command, paths []string) error { return f.run(paths) },
	}
	registerPipeline(cmd, &f.pipeline, "folded", false)
	f.selection.register(cmd)
	cmd.Flags().StringVar(&f.files.Since, "since", "", "only the samples from `TIME` on: 90s after the start, 14:05, or '2026-01-31 14:05:30'")
	cmd.Flags().StringVar(&f.files.Until, "until", "", "only the samples before `TIME`")
	registerMaxMemory(cmd, &f.files.MaxMemory)
	registerSymbolFlags(cmd, &f.files.Names)
	cmd.Flags().BoolVar(&f.files.Names.Debuginfod, "debuginfod", false, "name a recording's frames from the servers in $DEBUGINFOD_URLS")
	registerMinTime(cmd, &f.pipeline)
	return cmd
}

func (f *reportFlags) run(paths []string) error {
	if len(paths) == 0 {
		if stat, err := os.Stdin.Stat(); err != nil || stat.Mode()&os.ModeCharDevice != 0 {
			return message.Misuse("name a file to report on, or - for stdin")
		}
		paths = []string{"-"}
	}
	selection, err := f.selection.selection()
	if err != nil {
		return err
	}
	f.files.Paths, f.files.Selection = paths, selection
	return pipeline.Report(f.files, f.pipeline)
}
