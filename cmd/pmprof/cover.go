package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"pmprof/driver/trace"
	"pmprof/internal/coverage"
	"pmprof/internal/message"
	"pmprof/internal/output"
	"pmprof/internal/pipeline"
	"pmprof/stacks"
)

type coverFlags struct {
	breakpointFlags
	modules               []string
	match, output, format string
	missed                bool
}

func newCoverCommand() *cobra.Command {
	var f coverFlags
	cmd := &cobra.Command{
		Use:   "cover [flags] {-p PID | -- COMMAND [ARGS...]}",
		Short: "List every function that ran, in each process",
		Long: "cover runs a command with a probe in each function, and lists those that ran, in each of\n" +
			"its processes and overall. A probe goes once it has fired, so hot code runs at full speed.",
		Example: `  pmprof cover -- ./convert photo.png                 # what does this input run?
  pmprof cover --missed --module libcodec -- ./tests  # what do the tests never reach?
  pmprof cover -o tests.info -- ./tests               # for genhtml`,
		RunE: func(_ *cobra.Command, args []string) error {
			return f.run(args, output.NamesStdout(f.output), f.record)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.modules, "module", nil, "also watch the library `NAME`, such as libz; repeatable")
	flags.StringVar(&f.match, "match", "", "watch only the functions that match `REGEX`")
	flags.BoolVar(&f.missed, "missed", false, "list the functions that did not run")
	flags.StringVarP(&f.output, "output", "o", "", "write to `FILE` in place of stdout; .info and .lcov pick lcov")
	flags.StringVarP(&f.format, "format", "f", "", "`FORMAT` of the output: text or lcov (default text)")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions([]string{"text", "lcov"}, cobra.ShellCompDirectiveNoFileComp))
	f.register(cmd)
	return cmd
}

func (f *coverFlags) check() error {
	if f.format == "" && slices.Contains([]string{".info", ".lcov"}, filepath.Ext(f.output)) {
		f.format = "lcov"
	}
	switch {
	case !slices.Contains([]string{"", "text", "lcov"}, f.format):
		return message.Misuse("cover has no format called %q; choose text or lcov", f.format)
	case f.format == "lcov" && f.missed:
		return message.Misuse("an lcov file has the missed functions anyway; leave out --missed")
	}
	return nil
}

func (f *coverFlags) record(ctx context.Context, r *breakpointRun) error {
	match, err := pipeline.Pattern("--match", f.match)
	if err = cmp.Or(err, f.check()); err != nil {
		return err
	}
	out, err := output.Open(f.output, commandInputs(r.target.Command)...)
	if err != nil {
		return err
	}
	if output.NamesStdout(f.output) {
		go watchStdout(r.cancel)
	}
	target, done := r.watch(nil)
	result, err := trace.Cover(ctx, target, trace.CoverOptions{Modules: f.modules, Match: match})
	done()
	if result == nil {
		out.Abort()
		return err
	}
	totals := coverage.Count(result)
	if len(result.Functions) == 0 {
		out.Abort()
	} else {
		err = errors.Join(err, out.Replace(func(w io.Writer) error {
			if f.format == "lcov" {
				coverage.WriteLcov(w, result.Functions, totals)
			} else {
				coverage.WriteText(w, result, totals, f.missed)
			}
			return nil // Replace returns any error of writing to w.
		}))
	}
	message.SummarizeHits(result.Info, fmt.Sprintf("%d of %s ran", len(totals), stacks.CountOf(len(result.Functions), "function")), string(result.Engine))
	return err
}
