package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// Column is a way for a thread to spend its time.
type Column int

// The columns of the activity table.
const (
	OnCPU Column = iota
	Runnable
	Throttled
	OnDisk
	Locked
	Blocked
	// Unknown is for the samples of a file that does not tell what its threads were doing.
	Unknown
	columnCount
)

func (c Column) String() string {
	return [columnCount]string{"cpu", "runnable", "throttled", "disk", "locked", "blocked", "unknown"}[c]
}

// ColumnOf returns the column for a sample of some class. It returns false for an idle one, which has none.
func ColumnOf(s *stacks.Sample, class waiting.Class) (column Column, active bool) {
	switch {
	case class == waiting.Idle:
		return 0, false
	case s.Activity == stacks.Throttled:
		return Throttled, true
	case s.Activity == stacks.Runnable:
		return Runnable, true
	case s.State() == stacks.Running:
		return OnCPU, true
	case class == waiting.Locked:
		return Locked, true
	case s.Activity == stacks.Uninterruptible:
		return OnDisk, true
	case class == waiting.Working:
		return Unknown, true
	}
	return Blocked, true
}

// Owner says whose row a sample counts in: its root label's, or else its thread's.
type Owner struct {
	Root   string
	Thread stacks.Thread
}

// OwnerOf returns the owner of a sample that has a root label, or "".
func OwnerOf(s *stacks.Sample, root string) Owner {
	if root != "" {
		return Owner{Root: root}
	}
	return Owner{Thread: stacks.Thread{PID: s.Thread.PID, TID: s.Thread.TID, Name: s.Thread.Name, Process: s.Thread.Process}}
}

// Label names the owner's row. With byProcess, the threads of a process share one.
func (o Owner) Label(byProcess bool) string {
	switch {
	case o.Root != "":
		return o.Root
	case byProcess:
		return fmt.Sprintf("%s (%d)", cmp.Or(o.Thread.Process, "process"), o.Thread.PID)
	case o.Thread.TID == 0:
		return cmp.Or(o.Thread.Name, "[all threads]")
	}
	return stacks.NameAndID("thread", o.Thread.Name, o.Thread.TID)
}

// Counts holds the samples of a row, by column.
type Counts [columnCount]float64

// Total returns the sum of the columns.
func (c Counts) Total() (total float64) {
	for _, count := range c {
		total += count
	}
	return total
}

func (c Counts) plus(other Counts) Counts {
	for column, count := range other {
		c[column] += count
	}
	return c
}

// The table is to fit one screen.
const (
	maxActivityRows  = 20
	maxActivityLabel = 120
)

// Activity answers which statements, processes or threads take the time, and on what. It writes a row for each, with
// the average number of its threads in each Column. Its zero value is ready.
type Activity struct {
	Color bool

	classifier waiting.Classifier
	roots      stacks.Cache[*stacks.Stack, string]
	counts     map[Owner]Counts
	rounds     int
	// pid is that of the first sample, and byProcess says that a later one had another.
	pid       int
	byProcess bool
}

// Add counts a labelled round.
func (a *Activity) Add(round stacks.Round) {
	const maxStacks = 1 << 16
	if a.counts == nil {
		a.counts = map[Owner]Counts{}
	}
	a.rounds++
	for i := range round.Samples {
		s := &round.Samples[i]
		a.pid = cmp.Or(a.pid, s.Thread.PID)
		a.byProcess = a.byProcess || s.Thread.PID != a.pid
		if column, active := ColumnOf(s, a.classifier.Class(s)); active {
			owner := OwnerOf(s, a.roots.Load(s.Stack, (*stacks.Stack).RootLabel, maxStacks))
			counts := a.counts[owner]
			counts[column] += s.Count
			a.counts[owner] = counts
		}
	}
}

// Write writes all that was added so far.
func (a *Activity) Write(w io.Writer, _ stacks.Info) error {
	p := newPage(w, a.Color)
	rows := map[string]Counts{}
	var all Counts
	for owner, counts := range a.counts {
		label := owner.Label(a.byProcess)
		rows[label] = rows[label].plus(counts)
		all = all.plus(counts)
	}
	if len(rows) == 0 {
		p.printf("No thread was active in %s.\n", stacks.CountOf(a.rounds, "round"))
		return p.flush()
	}
	columns := all.Columns()
	p.printf("Average number of threads in %s, without the idle ones\n\n", stacks.CountOf(a.rounds, "round"))
	p.heading("%7s %6s%s", "total", "share", Cells(columns, Column.String))
	writeRow := func(label string, counts Counts) {
		p.printf("%7s %6s", Average(counts.Total(), a.rounds), percent(counts.Total(), all.Total()))
		cells := Cells(columns, func(column Column) string { return Average(counts[column], a.rounds) })
		p.printf("%s  %s\n", cells, withoutMiddle(stacks.Printable(label), maxActivityLabel))
	}

	labels := slices.SortedFunc(maps.Keys(rows), func(x, y string) int {
		return cmp.Or(cmp.Compare(rows[y].Total(), rows[x].Total()), cmp.Compare(x, y))
	})
	var others Counts
	for i, label := range labels {
		if i < maxActivityRows {
			writeRow(label, rows[label])
		} else {
			others = others.plus(rows[label])
		}
	}
	if len(labels) > maxActivityRows {
		writeRow(fmt.Sprintf("[%d more]", len(labels)-maxActivityRows), others)
	}
	if len(labels) > 1 {
		writeRow("[all]", all)
	}
	return p.flush()
}

// Columns returns the columns of a table with these totals. Throttled and Unknown are left out while they are empty.
func (c Counts) Columns() []Column {
	all := []Column{OnCPU, Runnable, Throttled, OnDisk, Locked, Blocked, Unknown}
	return slices.DeleteFunc(all, func(column Column) bool { return (column == Throttled || column == Unknown) && c[column] == 0 })
}

// Cells lays out one line of the columns, each with a space before it.
func Cells(columns []Column, text func(Column) string) (line string) {
	for _, column := range columns {
		line += fmt.Sprintf(" %*s", max(len(column.String()), len("100.00")), text(column))
	}
	return line
}

// Average shows how many threads some samples stand for in an average round. Only no sample at all is a dash.
func Average(samples float64, rounds int) string {
	if samples == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f", samples/float64(rounds))
}

// withoutMiddle shortens a long label. The end of a statement often tells more than its list of columns.
func withoutMiddle(label string, limit int) string {
	letters := []rune(label)
	if len(letters) <= limit {
		return label
	}
	return string(letters[:limit/2]) + "…" + string(letters[len(letters)-limit/2+1:])
}
