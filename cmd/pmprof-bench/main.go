// Command pmprof-bench measures pmprof beside its peers, from inside their targets, and prints the
// tables of docs/performance.md. Run it as root from the project's top folder, on an idle machine.
// Arguments pick parts; without any it runs all but "memory", which takes ten minutes.
package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

var parts = map[string]func(*bench){
	"stall": (*bench).stall, "throughput": (*bench).throughput, "redis": (*bench).redisThroughput, "calls": (*bench).calls,
	"scale": (*bench).scale, "memory": (*bench).memory, "shares": (*bench).shares, "perf": (*bench).perf, "cpu": (*bench).cpu,
	"switches": (*bench).switches,
}

// bench holds the programs that it built.
type bench struct {
	folder string
	// window is how long one profiler is measured.
	window time.Duration
	// engines are those to measure, where a table has a column or a row for each.
	engines []string
	// started holds every process that it started.
	started []*exec.Cmd
}

// failure carries an error to main: a benchmark has nothing to do about one but to clean up and end.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func main() {
	b := &bench{}
	flag.DurationVar(&b.window, "window", 5*time.Second, "how long to measure each profiler")
	engines := flag.String("engines", "kernel,snapshot,gdb", "the engines to measure")
	flag.Parse()
	b.engines = strings.Split(*engines, ",")
	names := flag.Args()
	if len(names) == 0 {
		names = []string{"shares", "perf", "cpu", "stall", "throughput", "switches", "redis", "calls", "scale"}
	}
	if err := b.run(names); err != nil {
		fmt.Fprintln(os.Stderr, "pmprof-bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(names []string) (err error) {
	for _, name := range names {
		if parts[name] == nil {
			return fmt.Errorf("there is no part %q; choose from %v", name, slices.Sorted(maps.Keys(parts)))
		}
	}
	if b.folder, err = os.MkdirTemp("", "pmprof-bench-"); err != nil {
		return err
	}
	defer func() {
		for _, cmd := range b.started {
			_ = cmd.Process.Kill()
		}
		_ = os.RemoveAll(b.folder)
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause
		default:
			panic(cause)
		}
	}()
	b.build()
	for _, name := range names {
		parts[name](b)
	}
	return nil
}

func (b *bench) build() {
	output(exec.Command("go", "build", "-o", b.path("pmprof"), "./cmd/pmprof"))
	for _, source := range []string{
		"cmd/pmprof-bench/testdata/stall.c", "cmd/pmprof-bench/testdata/floor.c",
		"internal/testproc/testdata/victim.c", "internal/testproc/testdata/handover.c",
	} {
		output(exec.Command("gcc", "-O2", "-fomit-frame-pointer", "-g", "-pthread", "-o", b.path(strings.TrimSuffix(filepath.Base(source), ".c")), source))
	}
}

func (b *bench) path(name string) string { return filepath.Join(b.folder, name) }

func output(cmd *exec.Cmd) string {
	out, err := cmd.CombinedOutput()
	if err != nil {
		check(fmt.Errorf("%s: %w\n%s", cmd, err, out))
	}
	return string(out)
}

// engineColumns returns the first columns of a table, and then one for each engine.
func (b *bench) engineColumns(first ...any) []any {
	for _, engine := range b.engines {
		first = append(first, engine+" engine")
	}
	return first
}

// table starts a Markdown table.
func table(title string, columns ...any) {
	fmt.Printf("\n%s\n\n", title)
	row(columns...)
	fmt.Println(strings.Repeat("|---", len(columns)) + "|")
}

func row(cells ...any) {
	for _, cell := range cells {
		fmt.Printf("| %v ", cell)
	}
	fmt.Println("|")
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

func megabytes(bytes int64) string { return fmt.Sprintf("%d MB", (bytes+5e5)/1e6) }

// brief writes a time with three digits.
func brief(d time.Duration) string {
	switch {
	case d >= time.Second:
		return fmt.Sprintf("%.3g s", d.Seconds())
	case d >= time.Millisecond:
		return fmt.Sprintf("%.3g ms", d.Seconds()*1e3)
	}
	return fmt.Sprintf("%.3g µs", d.Seconds()*1e6)
}
