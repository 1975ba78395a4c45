package diff

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/fatih/color"

	"pmprof/stacks"
)

// Table lists the functions whose share changed most.
type Table struct {
	// ByTotal orders by the change in total share, and not in self share.
	ByTotal bool
	// Limit is the most functions to list, or 0 for all.
	Limit int
	Color bool
}

// counts holds a count before and one after.
type counts [2]float64

// change is how a share moved. Shares go from 0 to 1.
type change struct {
	before, after, delta float64
	noise                bool
}

// compare applies the two-proportion z-test. The page's script has the same.
func compare(part, whole counts) change {
	c := change{before: part[0] / whole[0], after: part[1] / whole[1]}
	c.delta = math.Round((c.after-c.before)*1e9) / 1e9 // sums of fractions are not exact
	pooled := (part[0] + part[1]) / (whole[0] + whole[1])
	standardError := math.Sqrt(max(pooled*(1-pooled), 0) * (1/whole[0] + 1/whole[1]))
	c.noise = math.Abs(c.delta) <= noiseErrors*standardError
	return c
}

type row struct {
	label       string
	self, total change
}

func (t Table) rows(before, after *Side) []row {
	whole := counts{before.Total(), after.Total()}
	was, is := before.Functions(), after.Functions()
	either := maps.Clone(was)
	maps.Copy(either, is)
	var rows []row
	for label := range either {
		self := compare(counts{was[label].Self, is[label].Self}, whole)
		total := compare(counts{was[label].Total, is[label].Total}, whole)
		if self.delta != 0 || total.delta != 0 {
			rows = append(rows, row{label, self, total})
		}
	}
	slices.SortFunc(rows, func(a, b row) int {
		first := cmp.Compare(math.Abs(b.self.delta), math.Abs(a.self.delta))
		second := cmp.Compare(math.Abs(b.total.delta), math.Abs(a.total.delta))
		if t.ByTotal {
			first, second = second, first
		}
		return cmp.Or(first, second, cmp.Compare(a.label, b.label))
	})
	return rows
}

// Write writes the table.
func (t Table) Write(w io.Writer, before, after *Side) error {
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "before: %s, %s samples\nafter:  %s, %s samples\n\n",
		stacks.Printable(before.Name), stacks.FormatCount(before.Total()), stacks.Printable(after.Name), stacks.FormatCount(after.Total()))
	rows := t.rows(before, after)
	if len(rows) == 0 {
		fmt.Fprintln(out, "No function's share changed.")
		return out.Flush()
	}
	fmt.Fprintln(out, "-------- self --------    ------- total --------")
	fmt.Fprintln(out, "before   after  change    before   after  change    function")
	shown := rows[:min(len(rows), cmp.Or(t.Limit, len(rows)))]
	for _, r := range shown {
		fmt.Fprintf(out, "%s  %s  %s\n", t.cells(r.self), t.cells(r.total), stacks.Printable(r.label))
	}
	if len(shown) < len(rows) {
		fmt.Fprintf(out, "... and %d more; --limit 0 lists all\n", len(rows)-len(shown))
	}
	fmt.Fprintln(out, "\nChanges are in percentage points; ~ marks those within sampling noise.")
	return out.Flush()
}

func (t Table) cells(c change) string {
	text, style := fmt.Sprintf("%+6.1f  ", 100*c.delta), color.FgRed
	switch {
	case c.delta == 0:
		text, style = "     0  ", color.Faint
	case c.noise:
		text, style = fmt.Sprintf("%+6.1f ~", 100*c.delta), color.Faint
	case c.delta < 0:
		style = color.FgBlue
	}
	if t.Color {
		painter := color.New(style)
		painter.EnableColor()
		text = painter.Sprint(text)
	}
	return fmt.Sprintf("%5.1f%%  %5.1f%%  %s", 100*c.before, 100*c.after, text)
}
