package pipeline

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"pmprof/internal/formats"
	"pmprof/internal/message"
	"pmprof/internal/output"
	"pmprof/stacks"
	"pmprof/stacks/diff"
	"pmprof/stacks/waiting"
)

// Diff compares two files, each after the same stages. Its fields are the flags of pmprof diff.
type Diff struct {
	Stages               StageOptions
	Selection            stacks.Selection
	Output, Format, Sort string
	Limit                int
	MaxMemory            MemoryLimit
}

type diffWriter func(w io.Writer, before, after *diff.Side) error

func (d *Diff) chooseWriter(color bool) (diffWriter, error) {
	name, err := formats.Asked(d.Format, d.Output)
	if err != nil {
		return nil, err
	}
	switch name {
	case "", "table", "text":
		if d.Stages.Reverse {
			return nil, message.Misuse("--reverse would make the table count roots as self; use it with -f folded")
		}
		return diff.Table{ByTotal: d.Sort == "total", Limit: d.Limit, Color: color}.Write, nil
	case "folded":
		return diff.WriteFolded, nil
	case "html":
		if d.Stages.Reverse {
			return nil, message.Misuse("--reverse would make the page count roots as self; leave it out, and choose Inverted on the page")
		}
		return diff.WritePage, nil
	}
	return nil, message.Misuse("diff cannot write %s; choose from table, folded, html", name)
}

// Run compares the two files at paths, before and after.
func (d *Diff) Run(paths []string) error {
	switch {
	case d.Sort != "self" && d.Sort != "total":
		return message.Misuse("--sort %s: choose self or total", d.Sort)
	case d.Limit < 0:
		return message.Misuse("--limit %d: give a number of functions, or 0 for all", d.Limit)
	case paths[0] == "-" && paths[1] == "-":
		return message.Misuse("stdin (-) can be read only once")
	}
	out, err := output.Open(d.Output, slices.Concat(paths, d.Stages.ruleFiles())...)
	if err != nil {
		return err
	}
	out.Private = len(d.Stages.Captures) > 0
	produce, err := d.prepare(paths, out)
	if err != nil {
		out.Abort()
		return err
	}
	return out.Replace(produce)
}

// prepare does all that may fail before the output is touched.
func (d *Diff) prepare(paths []string, out *output.File) (func(io.Writer) error, error) {
	write, err := d.chooseWriter(out.WantsColor())
	if err != nil {
		return nil, err
	}
	s, err := d.Stages.Open()
	if err != nil {
		return nil, err
	}
	defer s.Close()
	var sides [2]formats.Inputs
	for i := range sides {
		if sides[i], err = s.openInputs(paths[i : i+1]); err != nil {
			return nil, err
		}
	}
	s.showKernelOfPerf(slices.Concat(sides[0], sides[1]))
	before, err := d.readSide(sides[0], s)
	if err != nil {
		return nil, err
	}
	if used := s.rules; used != nil { // a rule may keep state, which must not pass from one run to the other
		if err := d.Stages.openRules(s); err != nil {
			return nil, err
		}
		used.Close()
	}
	after, err := d.readSide(sides[1], s)
	return func(w io.Writer) error { return write(w, before, after) }, err
}

func (d *Diff) readSide(in formats.Inputs, s *Stages) (*diff.Side, error) {
	side := &diff.Side{Name: in[0].Name()}
	s.Begin(in.Info)
	rules := Stages{rules: s.rules} // the watch may outlive this side, and s gets new rules for the next
	memory := d.MaxMemory.Watch(nil, rules.Interrupt)
	defer memory.Stop()
	s.marker = waiting.Marker{}
	s.resolveHolders(false, waiting.FullPatience)
	show := func(round stacks.Round) error {
		d.Selection.Apply(&round)
		err := s.Apply(&round)
		side.Add(round)
		return cmp.Or(err, memory.Err())
	}
	_, err := in.Read(func(round stacks.Round) error { return s.resolve(round, show) })
	if err == nil {
		err = s.flush(show)
	}
	if err == nil && side.Total() == 0 {
		err = fmt.Errorf("%s has no samples to compare; check that it has some, and that the selection, filters and rules leave them", side.Name)
	}
	return side, err
}
