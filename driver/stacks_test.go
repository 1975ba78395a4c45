package driver_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// threadRoot matches libc's two frames, whether it has symbols or not.
const threadRoot = `[^;]*(clone|libc)[^;]*;[^;]+;start;`

func TestHardStacksAreWhole(t *testing.T) {
	t.Parallel()
	const handled = `signalled;.*;\[signal handler\];handler;rest`
	shapes := map[string]string{
		"inlined":   threadRoot + `inlined;outer;inner;rest`,
		"alloca":    threadRoot + `with_alloca;rest`,
		"realigned": threadRoot + `realigned;rest`,
		"large":     threadRoot + `large;rest`,
		"signalled": threadRoot + handled,
		"altstack":  threadRoot + `altstack;` + handled,
		"coroutine": `[^;]*(context|libc)[^;]*;coroutine_body;rest`,
		"bare":      threadRoot + `calls_bare;bare;rest`,
		"smashed":   `\[truncated\];(start;)?smashed;smash;rest`, // On arm64 a return address lies below the variables.
	}
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		for _, suffix := range []string{"", "-asleep"} {
			var args []string
			for name := range shapes {
				args = append(args, name+suffix)
			}
			t.Run("threads"+suffix, func(t *testing.T) {
				got := sample(t, brisk(start(t, "shapes.c", args...), engine, 5))
				if incomplete := got.count(`^smashed|: \[lost\]$`); got.info.Truncated != incomplete {
					t.Errorf("%d stacks are counted as truncated, want %d", got.info.Truncated, incomplete)
				}
				for name, want := range shapes {
					got.matching("^"+name+": ").expect(t, 1, "^"+name+": "+want)
				}
			})
		}
	})
}

func TestInlinedFramesHaveTheirOwnLines(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile(testproc.Source("shapes.c"))
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(string(source), "\n")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		got := sample(t, brisk(start(t, "shapes.c", "inlined-asleep"), engine, 1)).matching("^inlined")
		for i, f := range got.samples[0].Stack.Frames()[3:6] {
			if !strings.HasSuffix(lines[f.Line-1], "the line of "+f.Name) || filepath.Base(f.File) != "shapes.c" || f.Inlined != (i > 0) || len(f.BuildID) != 40 {
				t.Errorf("frame %+v", *f)
			}
		}
	})
}

func TestDeepRecursionKeepsRootAndLeaf(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		got := sample(t, brisk(start(t, "shapes.c", "deep"), engine, 1)).matching("^deep")
		got.expect(t, 1, "^deep: "+threadRoot+`deep;(recurse;)+\[frames omitted\];(recurse;)+rest`)
		if depth := got.samples[0].Stack.Depth(); depth != 1025 {
			t.Errorf("depth %d", depth)
		}
	})
}

// A single round has only the rehearsals before it in which to learn how much of a stack to copy.
func TestEveryDumpOfADeepStackIsWhole(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	o := withoutGDB(start(t, "shapes.c", "deep"), 1)
	o.Engine = driver.Kernel
	for range 10 {
		got := sample(t, o).matching("^deep")
		got.expect(t, 1, `^deep: .*;start;deep;(recurse;)+\[frames omitted\];(recurse;)+rest`)
	}
}

func TestThreadStuckInVforkHoldsNothingUp(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "shapes.c", "vforked", "alloca")
		awaitStates(t, p.PID, "D")
		got := sample(t, brisk(p, engine, 20))
		got.matching("^vforked").expect(t, 1, threadRoot+"vforked;[^;]*vfork$")
		if got.count("^vforked") != 20 || got.count("with_alloca;rest") != 20 {
			t.Errorf("not every round has every thread:\n%v", got)
		}
	})
}

func TestMainThreadHasExited(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "shapes.c", "inlined", "alloca-asleep", "main-exits")
		awaitStates(t, p.PID, "^Z")
		got := sample(t, brisk(p, engine, 5))
		if got.expect(t, 1, threadRoot+".*rest"); len(got.samples) != 10 {
			t.Errorf("%d samples", len(got.samples))
		}
	})
}

func TestJITFramesAreNamedFromThePerfMap(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "shapes.c", "jit")
		defer os.Remove(fmt.Sprintf("/tmp/perf-%d.map", p.PID))
		sample(t, brisk(p, engine, 5)).matching("^jit").expect(t, 1, "^jit: "+threadRoot+"jit;jit outer;jit inner;rest")
	})
}

func TestCodeThatIsMappedTwice(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "shapes.c", "remapped")
		sample(t, brisk(p, engine, 5)).matching("^remapped").expect(t, 1, "^remapped: "+threadRoot+"remapped;relay;rest")
	})
}

