package main

import (
	"syscall"

	"github.com/spf13/cobra"
)

func init() { commands = append(commands, newRecord) }

func newRecord() *cobra.Command {
	var sampling samplingFlags
	var output pipelineFlags
	cmd := &cobra.Command{
		Use:   "record {-p PID | --name NAME | -- COMMAND...}",
		Short: "Sample a process's stacks, and write a profile",
		Long: "record samples every thread of a process by the wall clock, running or waiting, until the time is up,\n" +
			"the process exits or you press Ctrl-C. It writes folded stacks, unless -o or -f picks another format.",
		Example: `  pmprof record -p 4121 -d 10s -o app.html             # a flame graph page
  pmprof record -p 4121 -d 10s | flamegraph.pl > app.svg
  pmprof record --name nginx --children --on-cpu -d 30 -f flat
  pmprof record --name mysqld -d 1m -s locks --save incident.pmprof
  pmprof record -o build.html --children -- make -j8`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 0:
				return sampleInto(&sampling, &output)
			case cmd.ArgsLenAtDash() != 0:
				return misuse("%q is neither a flag nor after --; name a process with -p PID, or a command with -- COMMAND", args[0])
			}
			return recordCommand(args, &sampling, &output)
		},
	}
	sampling.register(cmd)
	output.register(cmd, "folded", true)
	return cmd
}

// recordCommand profiles a command, and waits for it however the profile went.
func recordCommand(args []string, sampling *samplingFlags, output *pipelineFlags) error {
	command := newLaunch(args, output.toStdout())
	sampling.options.Command = command
	err, status := sampleInto(sampling, output), 0
	if command.Process != nil {
		if _ = command.Wait(); command.ProcessState != nil {
			status = commandStatus(command.ProcessState.Sys().(syscall.WaitStatus))
		}
	}
	return launchResult(status, err)
}
