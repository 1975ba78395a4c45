package trace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// underBothEngines runs a test once for each engine. The helpers of this file then use that engine.
func underBothEngines(t *testing.T, test func(t *testing.T)) {
	t.Parallel()
	underKernel(t, test)
	t.Run(string(GDB), func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

func underKernel(t *testing.T, test func(t *testing.T)) {
	t.Run(string(Kernel), func(t *testing.T) {
		testproc.SkipIfShort(t, "root")
		t.Parallel()
		test(t)
	})
}

// engineOf returns the engine that a test runs under, which is gdb unless it says otherwise.
func engineOf(t *testing.T) Engine {
	if slices.Contains(strings.Split(t.Name(), "/"), string(Kernel)) {
		return Kernel
	}
	return GDB
}

// traced is how a traced command went.
type traced struct {
	// samples are in the order in which they began.
	samples []stacks.Sample
	info    stacks.Info
	err     error
	output  string
	status  int
}

func traceCommand(t *testing.T, o Options, cmd *exec.Cmd) traced {
	t.Helper()
	return traceTarget(t, o, Target{Command: cmd, Engine: engineOf(t)})
}

func traceTarget(t *testing.T, o Options, target Target) traced {
	t.Helper()
	var output bytes.Buffer
	cmd := target.Command
	cmd.Stdout = &output
	tracer, err := New(target, o)
	if err != nil {
		t.Fatal(err)
	}
	var rounds []stacks.Round
	got := traced{err: tracer.Run(patiently(t), func(round stacks.Round) error {
		rounds = append(rounds, round)
		return nil
	})}
	if cmd.Process != nil {
		_ = cmd.Wait()
		got.status = cmd.ProcessState.ExitCode()
	}
	slices.SortStableFunc(rounds, func(a, b stacks.Round) int { return int(a.Time - b.Time) })
	for _, round := range rounds {
		got.samples = append(got.samples, round.Samples...)
	}
	got.info, got.output = tracer.Info(), output.String()
	return got
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// mustTrace is traceCommand for a run that must go well.
func mustTrace(t *testing.T, o Options, program string, args ...string) traced {
	t.Helper()
	got := traceCommand(t, o, exec.Command(program, args...))
	if got.err != nil || got.status != 0 {
		t.Fatalf("status %d, %v, notes %q", got.status, got.err, got.info.Notes)
	}
	return got
}

// count tallies the samples by a key.
func (r traced) count(key func(stacks.Sample) string) map[string]int {
	counts := map[string]int{}
	for _, s := range r.samples {
		counts[key(s)]++
	}
	return counts
}

func leaf(s stacks.Sample) string   { return s.Stack.Leaf().ShortName() }
func caller(s stacks.Sample) string { return s.Stack.Parent().Leaf().ShortName() }

func wantCounts(t *testing.T, got, want map[string]int) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Errorf("counted %v, want %v", got, want)
	}
}

func wantNote(t *testing.T, info stacks.Info, part string) {
	t.Helper()
	if !strings.Contains(strings.Join(info.Notes, "\n"), part) {
		t.Errorf("no note says %q: %q", part, info.Notes)
	}
}

var familyCalls = map[string]int{
	"thread_a": 10, "thread_b": 20, "thread_c": 30, "thread_d": 40, "child_a": 5, "child_b": 6, "child_c": 7, "after_exec": 8,
}

func TestCountsAndValuesAreExactAcrossThreadsAndChildren(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		o := Options{At: []string{"square"}, Returns: true, Captures: []stacks.Capture{{Name: "n", Function: "square", Expression: "n"}}}
		got := mustTrace(t, o, testproc.Build(t, "testdata/family.c"))
		wantCounts(t, got.count(caller), familyCalls)
		for _, s := range got.samples {
			n, _ := strconv.Atoi(s.Vars["n"])
			if s.Call == nil || !s.Call.Returned || n == 0 || s.Call.Value != strconv.Itoa(n*n) {
				t.Fatalf("square(%s) from %s: %+v", s.Vars["n"], caller(s), s.Call)
			}
		}
		threads := got.count(func(s stacks.Sample) string { return fmt.Sprint(s.Thread.TID) })
		processes := got.count(func(s stacks.Sample) string { return fmt.Sprint(s.Thread.PID) })
		if len(threads) != 7 || len(processes) != 4 || len(got.info.Processes) != 6 {
			t.Errorf("threads %v, processes %v, %v", threads, processes, got.info.Processes)
		}
		if info := got.info; got.output != "34850\n" || info.Engine != "trace" || info.Samples != 126 || info.Truncated != 0 || len(info.Notes) != 0 {
			t.Errorf("output %q, info %+v", got.output, info)
		}
	})
}