func TestMuslWithoutCFI(t *testing.T) {
	t.Parallel()
	const libc, thread = `(\[libc.so\];?)+`, `^\w+: \[libc.so\];\[libc.so\];start;`
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := testproc.Start(t, testproc.BuildWith(t, "musl-gcc", testproc.Source("shapes.c")), "mixed", "realigned-asleep", "signalled-asleep")
		r := begin(t, brisk(p, engine, 0))
		r.awaitStops(100)
		got := r.stop()
		got.matching("^shapes").expect(t, 0.9, `: _start;\[libc.so\];main;pause;`+libc+`$`)
		got.matching("^realigned").expect(t, 0.9, thread+`realigned;rest;pause;`+libc+`$`)
		got.matching("^signalled").expect(t, 0.9, thread+`signalled;raise;\[libc.so\];\[signal handler\];handler;rest;pause;`+libc+`$`)
		got.matching("^mixed").expect(t, 0.9, thread+`mixed($|;(snprintf|qsort|raise|clock_gettime|use|\[shapes\]|\w+@plt))`)
	})
}

func TestNode(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "node")
	const script = `function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) }
		function serve() { for (let i = 0; ; i++) { fib(25); if (i == 20) require("fs").writeSync(1, "ready\n") } }
		serve()`
	cmd := exec.Command("node", "--perf-basic-prof", "-e", script)
	cmd.Dir = t.TempDir()
	p := testproc.StartCommand(t, cmd)
	defer os.Remove(fmt.Sprintf("/tmp/perf-%d.map", p.PID))
	p.Line()
	o := brisk(p, driver.Snapshot, 100)
	o.Selection.TIDs = []int{p.PID}
	sample(t, o).expect(t, 0.9, `: _start;.*node::Start.*fib .*;.*fib `)
}

func TestLanguagesAndBuilds(t *testing.T) {
	testproc.SkipIfShort(t, "several seconds")
	for _, c := range []struct {
		name, compiler, source, want string
		flags                        []string
	}{
		{name: "C++", compiler: "g++", source: "work.cc", want: `_start;.*;main;shop::Index<long>::run\(int, std::.*string.* const&\)`},
		{name: "Rust", compiler: "rustc", source: "work.rs", want: `_start;.*;work::main;work::index`},
		{name: "Go", compiler: "go", source: "work.go", want: `: runtime.goexit;runtime.main;main.main;main.\(\*index\).fill`},
		{name: "stripped Go", compiler: "go", source: "work.go", flags: []string{"-ldflags=-s -w"}, want: `: runtime.goexit;runtime.main;main.main;main.\(\*index\).fill`},
		{name: "stripped", compiler: "gcc", source: "split.c", flags: []string{"-s"}, want: `: \[split\];.*;\[split\];\[split\]`},
		{name: "musl", compiler: "musl-gcc", source: "split.c", flags: []string{"-static"}, want: `: _start;libc_start_main_stage2;main;`},
	} {
		t.Run(c.name, func(t *testing.T) {
			everyEngine(t, func(t *testing.T, engine driver.Engine) {
				p := testproc.Start(t, testproc.BuildWith(t, c.compiler, testproc.Source(c.source), c.flags...))
				o := brisk(p, engine, 60)
				o.Selection.State = stacks.Running
				sample(t, o).expect(t, map[bool]float64{true: 0.2, false: 0.7}[c.compiler == "go"], c.want)
			})
		})
	}
}

func TestUnnamedFramesHaveTheirFunctionsStart(t *testing.T) {
	t.Parallel()
	named := build(t, "shapes.c")
	stripped := filepath.Join(t.TempDir(), "stripped")
	command(t, "strip", "-o", stripped, named)
	symbols := command(t, "nm", named)
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		got := sample(t, brisk(testproc.Start(t, stripped, "alloca-asleep"), engine, 1))
		for i, f := range got.matching("^alloca").samples[0].Stack.Frames()[2:5] {
			if want := fmt.Sprintf("%016x T %s\n", f.Offset, []string{"start", "with_alloca", "rest"}[i]); !strings.Contains(symbols, want) || f.Name != "" {
				t.Errorf("frame %+v is not %s", *f, want)
			}
		}
		if !slices.ContainsFunc(got.info.Notes, func(note string) bool {
			return strings.Contains(note, "lack of symbols in") && strings.Contains(note, "stripped")
		}) {
			t.Errorf("notes %q", got.info.Notes)
		}
	})
}

func Test32BitProcessFallsToGDB(t *testing.T) {
	t.Parallel()
	p := testproc.Start(t, build(t, "shapes.c", "-m32"), "inlined", "alloca-asleep", "nested-asleep")
	got := sample(t, brisk(p, driver.Auto, 10))
	got.matching("^inlined").expect(t, 1, threadRoot+"inlined;outer;inner;rest")
	got.matching("^alloca").expect(t, 1, threadRoot+"with_alloca;rest")
	got.matching("^nested").expect(t, 1, threadRoot+`nested;(recurse;)+\[frames omitted\];(recurse;)+rest`)
	if got.info.Engine != "gdb" {
		t.Errorf("engine %s", got.info.Engine)
	}
	if _, err := driver.Open(brisk(p, driver.Snapshot, 1)); err == nil || !strings.Contains(err.Error(), "32-bit") {
		t.Errorf("the snapshot engine gave %v", err)
	}
}

func command(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, out)
	}
	return string(out)
}
