package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// gaps is what stall.c saw.
type gaps struct {
	elapsed, lost time.Duration
	// stalls is sorted.
	stalls []time.Duration
}

func readGaps(t *target) gaps {
	var times []time.Duration
	for _, field := range strings.Fields(t.ask()) {
		n, err := strconv.ParseInt(field, 10, 64)
		check(err)
		times = append(times, time.Duration(n))
	}
	slices.Sort(times[2:])
	return gaps{times[0], times[1], times[2:]}
}

func (g gaps) quantile(q float64) time.Duration {
	if len(g.stalls) == 0 {
		return 0
	}
	return g.stalls[int(q*float64(len(g.stalls)-1)+0.5)]
}

func (g gaps) lostShare() float64 { return float64(g.lost) / float64(g.elapsed) }

// profiler runs on a target for the window, and returns the rate that it achieved.
type profiler struct {
	name string
	run  func(t *target, c *cost) (rate float64, err error)
}

func (b *bench) profilers() []profiler {
	seconds := fmt.Sprint(b.window.Seconds())
	pmprof := func(engine string, flags ...string) func(*target, *cost) (float64, error) {
		return func(t *target, c *cost) (float64, error) {
			args := append([]string{"record", "-p", t.pid, "-d", seconds, "--engine", engine}, flags...)
			summary, err := c.run(exec.Command(b.path("pmprof"), args...))
			return achievedRate(summary), err
		}
	}
	return []profiler{
		{"floor", func(t *target, c *cost) (float64, error) {
			start := time.Now()
			_, err := c.run(exec.Command(b.path("floor"), busyThread(t), seconds))
			return 99 * b.window.Seconds() / time.Since(start).Seconds(), err
		}},
		{"snapshot engine", pmprof("snapshot")},
		{"snapshot engine, one capture", pmprof("snapshot", "--capture", "request=serve:request")},
		{"gdb engine", pmprof("gdb")},
		{"eu-stack", b.repeatedly("eu-stack", "-p")},
		{"pt-pmp", b.repeatedly("pt-pmp", "-p")},
		{"kernel engine", pmprof("kernel")},
		{"perf", func(t *target, c *cost) (float64, error) { return b.runPerf(t.pid, b.window, c) }},
	}
}

// repeatedly runs a tool that takes one round, at 99 Hz or as often as it can.
func (b *bench) repeatedly(tool, pidFlag string) func(*target, *cost) (float64, error) {
	return func(t *target, c *cost) (float64, error) {
		start, runs := time.Now(), 0
		for ; time.Since(start) < b.window; runs++ {
			// Lets the target note the end of one stall before the next begins.
			time.Sleep(max(time.Millisecond, time.Until(start.Add(time.Duration(runs)*time.Second/99))))
			if _, err := c.run(exec.Command(tool, pidFlag, t.pid)); err != nil {
				return 0, err
			}
		}
		return float64(runs) / time.Since(start).Seconds(), nil
	}
}

// busyThread is the first thread after the main one.
func busyThread(t *target) string {
	tasks, err := os.Open("/proc/" + t.pid + "/task")
	check(err)
	defer tasks.Close()
	names, err := tasks.Readdirnames(2)
	check(err)
	return names[1]
}

func (b *bench) stall() {
	for _, threads := range []string{"2", "64", "1000"} {
		table(threads+" threads", "Profiler", "Median stall", "p99", "Longest", "Median / snapshot's", "Throughput lost", "Rate", "CPU", "Memory")
		t := b.target("stall", threads)
		readGaps(t)
		time.Sleep(b.window / 4)
		idle := readGaps(t)
		type measured struct {
			gaps
			cost
			rate float64
			err  error
		}
		var results []measured
		for _, p := range b.profilers() {
			var m measured
			readGaps(t)
			m.rate, m.err = p.run(t, &m.cost)
			time.Sleep(20 * time.Millisecond)
			m.gaps = readGaps(t)
			results = append(results, m)
		}
		for i, m := range results {
			name, ours := b.profilers()[i].name, results[1].quantile(0.5)
			stalls := []any{brief(m.quantile(0.5)), brief(m.quantile(0.99)), brief(m.quantile(1)), fmt.Sprintf("%.1f", float64(m.quantile(0.5))/float64(ours))}
			if len(m.stalls) == 0 {
				stalls = []any{"no stop", "", "", ""}
			}
			if m.err != nil {
				row(name, "failed: "+m.err.Error())
				continue
			}
			row(slices.Concat([]any{name}, stalls, []any{percent(max(0, m.lostShare()-idle.lostShare())), fmt.Sprintf("%.3g Hz", m.rate),
				percent(float64(m.cpu) / float64(m.elapsed)), megabytes(m.memory)})...)
		}
		end(t.cmd)
	}
}
