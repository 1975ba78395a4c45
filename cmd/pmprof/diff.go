package main

import (
	"github.com/spf13/cobra"

	"pmprof/internal/pipeline"
)

func newDiff() *cobra.Command {
	var d pipeline.Diff
	var selection selectionFlags
	cmd := &cobra.Command{
		Use:   "diff BEFORE AFTER",
		Short: "Show what changed between two profiles",
		Long: "Show the functions whose share of the samples changed most between two profiles.\n" +
			"Each may be any file that 'pmprof report' reads, and the runs may differ in length.",
		Example: `  pmprof diff old.folded new.folded
  pmprof diff old.pprof new.pprof --on-cpu -o diff.html
  pmprof diff old.folded new.folded -f folded | flamegraph.pl > diff.svg`,
		Args: cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, paths []string) (err error) {
			if d.Selection, err = selection.selection(); err != nil {
				return err
			}
			return d.Run(paths)
		},
	}
	registerStages(cmd, &d.Stages)
	registerReverse(cmd, &d.Stages)
	selection.register(cmd)
	registerMaxMemory(cmd, &d.MaxMemory)
	cmd.Flag("max-memory").Usage = "fail when reading a profile takes more than this `SIZE` of memory"
	flags := cmd.Flags()
	flags.StringVarP(&d.Output, "output", "o", "", "write to `FILE` in place of stdout; its extension picks the format")
	flags.StringVarP(&d.Format, "format", "f", "", "`FORMAT` of the output: table, folded, html (default table)")
	flags.StringVar(&d.Sort, "sort", "self", "`ORDER` of the table: by the change in self or total share")
	flags.IntVar(&d.Limit, "limit", 30, "list at most `N` functions in the table; 0 for all")
	return cmd
}
