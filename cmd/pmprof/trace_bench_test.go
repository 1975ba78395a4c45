package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pmprof/internal/testproc"
)

func traceBenchFile(b *testing.B, name, text string) string {
	path := filepath.Join(b.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		b.Fatal(err)
	}
	return path
}

// traceBenchTime runs a command, whose output must hold a text so many times.
func traceBenchTime(b *testing.B, text string, times int, args ...string) time.Duration {
	start := time.Now()
	out, err := exec.Command(args[0], args[1:]...).CombinedOutput()
	if got := strings.Count(string(out), text); err != nil || got != times {
		b.Fatalf("%s: %v, and %q came %d times, not %d:\n%.2000s", args, err, text, got, times, out)
	}
	return time.Since(start)
}

func traceBenchGDB(script string, command ...string) []string {
	return append([]string{testproc.GDB(), "-nx", "-batch", "-iex", "set debuginfod enabled off", "-x", script, "--args"}, command...)
}

// BenchmarkTraceHitUnderGDB gives the cost of a hit beside that of a gdb script which prints a backtrace.
// The cost of starting is taken out of both, by runs with a single hit.
func BenchmarkTraceHitUnderGDB(b *testing.B) {
	const hits = 5000
	program := testproc.Build(b, traceBenchFile(b, "loop.c", `#include <stdlib.h>
volatile int sink;
__attribute__((noipa)) int leaf(int n) { return sink = n; }
__attribute__((noipa)) void down(int depth) { depth ? down(depth - 1) : (void)leaf(depth); sink++; }
int main(int argc, char **argv) { for (int n = atoi(argv[argc - 1]); n--;) down(7); return 0; }
`))
	script := traceBenchFile(b, "trace.gdb", "set backtrace past-main on\nbreak leaf\ncommands\nsilent\nbacktrace\ncontinue\nend\nrun\n")
	perHit := func(run func(n int) time.Duration) float64 {
		return float64((run(hits+1) - run(1)).Microseconds()) / hits
	}
	ours := func(flags ...string) float64 {
		return perHit(func(n int) time.Duration {
			args := append([]string{testproc.Pmprof(b), "trace", "--engine", "gdb", "--at", "leaf"}, flags...)
			return traceBenchTime(b, fmt.Sprintf(";leaf %d\n", n), 1, append(args, "--", program, strconv.Itoa(n))...)
		})
	}
	for b.Loop() {
		plain := perHit(func(n int) time.Duration {
			return traceBenchTime(b, "#0  leaf", n, traceBenchGDB(script, program, strconv.Itoa(n))...)
		})
		hit := ours()
		b.ReportMetric(hit, "µs/hit")
		b.ReportMetric(plain, "gdb-µs/hit")
		b.ReportMetric(hit/plain, "x-gdb")
		b.ReportMetric(ours("--returns"), "µs/return")
	}
}

// BenchmarkCoverFunctions gives the time to cover 5,000 functions.
func BenchmarkCoverFunctions(b *testing.B) {
	const functions = 5000
	var definitions, calls strings.Builder
	for i := range functions {
		fmt.Fprintf(&definitions, "void f%d(void) { sink += %[1]d; }\n", i)
		fmt.Fprintf(&calls, "f%d();\n", i)
	}
	source := "volatile int sink;\n" + definitions.String() + "int main(void) {\n" + calls.String() + "return 0;\n}\n"
	program, pmprof := testproc.Build(b, traceBenchFile(b, "many.c", source), "-fno-inline"), testproc.Pmprof(b)
	for b.Loop() {
		b.ReportMetric(traceBenchTime(b, "\n  f", functions, pmprof, "cover", "--engine", "kernel", "--", program).Seconds(), "s")
	}
}

// BenchmarkCoverPython gives the time to cover the functions that Debian's stripped python3 exports.
func BenchmarkCoverPython(b *testing.B) {
	command := []string{"/usr/bin/python3", "-c", "print('total', sum(len(str(n)) for n in range(1000000)))"}
	pmprof := testproc.Pmprof(b)
	for b.Loop() {
		b.ReportMetric(traceBenchTime(b, "total 5888890", 1, command...).Seconds(), "alone-s")
		b.ReportMetric(traceBenchTime(b, "\n  PyObject_Str ", 1, append([]string{pmprof, "cover", "--"}, command...)...).Seconds(), "s")
	}
}

