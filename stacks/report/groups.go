package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/fatih/color"

	"pmprof/stacks"
	"pmprof/stacks/stall"
)

const (
	// maxThreadsNamed is how many of a group's threads are listed, and maxWaitsNamed how many of its waits.
	maxThreadsNamed = 32
	maxWaitsNamed   = 4
	// maxLabelColumn keeps one long name from pushing every place to the right.
	maxLabelColumn = 56
)

// writeGroup shows a group with its stack. unit is what its counts are of, and holdsUp is how many threads wait for it.
func writeGroup(p page, g stall.Group, heading, unit string, holdsUp int) {
	p.printf("%s%s%s\n", p.paint(heading, color.Bold), statusText(p, g.Status), threadsText(p, g.Threads, maxThreadsNamed))
	if holdsUp > 0 {
		p.printf("  %s\n", p.paint("holds up "+stacks.CountOf(holdsUp, "thread"), color.FgRed))
	}
	for _, wait := range g.Waits[:min(len(g.Waits), maxWaitsNamed)] {
		text := stacks.Printable(wait.Text)
		if wait.Count != g.Count {
			text += ": " + stacks.CountOf(wait.Count, unit)
		}
		p.printf("  %s\n", text)
	}
	if more := len(g.Waits) - maxWaitsNamed; more > 0 {
		p.printf("  and %s\n", stacks.CountOf(more, "other wait"))
	}
	writeFrames(p, g.Stack.Frames())
}

func statusText(p page, status stall.Status) string {
	style := color.FgYellow
	switch status {
	case "":
		return ""
	case stall.Running, stall.Runnable:
		style = color.FgGreen
	case stall.Deadlocked, stall.Blocked, stall.OnDisk, stall.Throttled:
		style = color.FgRed
	case stall.Idle:
		style = color.Faint
	}
	return ", " + p.paint(string(status), style)
}

// place says where a frame is, unless its label already does.
func place(f *stacks.Frame) string {
	where := cmp.Or(f.Source(), f.ModuleName())
	if strings.HasSuffix(f.Text(), "("+where+")") || f.Name == "" && strings.Contains(f.Text(), where) {
		where = ""
	}
	if f.Inlined {
		where = strings.TrimSpace(where + " (inlined)")
	}
	return stacks.Printable(where)
}

func writeFrames(p page, frames []*stacks.Frame) {
	width := 0
	for _, f := range frames {
		if n := utf8.RuneCountInString(f.Text()); n <= maxLabelColumn {
			width = max(width, n)
		}
	}
	for i, f := range frames {
		label, where := stacks.Printable(f.Text()), place(f)
		if where != "" {
			where = strings.Repeat(" ", 2+max(0, width-utf8.RuneCountInString(label))) + p.paint(where, color.Faint)
		}
		if i == len(frames)-1 {
			label = p.paint(label, color.Bold)
		}
		p.printf("    %s%s\n", label, where)
	}
}

// threadsText returns ": io (7), worker (8, 9)", or "" for no threads.
func threadsText(p page, threads []stacks.Thread, most int) string {
	if len(threads) == 0 {
		return ""
	}
	if stall.UnitOf(threads) == "goroutine" {
		return goroutinesText(threads, most)
	}
	var names []string
	tids := map[string][]string{}
	for _, thread := range threads[:min(len(threads), most)] {
		name := cmp.Or(stacks.Printable(thread.Name), "thread")
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
		if thread.TID != 0 {
			tids[name] = append(tids[name], strconv.Itoa(thread.TID))
		}
	}
	for i, name := range names {
		names[i] = p.paint(name, color.FgCyan)
		if len(tids[name]) > 0 {
			names[i] += " (" + strings.Join(tids[name], ", ") + ")"
		}
	}
	if more := len(threads) - most; more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return ": " + strings.Join(names, ", ")
}
