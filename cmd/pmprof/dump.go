package main

import "github.com/spf13/cobra"

func init() { commands = append(commands, newDump) }

func newDump() *cobra.Command {
	var sampling samplingFlags
	var output pipelineFlags
	cmd := &cobra.Command{
		Use:   "dump {-p PID | --name NAME | --core FILE [EXE]}",
		Short: "Show what every thread is doing right now",
		Long:  "dump takes one sample of every thread, and shows threads with the same stack together.",
		Example: `  pmprof dump -p 4121
  pmprof dump --name postgres --children
  pmprof dump --core core.4121 ./server`,
		RunE: func(_ *cobra.Command, args []string) error {
			o := &sampling.options
			switch {
			case len(args) == 1 && (o.Core != "" || o.Remote != ""):
				o.Executable = args[0]
			case len(args) > 0:
				return misuse("%q is no flag; name a process with -p PID, or a core file with --core FILE [EXE]", args[len(args)-1])
			}
			o.Rounds = 1
			return sampleInto(&sampling, &output)
		},
	}
	sampling.registerTarget(cmd)
	cmd.Flags().StringVar(&sampling.options.Core, "core", "", "read the threads from the core `FILE`")
	output.register(cmd, "text", false)
	return cmd
}