// BenchmarkTraceHit gives what a hit with its whole stack costs its thread, beside a probe of bpftrace that only
// counts. The program times itself. All 200,000 hits must be counted, under the right callers.
func BenchmarkTraceHit(b *testing.B) {
	program, pmprof := traceProgram(b, "hot.c"), testproc.Pmprof(b)
	perCall := func(want []string, args ...string) float64 {
		out, err := exec.Command(args[0], args[1:]...).CombinedOutput()
		took := regexp.MustCompile(`(?m)^(\d+) ns$`).FindSubmatch(out)
		for _, text := range want {
			if err != nil || took == nil || !strings.Contains(string(out), text) {
				b.Fatalf("%s: %v, and %q is not in:\n%.2000s", args, err, text, out)
			}
		}
		nanoseconds, _ := strconv.ParseFloat(string(took[1]), 64)
		return nanoseconds / 1000
	}
	for b.Loop() {
		bare := perCall([]string{"@: 200000"}, "bpftrace", "-e", "uprobe:"+program+":leaf { @ = count() }", "-c", program+" 200000")
		callers := []string{";main;down;down;down;down;down;down;rare_caller;leaf 50000\n", ";usual_caller;leaf 150000\n"}
		hit := perCall(callers, pmprof, "trace", "--engine", "kernel", "--at", "leaf", "--", program, "200000")
		b.ReportMetric(hit, "µs/hit")
		b.ReportMetric(bare, "bpftrace-µs/hit")
		b.ReportMetric(hit/bare, "x-bpftrace")
		b.ReportMetric(perCall([]string{"200000 hits"}, pmprof, "trace", "--engine", "kernel", "--at", "leaf", "--returns", "--", program, "200000"), "µs/return")
	}
}

// BenchmarkTraceRedis gives the share of its throughput that redis-server keeps while each fdatasync is traced with
// its stack, beside perf trace. The three take turns, and the medians are compared.
func BenchmarkTraceRedis(b *testing.B) {
	const turns = 7
	folder := b.TempDir()
	socket := filepath.Join(folder, "socket")
	server := testproc.StartCommand(b, exec.Command("redis-server", "--port", "0", "--unixsocket", socket, "--dir", folder, "--save", "",
		"--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0"))
	testproc.Eventually(b, "redis-server listens", func() bool { return exec.Command("redis-cli", "-s", socket, "ping").Run() == nil })
	pid := strconv.Itoa(server.PID)
	tools := [][]string{
		{"sleep", "60"},
		{testproc.Pmprof(b), "trace", "--at", "fdatasync", "-p", pid},
		{"perf", "trace", "-e", "fdatasync", "--call-graph", "dwarf", "-p", pid},
	}
	throughput := func(tool []string) float64 {
		var output bytes.Buffer
		cmd := exec.Command(tool[0], tool[1:]...)
		cmd.Stdout, cmd.Stderr = &output, &output
		if err := cmd.Start(); err != nil {
			b.Fatal(err)
		}
		time.Sleep(1500 * time.Millisecond) // It attaches meanwhile.
		out, err := exec.Command("redis-benchmark", "-s", socket, "--csv", "-c", "10", "-n", "60000", "-t", "set").Output()
		_ = cmd.Process.Signal(os.Interrupt)
		_ = cmd.Wait()
		rate := regexp.MustCompile(`"SET","([\d.]+)"`).FindSubmatch(out)
		if said := output.String(); rate == nil || tool[0] != "sleep" && (!strings.Contains(said, "fdatasync") || strings.Contains(said, "ended early")) {
			b.Fatalf("%v, %s; %s said:\n%.2000s", err, out, tool[0], said)
		}
		perSecond, _ := strconv.ParseFloat(string(rate[1]), 64)
		return perSecond
	}
	for b.Loop() {
		rates := make([][]float64, len(tools))
		for range turns {
			for i, tool := range tools {
				rates[i] = append(rates[i], throughput(tool))
			}
		}
		median := func(tool int) float64 { return slices.Sorted(slices.Values(rates[tool]))[turns/2] }
		b.ReportMetric(median(0), "ops/s")
		b.ReportMetric(100*median(1)/median(0), "%kept")
		b.ReportMetric(100*median(2)/median(0), "perf-%kept")
	}
}
