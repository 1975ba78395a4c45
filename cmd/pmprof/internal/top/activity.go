package top

// This file has the activity table, which is the live form of -f activity.

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"pmprof/stacks"
	"pmprof/stacks/report"
)

// owners returns a function that tells the row of the activity table in which some samples count.
func (c counts) owners() func(sumKey) string {
	pids := map[int]bool{}
	for id := range c.latest {
		pids[id.pid] = true
	}
	return func(key sumKey) string {
		latest := c.latest[key.thread]
		return report.OwnerOf(&latest, key.stack.RootLabel()).Label(len(pids) > 1)
	}
}

// activity has a row for each statement, captured value, process or thread. A row opens its functions.
func (c counts) activity(runningOnly bool) table {
	var t table
	rows := map[string]*row{}
	ownerOf := c.owners()
	for key, count := range c.sums {
		if !key.active || runningOnly && !key.running {
			continue
		}
		owner := ownerOf(key)
		if rows[owner] == nil {
			rows[owner] = &row{key: owner, name: owner, opens: &place{owner: owner}}
		}
		rows[owner].activity[key.column] += count
		rows[owner].total += count
		t.activity[key.column] += count
		t.sum += count
	}
	t.rows = slices.Collect(maps.Values(rows))
	return t
}

func (s *screen) activityCaption() string {
	which := "without the idle ones"
	if s.runningOnly {
		which = "running only"
	}
	return fmt.Sprintf("Average number of threads, %s; v shows the functions", which)
}

func (t table) activityHeading() string {
	return t.activityCells("TOTAL", func(column report.Column) string { return strings.ToUpper(column.String()) })
}

func (t table) activityLine(r *row, rounds int) string {
	cell := func(column report.Column) string { return report.Average(r.activity[column], rounds) }
	return t.activityCells(report.Average(r.total, rounds), cell) + "  " + stacks.Printable(r.name)
}

func (t table) activityCells(total string, cell func(report.Column) string) string {
	// An engine knows what each thread does, so there is no column for report.Unknown.
	columns := report.Counts{report.Throttled: t.activity[report.Throttled]}.Columns()
	return fmt.Sprintf("%7s", total) + report.Cells(columns, cell)
}
