package main

import (
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"pmprof/stacks"
	"pmprof/stacks/report"
)

func init() { commands = append(commands, newPtPmpCommand) }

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
	flags.StringVarP(&f.tids, "tids", "t", "", "only the threads whose id matches one of these `REGEXES`, separated by commas")
	flags.StringVarP(&f.dumper, "dumper", "d", "gdb", "`NAME`: gdb, eu or pteu; changes nothing, since pmprof reads all three and samples by itself")
	flags.Bool("readnever", false, "changes nothing, since pmprof reads symbols while the process runs")
	return cmd
}

func (f *ptPmpFlags) check() error {
	switch {
	case f.iterations < 1:
		return misuse("--iterations %d: give a number of rounds, 1 or more", f.iterations)
	case !(f.interval >= 0) || math.IsInf(f.interval, 1):
		return misuse("--interval %v: give a number of seconds, 0 or more", f.interval)
	case f.lines < 0:
		return misuse("--lines %d: give a number of frames, or 0 for all", f.lines)
	case !slices.Contains([]string{"gdb", "eu", "pteu"}, f.dumper):
		return misuse("--dumper %s: choose gdb, eu or pteu", f.dumper)
	}
	return nil
}

func (f *ptPmpFlags) run(paths []string) error {
	if err := f.check(); err != nil {
		return err
	}
	tids, err := flagPattern("--tids", alternatives(f.tids))
	if err != nil {
		return err
	}
	sum := ptPmpSum{tids: tids, writer: report.PtPmp{Frames: f.lines}}
	if len(paths) == 0 {
		return f.sample(&sum)
	}
	if err := readFiles(paths, sum.add); err != nil {
		return err
	}
	out, err := openOutput("", 0)
	if err != nil {
		return err
	}
	return out.write(sum.write)
}

// A comma, or a repetition that may hold one.
var commaOrRepetition = regexp.MustCompile(`\{\d*,\d*\}|\s*,\s*`)

// alternatives turns "^21$,^3\d{1,2}$" into "^21$|^3\d{1,2}$".
func alternatives(list string) string {
	return commaOrRepetition.ReplaceAllStringFunc(strings.Trim(list, ", "), func(match string) string {
		if match[0] == '{' {
			return match
		}
		return "|"
	})
}

// ptPmpSum counts the stacks of the threads that --tids selects.
type ptPmpSum struct {
	tids        *regexp.Regexp // nil for all
	labeler     stacks.Labeler
	writer      report.PtPmp
	taken, kept int
}

func (s *ptPmpSum) add(round stacks.Round) error {
	s.taken += len(round.Samples)
	if s.tids != nil {
		round.Samples = slices.DeleteFunc(round.Samples, func(sample stacks.Sample) bool {
			return !s.tids.MatchString(strconv.Itoa(sample.Thread.TID))
		})
	}
	s.kept += len(round.Samples)
	err := s.labeler.Apply(&round)
	s.writer.Add(round)
	return err
}

func (s *ptPmpSum) write(w io.Writer) error {
	if s.taken > 0 && s.kept == 0 {
		warnf("the profile is empty: --tids matched no thread")
	}
	return s.writer.Write(w, stacks.Info{})
}
