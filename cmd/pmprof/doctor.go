package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/fatih/color"
	"github.com/spf13/cobra"

	"pmprof/driver"
	"pmprof/stacks"
)

func newDoctor() *cobra.Command {
	var o driver.Options
	var name string
	cmd := &cobra.Command{
		Use:   "doctor [-p PID]",
		Short: "Check that this machine and a process can be profiled well",
		Long: "doctor checks gdb, permissions and limits, and for a process its tracer and each module's symbols and CFI.\n" +
			"It stops nothing, tells the fix for each finding, and exits with 1 if one of them prevents profiling.",
		Example: "  pmprof doctor\n  sudo pmprof doctor --name mysqld",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if name != "" {
				pid, err := driver.FindProcess(name, true)
				if err != nil {
					return err
				}
				o.PIDs = append(o.PIDs, pid)
			}
			return printFindings(driver.Diagnose(o))
		},
	}
	flags := cmd.Flags()
	flags.IntSliceVarP(&o.PIDs, "pid", "p", nil, "also check the processes with these `PIDS`")
	flags.StringVar(&name, "name", "", "also check the one process with this `NAME`")
	registerSymbolFlags(cmd, &o)
	return cmd
}

func printFindings(findings []driver.Finding) error {
	marks := map[driver.Severity]string{
		driver.Fine: color.GreenString("ok  "), driver.Impairs: color.YellowString("warn"), driver.Prevents: color.RedString("FAIL"),
	}
	var verdict error
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, f := range findings {
		fmt.Fprintf(table, "%s  %s\t%s\n", marks[f.Severity], stacks.Printable(f.Subject), stacks.Printable(f.Text))
		if f.Severity == driver.Prevents {
			verdict = exitError{status: statusFailure}
		}
	}
	return errors.Join(table.Flush(), verdict)
}
