// Package coverage writes what pmprof cover has found, as text or for lcov.
package coverage

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"pmprof/driver/trace"
	"pmprof/internal/message"
	"pmprof/stacks"
)

// Counts holds the number of processes that ran each function which any did.
type Counts map[*stacks.Frame]int

// Count counts the processes that ran each function.
func Count(c *trace.Coverage) Counts {
	counts := Counts{}
	for _, p := range c.Processes {
		for _, f := range p.Ran {
			counts[f]++
		}
	}
	return counts
}

// functionNames gives each function its short name, or its full one where that is needed to tell
// overloads apart.
func functionNames(functions []*stacks.Frame) map[*stacks.Frame]string {
	names, first, overloaded := map[*stacks.Frame]string{}, map[string]string{}, map[string]bool{}
	for _, f := range functions {
		short := f.ShortName()
		if name, seen := first[short]; seen && name != f.Name {
			overloaded[short] = true
		}
		names[f], first[short] = short, f.Name
	}
	for f, short := range names {
		if overloaded[short] {
			short = f.Name
		}
		names[f] = stacks.Printable(short)
	}
	return names
}

// WriteText lists the functions that ran, or the others: for each process, and then for all.
func WriteText(w io.Writer, c *trace.Coverage, counts Counts, missed bool) {
	names := functionNames(c.Functions)
	section := func(title string, ran, others []*stacks.Frame) {
		listed, verb := ran, "ran"
		if missed {
			listed, verb = others, "did not run"
		}
		fmt.Fprintf(w, "%s: %d of %s %s\n", stacks.Printable(title), len(listed), stacks.CountOf(len(ran)+len(others), "function"), verb)
		for _, f := range listed {
			fmt.Fprintf(w, "  %-40s  %s\n", names[f], stacks.Printable(strings.TrimSpace(f.ModuleName()+"  "+f.Source())))
		}
	}
	for i, p := range c.Processes {
		if i > 0 {
			fmt.Fprintln(w)
		}
		section(fmt.Sprintf("process %d (%s)", p.PID, p.Name), p.Ran, p.Missed)
	}
	if len(c.Processes) > 1 {
		ran := slices.DeleteFunc(slices.Clone(c.Functions), func(f *stacks.Frame) bool { return counts[f] == 0 })
		others := slices.DeleteFunc(slices.Clone(c.Functions), func(f *stacks.Frame) bool { return counts[f] > 0 })
		fmt.Fprintln(w)
		section("overall", ran, others)
	}
}

// WriteLcov writes a record for each source file. A count is the number of processes that ran the
// function. Its first line stands for it among the lines, since genhtml shows no file without any.
func WriteLcov(w io.Writer, functions []*stacks.Frame, counts Counts) {
	byFile := map[string][]*stacks.Frame{}
	for _, f := range functions {
		if f.Line > 0 {
			byFile[f.File] = append(byFile[f.File], f)
		}
	}
	placed := 0
	for _, file := range slices.Sorted(maps.Keys(byFile)) {
		fmt.Fprintf(w, "TN:\nSF:%s\n", stacks.Printable(file))
		writeLcovCounts(w, byFile[file], counts)
		fmt.Fprintln(w, "end_of_record")
		placed += len(byFile[file])
	}
	if left := len(functions) - placed; left > 0 {
		message.Warnf("the lcov file lacks %s without debug info; build with -g", stacks.CountOf(left, "function"))
	}
}

func writeLcovCounts(w io.Writer, functions []*stacks.Frame, counts Counts) {
	// Programs that share a source file each have its functions.
	lineOf, byName, byLine := map[string]int{}, map[string]int{}, map[int]int{}
	for f, name := range functionNames(functions) {
		name = strings.ReplaceAll(name, ",", ";") // lcov ends a name at a comma
		lineOf[name] = max(lineOf[name], f.Line)
		byName[name] += counts[f]
		byLine[f.Line] += counts[f]
	}
	names, ran := slices.Sorted(maps.Keys(byName)), 0
	for _, name := range names {
		fmt.Fprintf(w, "FN:%d,%s\n", lineOf[name], name)
	}
	for _, name := range names {
		fmt.Fprintf(w, "FNDA:%d,%s\n", byName[name], name)
		ran += min(byName[name], 1)
	}
	fmt.Fprintf(w, "FNF:%d\nFNH:%d\n", len(names), ran)
	ran = 0
	for _, line := range slices.Sorted(maps.Keys(byLine)) {
		fmt.Fprintf(w, "DA:%d,%d\n", line, byLine[line])
		ran += min(byLine[line], 1)
	}
	fmt.Fprintf(w, "LF:%d\nLH:%d\n", len(byLine), ran)
}
