package main

import (
	"github.com/spf13/cobra"

	"pmprof/internal/message"
	"pmprof/internal/pipeline"
)

func newDump() *cobra.Command {
	var sampling samplingFlags
	var options pipeline.Options
	cmd := &cobra.Command{
		Use:   "dump {-p PID | --name NAME | --unit NAME | --cgroup PATH | --all | --core FILE [EXE]}",
		Short: "Show what every thread is doing right now",
		Long:  "dump takes one sample of every thread, and shows threads with the same stack together.\nOf a Go program, it shows the parked goroutines too.",
		Example: `  pmprof dump -p 4121
  pmprof dump --name postgres --children
  pmprof dump --core core.4121 ./server`,
		RunE: func(_ *cobra.Command, args []string) error {
			o := &sampling.options
			switch {
			case len(args) == 1 && (o.Core != "" || o.Remote != ""):
				o.Executable = args[0]
			case len(args) > 0:
				return message.Misuse("%q is no flag; name a process with -p PID, or a core file with --core FILE [EXE]", args[len(args)-1])
			}
			o.Rounds = 1
			o.Goroutines = true
			return sampleInto(&sampling, &options)
		},
	}
	sampling.registerTarget(cmd)
	cmd.Flags().StringVar(&sampling.options.Core, "core", "", "read the threads from the core `FILE`")
	registerPipeline(cmd, &options, "text", false)
	return cmd
}
