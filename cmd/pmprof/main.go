// Command pmprof tells what every thread of a running native process is doing.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"

	"pmprof/internal/message"

	"github.com/spf13/cobra"
)

// release is the version that --version prints, before the commit if the build knows it.
const release = "0.3.0"

// commit is set by packaging/build. Other builds know their commit only if Go recorded it.
var commit string

// commands holds a constructor for each command.
var commands = []func() *cobra.Command{
	newCoverCommand, newDiff, newDoctor, newDump, newPtPmpCommand, newRecord, newReportCommand, newRulesCommand, newTop, newTraceCommand, newWatch,
}

func main() {
	root := newRoot()
	if filepath.Base(os.Args[0]) == "pt-pmp" {
		root.SetArgs(append([]string{"pt-pmp"}, os.Args[1:]...))
	}
	os.Exit(execute(root))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "pmprof",
		Short: "Tell what every thread of a running native process is doing",
		Long: "pmprof tells what every thread of a running native process is doing,\n" +
			"without rebuilding, restarting or harming it.",
		Example: `  pmprof dump -p 4121                                  # where is it stuck?
  pmprof record -p 4121 -d 10s | flamegraph.pl > app.svg  # where does the time go?
  pmprof record --name mysqld -d 30s -s locks          # who waits for locks?`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	for _, build := range commands {
		root.AddCommand(build())
	}
	return root
}

// execute runs the command line, prints its error once, and returns the exit status. An error that
// comes before a command's RunE is cobra's own, and so a misuse.
func execute(root *cobra.Command) int {
	started := false
	for _, cmd := range root.Commands() {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				started = true
				return run(cmd, args)
			}
		}
	}
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	status := statusFailure
	if exit, ok := errors.AsType[exitError](err); ok {
		status, err = exit.status, exit.cause
	} else if _, misused := errors.AsType[message.MisuseError](err); misused {
		status = statusMisuse
	} else if !started {
		status, err = statusMisuse, fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	}
	if err != nil {
		message.Warnf("%v", err)
	}
	return status
}

func version() string {
	if commit != "" {
		return fmt.Sprintf("%s (%s)", release, commit)
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return fmt.Sprintf("%s (%.12s)", release, setting.Value)
			}
		}
	}
	return release
}
