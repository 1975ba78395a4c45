package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// sharesRule sorts the samples of handover.c by what the program measures itself.
const sharesRule = `
function stack(s)
  if s:find("^parse$") then counts.parse = counts.parse + 1 end
  if s.thread == "measured" then
    local state = s.state or (s.running and "cpu")
    if counts[state] then counts[state] = counts[state] + 1 end
  end
  counts.rounds = s.round
  return s
end
function report() for name, n in pairs(counts) do print(name .. "=" .. n) end end
counts = {parse = 0, cpu = 0, runnable = 0, rounds = 0}
`

// shares holds each engine's shares against the program's own clocks, within the same run.
func (b *bench) shares() {
	table("True and reported shares of wall time, at -F 99", b.engineColumns("Program", "Share")...)
	for _, turn := range []string{"6", "60", "600"} {
		for _, place := range [][2]string{{"pinned apart", "0 1"}, {"pinned together", "0 0"}, {"unpinned", "-1 -1"}} {
			b.compareShares(fmt.Sprintf("a pair, %s µs a turn, %s", turn, place[0]), "pair "+turn+" "+place[1], "cpu", "parse")
		}
	}
	b.compareShares("8 busy threads", "crowd 8", "cpu", "runnable")
	b.compareShares("threads that live 1 ms", "threads", "parse")
	b.compareShares("processes that live 1 ms", "processes", "parse")
}

func (b *bench) compareShares(name, args string, shares ...string) {
	rows := make([][]any, len(shares))
	for i, share := range shares {
		rows[i] = []any{name, share}
	}
	for _, engine := range b.engines {
		truth, reported := b.measureShares(args, engine)
		for i, share := range shares {
			rows[i] = append(rows[i], fmt.Sprintf("%.0f%%, %.0f%%", 100*truth[share], 100*reported[share]))
		}
	}
	for _, cells := range rows {
		row(cells...)
	}
}

func (b *bench) measureShares(args, engine string) (truth, reported map[string]float64) {
	check(os.WriteFile(b.path("shares.lua"), []byte(sharesRule), 0o644))
	t := b.target("handover", strings.Fields(args)...)
	defer end(t.cmd)
	r := b.record(t.pid, "--engine", engine, "--children", "-s", b.path("shares.lua"))
	// A share of 1,500 samples strays by about a point through chance.
	t.ask()
	time.Sleep(3 * b.window)
	measured := t.ask()
	r.stop()
	truth = map[string]float64{"cpu": number(measured, `cpu=(\d+)`) / 1000, "parse": number(measured, `parse=(\d+)`) / 1000}
	truth["runnable"] = 1 - truth["cpu"] // That holds for threads that never sleep.
	reported = map[string]float64{}
	for share := range truth {
		reported[share] = number(r.output.String(), share+`=(\d+)`) / number(r.output.String(), `rounds=(\d+)`)
	}
	return truth, reported
}

// leafRule counts the samples on a CPU by their innermost function that was not inlined, as perf does.
const leafRule = `
function stack(s)
  local leaf = #s
  while s.frames[leaf].inlined do leaf = leaf - 1 end
  return s.state == "cpu" and (s[leaf]:gsub("_%[k%]$", ""))
end
`

// perf samples redis-server with perf and the kernel engine at the same time.
func (b *bench) perf() {
	w := b.redis()
	defer w.end()
	check(os.WriteFile(b.path("leaf.lua"), []byte(leafRule), 0o644))
	r := b.record(w.pid, "--engine", "kernel", "-F", "299", "--kernel-frames", "-s", b.path("leaf.lua"))
	seconds := fmt.Sprint(3 * b.window.Seconds())
	output(exec.Command("perf", "record", "-N", "-B", "-e", "cpu-clock", "-F", "997", "-p", w.pid, "-o", b.path("perf.data"), "--", "sleep", seconds))
	r.stop()
	theirs := sharesIn(output(exec.Command("perf", "report", "-i", b.path("perf.data"), "-n", "--sort", "symbol", "--stdio")),
		`(?m)^ +[\d.]+% +(?P<count>\d+) +\[.\] (?P<name>[^\s.]+)`)
	ours := sharesIn(r.output.String(), `(?m)^(?P<name>.*) (?P<count>\d+)$`)
	table("The largest functions of redis-server under redis-benchmark, by their own time on a CPU", "Function", "perf", "Kernel engine")
	names := slices.SortedFunc(maps.Keys(theirs), func(x, y string) int { return cmp.Compare(theirs[y], theirs[x]) })
	for _, name := range names[:min(len(names), 10)] {
		row(name, percent(theirs[name]), percent(ours[name]))
	}
	fmt.Printf("\n%s", &r.summary)
}

// cpu measures the CPU time from a loaded redis-server to stacks with names.
func (b *bench) cpu() {
	w := b.redis()
	defer w.end()
	span := 4 * b.window
	table(fmt.Sprint("CPU time for ", span, " of redis-server, at 99 Hz"), "Kernel engine, --gdb none", "Kernel engine", "perf record and perf script")
	var withoutGDB, withGDB, perf cost
	record := []string{"record", "-p", w.pid, "--engine", "kernel", "-d", span.String()}
	_, err := withoutGDB.run(exec.Command(b.path("pmprof"), append(record, "--gdb", "none")...))
	check(err)
	_, err = withGDB.run(exec.Command(b.path("pmprof"), record...))
	check(err)
	_, err = b.runPerf(w.pid, span, &perf)
	check(err)
	row(brief(withoutGDB.cpu), brief(withGDB.cpu), brief(perf.cpu))
}

// libcPrefix matches what sets apart the names of one function in glibc, of which perf and gdb may pick different ones.
var libcPrefix = regexp.MustCompile(`^(__GI_)?(__libc_)?`)

// sharesIn adds up the counts that a pattern finds, by name.
func sharesIn(text, pattern string) map[string]float64 {
	lines := regexp.MustCompile(pattern)
	shares := map[string]float64{}
	total := 0.0
	for _, match := range lines.FindAllStringSubmatch(text, -1) {
		count, _ := strconv.ParseFloat(match[lines.SubexpIndex("count")], 64)
		shares[libcPrefix.ReplaceAllString(match[lines.SubexpIndex("name")], "")] += count
		total += count
	}
	for name := range shares {
		shares[name] /= total
	}
	return shares
}

// runPerf records a process, unwinds the samples, and returns the rate that perf achieved.
func (b *bench) runPerf(pid string, span time.Duration, c *cost) (rate float64, err error) {
	data := b.path("perf.data")
	record := exec.Command("perf", "record", "-N", "-B", "-F", "99", "--call-graph", "dwarf", "-o", data, "-p", pid, "--", "sleep", fmt.Sprint(span.Seconds()))
	if _, err := c.run(record); err != nil {
		return 0, err
	}
	if _, err := c.run(exec.Command("perf", "script", "-i", data)); err != nil {
		return 0, err
	}
	return number(output(exec.Command("perf", "report", "--stats", "-i", data)), `SAMPLE events:\s+(\d+)`) / span.Seconds(), nil
}
