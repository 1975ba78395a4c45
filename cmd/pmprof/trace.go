package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"pmprof/driver/trace"
	"pmprof/internal/message"
	"pmprof/internal/pipeline"
	"pmprof/stacks"
	"pmprof/stacks/calls"
)

type traceFlags struct {
	breakpointFlags
	pipeline pipeline.Options
	options  trace.Options
	maxPause percentFlag
}

func newTraceCommand() *cobra.Command {
	f := traceFlags{maxPause: trace.DefaultMaxPause}
	cmd := &cobra.Command{
		Use:   "trace --at WHERE [flags] {-p PID | -- COMMAND [ARGS...]}",
		Short: "Take a backtrace at every hit of a function, line or probe",
		Long: "trace takes a sample at every hit, in all threads and child processes of a command or a running\n" +
			"process. Counts are exact. A hit costs microseconds with root, and milliseconds without.",
		Example: `  pmprof trace --at fsync -f tree -- ./server               # who calls it, how often?
  pmprof trace --at load --capture path=load:path -- ./app  # with what?
  pmprof trace --at /^db_/ --returns -f calls -- ./app      # in what order, how long, with what result?`,
		RunE: func(_ *cobra.Command, args []string) error { return f.run(args, f.pipeline.ToStdout(), f.record) },
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.options.At, "at", nil, "trace `WHERE`: a function, FILE:LINE, /REGEX/ of functions, or usdt:PROVIDER:NAME; repeatable")
	flags.StringArrayVar(&f.options.Modules, "module", nil, "match a /REGEX/ only in the program or library `NAME`; repeatable")
	flags.StringVar(&f.options.If, "if", "", "count only the hits at which `EXPRESSION` is true")
	flags.IntVar(&f.options.MaxHits, "max-hits", 0, "remove the probes after `N` hits")
	flags.BoolVar(&f.options.Returns, "returns", false, "follow each call to its end, for its duration and value")
	flags.Var(&f.maxPause, "max-pause", "with -p and the kernel engine, end the trace when a thread loses more than this `SHARE` of a second; 100% lifts it")
	registerMinTime(cmd, &f.pipeline)
	f.register(cmd)
	registerPipeline(cmd, &f.pipeline, "folded", true)
	return cmd
}

func (f *traceFlags) check() error {
	if err := f.options.Check(); err != nil {
		return message.Misuse("%w", err)
	}
	if f.pipeline.MinTime > 0 && !f.options.Returns {
		return message.Misuse("--min-time keeps the calls that took long, so it needs --returns")
	}
	return nil
}

func (f *traceFlags) record(ctx context.Context, r *breakpointRun) error {
	f.pipeline.Inputs = commandInputs(r.target.Command)
	p, err := f.pipeline.Open()
	if err != nil {
		return err
	}
	defer p.Abort()
	f.options.Captures = p.Captures()
	if err := f.check(); err != nil {
		return err
	}
	target, done := r.watch(p.Interrupt)
	target.MaxPause = float64(f.maxPause)
	tracer, err := trace.New(target, f.options)
	if err != nil {
		return err
	}
	if f.pipeline.OnlyToStdout() {
		go watchStdout(r.cancel)
	}
	p.Begin(tracer.Info)
	times := calls.Times{Slow: f.pipeline.MinTime}
	err = tracer.Run(ctx, func(round stacks.Round) error {
		times.Add(round)
		return p.Add(round)
	})
	done()
	info := tracer.Info()
	if err != nil && info.Samples == 0 {
		return err
	}
	err = errors.Join(err, p.Close(info))
	outcome := stacks.CountOf(info.Samples, "hit")
	if info.Truncated > 0 {
		outcome += fmt.Sprintf(" (%d with an incomplete stack)", info.Truncated)
	}
	message.SummarizeHits(info, outcome, string(tracer.Engine()))
	for _, line := range times.Lines() {
		message.Warnf("%s", line)
	}
	return err
}
