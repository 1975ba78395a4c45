package main

import (
	"github.com/spf13/cobra"

	"pmprof/internal/message"
	"pmprof/internal/pipeline"
)

func newRecord() *cobra.Command {
	var sampling samplingFlags
	var options pipeline.Options
	cmd := &cobra.Command{
		Use:   "record {-p PID | --name NAME | --unit NAME | --cgroup PATH | --all | -- COMMAND...}",
		Short: "Sample a process's stacks, and write a profile",
		Long: "record samples every thread of a process by the wall clock, running or waiting, until the time is up,\n" +
			"the process exits or you press Ctrl-C. It writes folded stacks, unless -o or -f picks another format.",
		Example: `  pmprof record -p 4121 -d 10s -o app.html             # a flame graph page
  pmprof record -p 4121 -d 10s | flamegraph.pl > app.svg
  pmprof record --name nginx --children --on-cpu -d 30 -f flat
  pmprof record --all -d 10s -f activity                # who is active on this host?
  pmprof record --name mysqld -d 1m -s locks --save incident.pmprof
  pmprof record -o build.html --children -- make -j8`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 0:
				return sampleInto(&sampling, &options)
			case cmd.ArgsLenAtDash() != 0:
				return message.Misuse("%q is neither a flag nor after --; name a process with -p PID, or a command with -- COMMAND", args[0])
			}
			return recordCommand(args, &sampling, &options)
		},
	}
	sampling.register(cmd)
	cmd.Flags().BoolVar(&sampling.follow, "follow", false, "with --name, --unit or --cgroup, wait for the target, and carry on after its restarts")
	registerPipeline(cmd, &options, "folded", true)
	registerPush(cmd, &options)
	cmd.Flag("every").Usage += "; also the period of --push (default 10s)"
	return cmd
}

// recordCommand profiles a command, and waits for it however the profile went.
func recordCommand(args []string, sampling *samplingFlags, options *pipeline.Options) error {
	command := newLaunch(args, options.ToStdout())
	sampling.options.Command = command
	err := sampleInto(sampling, options)
	return launchResult(waitForStatus(command), err)
}
