package main

import (
	"math"
	"path/filepath"
	"slices"

	"pmprof/internal/formats"
	"pmprof/internal/message"
	"pmprof/internal/output"
	"pmprof/internal/pipeline"
	"pmprof/internal/ptpmp"

	"github.com/spf13/cobra"
)

// ptPmpFlags are pt-pmp's own.
type ptPmpFlags struct {
	binary, save, dumper, tids string
	pid, iterations, lines     int
	interval                   float64
}

func newPtPmpCommand() *cobra.Command {
	var f ptPmpFlags
	cmd := &cobra.Command{
		Use:   "pt-pmp [FILE...]",
		Short: "Stand in for Percona Toolkit's pt-pmp",
		Long: "Sample a process, or sum the backtraces in files, with pt-pmp's flags and layout.\n" +
			"pmprof also acts so when it is run through a link called pt-pmp.",
		Example: `  pmprof pt-pmp -b mysqld -i 10 -s 1
  pmprof pt-pmp -l 5 stacks.txt`,
		Version: version(),
		RunE:    func(_ *cobra.Command, paths []string) error { return f.run(paths) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.binary, "binary", "b", "mysqld", "sample the process with this `NAME`")
	flags.IntVarP(&f.pid, "pid", "p", 0, "sample the process with this `PID`, whatever --binary says")
	flags.IntVarP(&f.iterations, "iterations", "i", 1, "take `N` rounds")
	flags.Float64VarP(&f.interval, "interval", "s", 0, "`SECONDS` between rounds")
	flags.IntVarP(&f.lines, "lines", "l", 0, "keep `N` frames of each stack, from the leaf; 0 keeps all")
	flags.StringVarP(&f.save, "save-samples", "k", "", "append the stacks to `FILE` as gdb's text, and sum that whole file")
	flags.StringVarP(&f.tids, "tids", "t", "", "only the threads whose id matches one of these `REGEXES`, separated by commas; * is all")
	flags.StringVarP(&f.dumper, "dumper", "d", "gdb", "`NAME`: gdb, eu or pteu; changes nothing, since pmprof reads all three and samples by itself")
	flags.Bool("readnever", false, "changes nothing, since pmprof reads symbols while the process runs")
	return cmd
}

func (f *ptPmpFlags) check() error {
	switch {
	case f.iterations < 1:
		return message.Misuse("--iterations %d: give a number of rounds, 1 or more", f.iterations)
	case !(f.interval >= 0) || math.IsInf(f.interval, 1):
		return message.Misuse("--interval %v: give a number of seconds, 0 or more", f.interval)
	case f.lines < 0:
		return message.Misuse("--lines %d: give a number of frames, or 0 for all", f.lines)
	case !slices.Contains([]string{"gdb", "eu", "pteu"}, f.dumper):
		return message.Misuse("--dumper %s: choose gdb, eu or pteu", f.dumper)
	}
	return nil
}

func (f *ptPmpFlags) run(paths []string) error {
	if err := f.check(); err != nil {
		return err
	}
	sum, err := ptpmp.NewSum(f.tids, f.lines)
	if err != nil {
		return err
	}
	if len(paths) == 0 {
		return f.sample(sum)
	}
	if err := formats.ReadFiles(paths, sum.Add); err != nil {
		return err
	}
	out, err := output.Open("")
	if err != nil {
		return err
	}
	return out.Replace(sum.Write)
}

// sample is a live run of record, with pt-pmp's output.
func (f *ptPmpFlags) sample(sum *ptpmp.Sum) error {
	var sampling samplingFlags
	sampling.register(new(cobra.Command)) // for its defaults
	sampling.options.Rounds = f.iterations
	if f.interval > 0 && f.iterations > 1 {
		sampling.options.Rate = 1 / f.interval
	}
	if f.pid != 0 {
		sampling.options.PIDs = []int{f.pid}
	} else {
		sampling.name = filepath.Base(f.binary)
	}
	live, err := ptpmp.NewLive(sum, f.save)
	if err != nil {
		return err
	}
	defer live.Close()
	return sampleInto(&sampling, &pipeline.Options{Writer: live})
}