func TestStopsInSignalHandlersRepeatNoHit(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		got := mustTrace(t, Options{At: []string{"work", "handle"}}, testproc.Build(t, "testdata/signals.c"))
		counts := got.count(leaf)
		if want := fmt.Sprintf("%d %d\n", counts["work"], counts["handle"]); got.output != want {
			t.Errorf("it made %q calls, and %q were counted", got.output, want)
		}
	})
}

// The shell lacks the function, and between the runs no process has it.
func TestProgramsThatAScriptRuns(t *testing.T) {
	testproc.SkipIfShort(t, "sys/sdt.h")
	underBothEngines(t, func(t *testing.T) {
		program := testproc.Build(t, "testdata/family.c")
		got := mustTrace(t, Options{At: []string{"square", "/^after_/"}}, "sh", "-c", `"$0" again; /bin/true; "$0" again`, program)
		wantCounts(t, got.count(leaf), map[string]int{"square": 16, "after_exec": 2})

		got = mustTrace(t, Options{At: []string{"/^plugin_step$/"}}, "sh", "-c", `"$0" "$1"; exec "$0" "$1"`,
			testproc.Build(t, "testdata/host.c"), buildPlugin(t, "libplugin.so"))
		wantCounts(t, got.count(leaf), map[string]int{"plugin_step": 4})
	})
}

func buildPlugin(t *testing.T, name string) string {
	t.Helper()
	built, err := os.ReadFile(testproc.Build(t, "testdata/plugin.c", "-shared", "-fPIC"))
	path := filepath.Join(t.TempDir(), name)
	if err = errors.Join(err, os.WriteFile(path, built, 0o755)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEachKindOfPlace(t *testing.T) {
	testproc.SkipIfShort(t, "sys/sdt.h")
	underBothEngines(t, func(t *testing.T) {
		plugin := buildPlugin(t, "libplugin.so")
		o := Options{
			At:       []string{"host.c:9", "usdt:host:round", "plugin_run", "/^plugin_(load|step)$/", "absent"},
			Captures: []stacks.Capture{{Name: "round", Function: "main", Expression: "$_probe_arg0"}, {Name: "x", Function: "lookup", Expression: "nothing"}},
		}
		got := mustTrace(t, o, testproc.Build(t, "testdata/host.c"), plugin, plugin)
		wantCounts(t, got.count(func(s stacks.Sample) string { return leaf(s) + s.Vars["round"] }),
			map[string]int{"lookup": 4, "main0": 1, "main1": 1, "main2": 1, "plugin_run": 2, "plugin_load": 2, "plugin_step": 4})
		wantNote(t, got.info, "absent: no program or library had it")
		wantNote(t, got.info, "capture x had no value in 4 of its reads")
		if last := got.samples[len(got.samples)-1].Stack.Leaf(); last.Module != plugin || last.BuildID == "" || last.Line != 4 {
			t.Errorf("the last leaf is %+v", last)
		}
	})
}

func TestConditionThatCannotBeEvaluatedIsNoHit(t *testing.T) {
	testproc.SkipIfShort(t, "sys/sdt.h")
	underBothEngines(t, func(t *testing.T) {
		o := Options{At: []string{"lookup", "main"}, If: "*slot >= 2", Captures: []stacks.Capture{{Name: "key", Function: "lookup", Expression: "key"}}}
		got := mustTrace(t, o, testproc.Build(t, "testdata/host.c"))
		wantCounts(t, got.count(func(s stacks.Sample) string { return s.Vars["key"] }), map[string]int{"pear": 2})
		wantNote(t, got.info, "could not be evaluated")
		wantNote(t, got.info, "makes no sense")
	})
}

func TestConditionOnAProbe(t *testing.T) {
	testproc.SkipIfShort(t, "sys/sdt.h")
	underBothEngines(t, func(t *testing.T) {
		got := mustTrace(t, Options{At: []string{"usdt:round"}, If: "$_probe_arg0 != 1"}, testproc.Build(t, "testdata/host.c"))
		wantCounts(t, got.count(leaf), map[string]int{"main": 2})
	})
}

func TestCommandRunsOnAfterTheLastHit(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		got := mustTrace(t, Options{At: []string{"square"}, MaxHits: 15, Returns: true}, testproc.Build(t, "testdata/family.c"))
		wantCounts(t, got.count(func(s stacks.Sample) string { return fmt.Sprint(s.Call.Returned) }), map[string]int{"true": 15})
		if got.output != "34850\n" || got.info.Ended != "the last hit was taken" {
			t.Errorf("output %q, ended as %s", got.output, got.info.Ended)
		}
	})
}

