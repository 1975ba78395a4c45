package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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

// BenchmarkTraceHit gives the cost of a hit beside that of a gdb script which prints a backtrace.
// The cost of starting is taken out of both, by runs with a single hit.
func BenchmarkTraceHit(b *testing.B) {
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
			args := append([]string{testproc.Pmprof(b), "trace", "--at", "leaf"}, flags...)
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

// BenchmarkCoverFunctions gives the time to cover 5,000 functions beside that of a gdb script with a
// tbreak for each name, which takes minutes.
func BenchmarkCoverFunctions(b *testing.B) {
	const functions = 5000
	var definitions, calls, breakpoints strings.Builder
	for i := range functions {
		fmt.Fprintf(&definitions, "void f%d(void) { sink += %[1]d; }\n", i)
		fmt.Fprintf(&calls, "f%d();\n", i)
		fmt.Fprintf(&breakpoints, "tbreak f%d\n", i)
	}
	source := "volatile int sink;\n" + definitions.String() + "int main(void) {\n" + calls.String() + "return 0;\n}\n"
	program, pmprof := testproc.Build(b, traceBenchFile(b, "many.c", source), "-fno-inline"), testproc.Pmprof(b)
	script := traceBenchFile(b, "cover.gdb", breakpoints.String()+"run\nwhile $_isvoid($_exitcode)\ncontinue\nend\n")
	for b.Loop() {
		ours := traceBenchTime(b, "\n  f", functions, pmprof, "cover", "--", program)
		plain := traceBenchTime(b, "\n\nTemporary breakpoint ", functions, traceBenchGDB(script, program)...)
		b.ReportMetric(ours.Seconds(), "s")
		b.ReportMetric(plain.Seconds(), "gdb-s")
		b.ReportMetric(ours.Seconds()/plain.Seconds(), "x-gdb")
	}
}
