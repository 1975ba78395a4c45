package main

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"pmprof/stacks"
	"pmprof/stacks/diff"
)

func init() { commands = append(commands, newDiff) }

type diffFlags struct {
	stages               stageFlags
	selection            selectionFlags
	output, format, sort string
	limit                int
	maxMemory            sizeFlag
}

func newDiff() *cobra.Command {
	var f diffFlags
	cmd := &cobra.Command{
		Use:   "diff BEFORE AFTER",
		Short: "Show what changed between two profiles",
		Long: "Show the functions whose share of the samples changed most between two profiles.\n" +
			"Each may be any file that 'pmprof report' reads, and the runs may differ in length.",
		Example: `  pmprof diff old.folded new.folded
  pmprof diff old.pprof new.pprof --on-cpu -o diff.html
  pmprof diff old.folded new.folded -f folded | flamegraph.pl > diff.svg`,
		Args: cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, paths []string) error { return f.run(paths) },
	}
	f.stages.register(cmd)
	f.selection.register(cmd)
	f.maxMemory.register(cmd)
	cmd.Flag("max-memory").Usage = "fail when reading a profile takes more than this `SIZE` of memory"
	flags := cmd.Flags()
	flags.StringVarP(&f.output, "output", "o", "", "write to `FILE` in place of stdout; its extension picks the format")
	flags.StringVarP(&f.format, "format", "f", "", "`FORMAT` of the output: table, folded, html (default table)")
	flags.StringVar(&f.sort, "sort", "self", "`ORDER` of the table: by the change in self or total share")
	flags.IntVar(&f.limit, "limit", 30, "list at most `N` functions in the table; 0 for all")
	return cmd
}

type diffWriter func(w io.Writer, before, after *diff.Side) error

func (f *diffFlags) chooseWriter(color bool) (diffWriter, error) {
	name, err := askedFormat(f.format, f.output)
	if err != nil {
		return nil, err
	}
	switch name {
	case "", "table", "text":
		if f.stages.reverse {
			return nil, misuse("--reverse would make the table count roots as self; use it with -f folded")
		}
		return diff.Table{ByTotal: f.sort == "total", Limit: f.limit, Color: color}.Write, nil
	case "folded":
		return diff.WriteFolded, nil
	case "html":
		return diff.WritePage, nil
	}
	return nil, misuse("diff cannot write %s; choose from table, folded, html", name)
}

func (f *diffFlags) run(paths []string) error {
	switch {
	case f.sort != "self" && f.sort != "total":
		return misuse("--sort %s: choose self or total", f.sort)
	case f.limit < 0:
		return misuse("--limit %d: give a number of functions, or 0 for all", f.limit)
	case paths[0] == "-" && paths[1] == "-":
		return misuse("stdin (-) can be read only once")
	}
	out, err := openOutput(f.output, 0o666)
	if err != nil {
		return err
	}
	produce, err := f.prepare(paths, out)
	if err != nil {
		out.abort()
		return err
	}
	return out.write(produce)
}

// prepare does all that may fail before the output is touched.
func (f *diffFlags) prepare(paths []string, out *outputFile) (func(io.Writer) error, error) {
	if out.isFile(paths[0]) || out.isFile(paths[1]) {
		return nil, misuse("the output would replace one of the two profiles; give it a file of its own")
	}
	write, err := f.chooseWriter(out.wantsColor())
	if err != nil {
		return nil, err
	}
	selection, err := f.selection.selection()
	if err != nil {
		return nil, err
	}
	s, err := f.stages.open()
	if err != nil {
		return nil, err
	}
	defer s.Close()
	before, err := f.readSide(paths[0], selection, s)
	if err != nil {
		return nil, err
	}
	if used := s.rules; used != nil { // a rule may keep state, which must not pass from one run to the other
		if err := f.stages.openRules(s); err != nil {
			return nil, err
		}
		used.Close()
	}
	after, err := f.readSide(paths[1], selection, s)
	return func(w io.Writer) error { return write(w, before, after) }, err
}

func (f *diffFlags) readSide(path string, selection stacks.Selection, s *stages) (*diff.Side, error) {
	in, err := openInputs([]string{path})
	if err != nil {
		return nil, err
	}
	side := &diff.Side{Name: in[0].name()}
	if err := s.checkRecorded(in.info()); err != nil {
		return nil, fmt.Errorf("%s: %w", side.Name, err)
	}
	rules := stages{rules: s.rules} // the watch may outlive this side, and s gets new rules for the next
	memory := f.maxMemory.watch(func() []int { return nil }, rules.Interrupt)
	defer memory.stop()
	_, err = in.read(func(round stacks.Round) error {
		_ = selection.Apply(&round) // it never fails
		err := s.Apply(&round)
		side.Add(round)
		return cmp.Or(err, memory.err())
	})
	if err == nil && side.Total() == 0 {
		err = fmt.Errorf("%s has no samples to compare; check that it has some, and that the selection, filters and rules leave them", side.Name)
	}
	return side, err
}