func TestSpawnsAndAnExitAmidBusyThreads(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		cmd := exec.Command(testproc.Build(t, "testdata/busy.c"))
		cmd.Stdin = strings.NewReader("spawn\nspawn\nfork\nspawn\n")
		got := traceCommand(t, Options{At: []string{"work"}}, cmd)
		if got.err != nil || got.status != 0 || got.output != "ready\nok\nok\nok\nok\n" || got.info.Ended != "the process exited" {
			t.Errorf("status %d, %v, output %q, %s", got.status, got.err, got.output, got.info.Ended)
		}
	})
}

func TestFunctionThatTheCompilerSplitCountsOnce(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		program := testproc.Build(t, "testdata/split.c")
		if code, _ := os.ReadFile(program); !bytes.Contains(code, []byte("lookup.part.0")) {
			t.Fatal("gcc did not split the function")
		}
		wantCounts(t, mustTrace(t, Options{At: []string{"lookup"}}, program).count(leaf), map[string]int{"lookup": 3})
	})
}

func TestNoPlaceFoundIsAnError(t *testing.T) {
	testproc.SkipIfShort(t, "sys/sdt.h")
	underBothEngines(t, func(t *testing.T) {
		got := traceCommand(t, Options{At: []string{`lookup if 1`, `a"b`}}, exec.Command(testproc.Build(t, "testdata/host.c")))
		if got.err == nil || !strings.Contains(got.err.Error(), "no program or library had it") || got.status != 0 {
			t.Errorf("status %d, %v", got.status, got.err)
		}
	})
}

func TestCommandInheritsAndGetsWhatItWouldAlone(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		command := func() *exec.Cmd {
			cmd := exec.Command(testproc.Build(t, "testdata/self.c"), "a b", "", "$HOME *")
			cmd.Args[0], cmd.Env, cmd.Stdin = "other name", []string{"ODD-NAME=1", "LINES=3"}, strings.NewReader("input\n")
			return cmd
		}
		want, _ := command().Output()
		got := traceCommand(t, Options{At: []string{"count"}, Returns: true}, command())
		if got.err != nil || got.status != 42 || got.output != string(want) || len(got.samples) != 4 {
			t.Errorf("status %d, %v, %d hits, output:\n%s\nwant:\n%s", got.status, got.err, len(got.samples), got.output, want)
		}
	})
}

func TestCommandThatCannotRun(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		got := traceCommand(t, Options{At: []string{"main"}}, exec.Command("testdata/host.c"))
		if got.err == nil || got.err.Error() != "run testdata/host.c: permission denied" {
			t.Error(got.err)
		}
	})
}

func TestMistakesInOptions(t *testing.T) {
	for want, o := range map[string]Options{
		"say where":           {},
		"give a function":     {At: []string{"f\n-gdb-exit"}},
		"between slashes":     {At: []string{"^parse_.*"}},
		"no function's name":  {At: []string{"*0x401000"}},
		"missing closing":     {At: []string{"/(/"}},
		"a probe is":          {At: []string{"usdt:a b"}},
		"lines count from 1":  {At: []string{"a.c:0"}},
		"it assigns":          {At: []string{"f"}, If: "n = 1"},
		"is not allowed":      {At: []string{"f"}, Captures: []stacks.Capture{{Name: "x", Function: "f", Expression: "$_siginfo"}}},
		"only a function":     {At: []string{"a.c:3"}, Returns: true},
		"only narrow a regex": {At: []string{"f"}, Modules: []string{"libz"}},
		"cannot be negative":  {At: []string{"f"}, MaxHits: -1},
		"":                    {At: []string{"ns::operator|", "usdt::f", "main.(*T).M", "/src/a.c:3", "usdt:libstdcxx:throw"}},
	} {
		if err := o.Check(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v, want %q", o, err, want)
		}
	}
}

func FuzzPlaceStaysOneCommand(f *testing.F) {
	for _, seed := range []string{"f", "a.c:3", "/^f/", "usdt:a:b", `a" -c "b`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if w, err := parsePlace(text); err == nil && ((w.location+w.usdt == "") == (w.pattern == nil) || strings.ContainsAny(w.location+w.usdt, "\n\r\x00")) {
			t.Errorf("%q gives %+v", text, w)
		}
	})
}
