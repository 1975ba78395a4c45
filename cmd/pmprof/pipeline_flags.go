package main

import (
	"strings"

	"github.com/spf13/cobra"

	"pmprof/internal/formats"
	"pmprof/internal/pipeline"
)

// registerStages adds the flags that say how stacks are labelled, filtered and passed through rules.
func registerStages(cmd *cobra.Command, o *pipeline.StageOptions) {
	flags := cmd.Flags()
	flags.BoolVar(&o.Threads, "threads", false, "put each thread under a root frame of its own")
	flags.BoolVar(&o.Processes, "processes", false, "put each process under a root frame of its own")
	flags.BoolVar(&o.Lines, "lines", false, "add the file and line to each name")
	flags.BoolVar(&o.FullNames, "full-names", false, "keep parameter lists, symbol versions and clone suffixes")
	flags.BoolVar(&o.Addresses, "addresses", false, "show a function without a name as module+offset")
	flags.BoolVar(&o.KernelFrames, "kernel-frames", false, "end each stack with the kernel's frames, such as vfs_read_[k]")
	flags.BoolVar(&o.InterpreterFrames, "interpreter-frames", false, "keep the interpreter's own frames beside Python's")
	flags.BoolVar(&o.Waits, "waits", false, "end each stack with what the thread waits for, such as [lock ledger_lock]")
	flags.StringVar(&o.Focus, "focus", "", "keep only the samples with a frame that matches `REGEX`")
	flags.StringVar(&o.Ignore, "ignore", "", "drop the samples with a frame that matches `REGEX`")
	flags.StringVar(&o.From, "from", "", "start stacks at the frame that matches `REGEX`, and drop the others")
	flags.StringVar(&o.Upto, "upto", "", "end stacks at the frame that matches `REGEX`")
	flags.StringVar(&o.Hide, "hide", "", "remove the frames that match `REGEX`")
	flags.IntVar(&o.Depth, "depth", 0, "keep `N` frames of each stack, from the root")
	flags.StringArrayVarP(&o.Scripts, "script", "s", nil, "apply a Lua `RULE`: a file, or a built-in one (see 'pmprof rules'); repeatable")
	_ = cmd.RegisterFlagCompletionFunc("script", func(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		return completeRuleNames(prefix), cobra.ShellCompDirectiveDefault
	})
	flags.StringArrayVar(&o.Args, "arg", nil, "give the rules a `KEY=VALUE`; repeatable")
	flags.StringArrayVar(&o.Captures, "capture", nil,
		"add an expression's value in a function as a root frame: `NAME=FUNCTION:EXPRESSION`, or NAME=:EXPRESSION for a global; repeatable")
}

func registerReverse(cmd *cobra.Command, o *pipeline.StageOptions) {
	cmd.Flags().BoolVar(&o.Reverse, "reverse", false, "turn each stack over, leaf first")
}

// registerPipeline adds the flags of the stages and the output. A live command also gets those that make a recording.
func registerPipeline(cmd *cobra.Command, o *pipeline.Options, defaultFormat string, live bool) {
	registerStages(cmd, &o.StageOptions)
	registerReverse(cmd, &o.StageOptions)
	o.DefaultFormat = defaultFormat
	flags := cmd.Flags()
	flags.StringVarP(&o.Output, "output", "o", "", "write to `FILE` in place of stdout; its extension picks the format")
	flags.StringVarP(&o.Format, "format", "f", "", "`FORMAT` of the output: "+strings.Join(formats.Names(), ", ")+" (default "+defaultFormat+")")
	flags.StringVar(&o.Sort, "sort", "self", "`ORDER` of -f flat: self or total")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(formats.Names(), cobra.ShellCompDirectiveNoFileComp))
	if live {
		flags.StringVar(&o.Save, "save", "", "also write a recording to `FILE`, for 'pmprof report'")
		flags.Var((*durationFlag)(&o.Every), "every", "start new -o and --save files after each `PERIOD`, such as 60s")
		flags.IntVar(&o.Keep, "keep", 0, "with --every, keep only the files of the last `N` periods")
	}
}

func registerPush(cmd *cobra.Command, o *pipeline.Options) {
	cmd.Flags().StringVar(&o.Push, "push", "", "send each period to the OpenTelemetry receiver at `URL`, such as http://localhost:4318")
	cmd.Flags().StringArrayVar(&o.Labels, "label", nil, "give the profiles of --push the attribute `KEY=VALUE`; repeatable")
}

func registerMinTime(cmd *cobra.Command, o *pipeline.Options) {
	cmd.Flags().Var((*durationFlag)(&o.MinTime), "min-time", "keep only the traced calls that took at least `TIME`, such as 5ms")
}

func registerMaxMemory(cmd *cobra.Command, limit *pipeline.MemoryLimit) {
	*limit = pipeline.DefaultMemoryLimit
	cmd.Flags().Var(limit, "max-memory", "end with the result so far when pmprof, with its gdb, takes more than this `SIZE`")
}
