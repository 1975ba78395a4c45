package trace

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/driver/internal/module"
	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// kernelTest runs a test under the kernel engine alone.
func kernelTest(t *testing.T, test func(t *testing.T)) {
	t.Parallel()
	underKernel(t, test)
}

// traceProcess traces a running process while act runs, or until the run ends by itself if act is nil.
func traceProcess(t *testing.T, target Target, o Options, act func()) traced {
	t.Helper()
	target.Engine = Kernel
	target.MaxHold = time.Minute // The machine may be crowded.
	tracer, err := New(target, o)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(patiently(t))
	defer cancel()
	var got traced
	done := make(chan struct{})
	go func() {
		defer close(done)
		got.err = tracer.Run(ctx, func(round stacks.Round) error {
			got.samples = append(got.samples, round.Samples...)
			return nil
		})
	}()
	if act != nil {
		testproc.Eventually(t, "the probes are in place", tracer.Begun)
		act()
		cancel()
	}
	<-done
	got.info = tracer.Info()
	return got
}

func TestEveryHitOfATightLoopHasItsCaller(t *testing.T) {
	kernelTest(t, func(t *testing.T) {
		for _, flag := range []string{"-fomit-frame-pointer", "-fno-omit-frame-pointer"} {
			got := mustTrace(t, Options{At: []string{"leaf"}}, testproc.Build(t, "testdata/hot.c", flag), "20000")
			wantCounts(t, got.count(caller), map[string]int{"rare_caller": 5000, "usual_caller": 15000})
			if got.info.Truncated > 0 {
				t.Errorf("%d stacks are incomplete", got.info.Truncated)
			}
		}
	})
}

func TestValuesAreReadWhereverTheyLie(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		o := Options{At: []string{"store"}, If: "request->weight > 0.25", Returns: true, Captures: []stacks.Capture{
			{Name: "indexed", Function: "store", Expression: "names[slot]"},
			{Name: "struct", Function: "store", Expression: "*pair"},
			{Name: "caller", Function: "serve", Expression: "request->path"},
			{Name: "global", Expression: "names[0]"},
		}}
		got := mustTrace(t, o, testproc.Build(t, "testdata/values.c"))
		wantCounts(t, got.count(func(s stacks.Sample) string { return fmt.Sprint(s.Vars, s.Call.Value) }), map[string]int{
			"map[caller:two global:zero indexed:one struct:{a = 1, b = -1}]REFUSED":  1,
			"map[caller:one global:zero indexed:two struct:{a = 2, b = -2}]TAKEN":    1,
			"map[caller:zero global:zero indexed:three struct:{a = 3, b = -3}]TAKEN": 1,
		})
	})
}

func TestArgumentsOfAFunctionWithoutDebugInfo(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		o := Options{At: []string{"store"}, If: "(int) $arg1 >= 2", Captures: []stacks.Capture{
			{Name: "slot", Function: "store", Expression: "(int) $arg1"},
			{Name: "path", Function: "store", Expression: "*(char **) $arg2"},
		}}
		got := mustTrace(t, o, testproc.Build(t, "testdata/values.c", "-s", "-rdynamic"))
		wantCounts(t, got.count(func(s stacks.Sample) string { return s.Vars["slot"] + s.Vars["path"] }), map[string]int{"2one": 1, "3zero": 1})
	})
}

// Each term is true for just one n, by operators that the kernel has to get right.
func TestKernelEvaluatesConditionsAsCDoes(t *testing.T) {
	kernelTest(t, func(t *testing.T) {
		condition := "(n - 7) / 2 == -3 && (n - 7) % 2 == -1 || n * 3 == 9 || (n << 2 | 1) == 21 || (-n >> 1) == -4 && (n & 1) || " +
			"(unsigned long) n / 4 == 2 && (n ^ 1) == 8 || (n > 12 ? ~n == -14 : 0) || 5 / (n - 15) == 9"
		o := Options{At: []string{"leaf"}, If: condition, Captures: []stacks.Capture{{Name: "n", Function: "leaf", Expression: "n"}}}
		got := mustTrace(t, o, testproc.Build(t, "testdata/hot.c"), "16")
		wantCounts(t, got.count(func(s stacks.Sample) string { return s.Vars["n"] }), map[string]int{"0": 1, "3": 1, "5": 1, "7": 1, "9": 1, "13": 1})
		if notes := strings.Join(got.info.Notes, "\n"); notes != "hits in leaf were not counted where the condition could not be evaluated" {
			t.Errorf("only 15 divides by zero, and gdb was not needed, but the notes are %q", notes)
		}
	})
}

func TestReturnsLeaveGoroutinesWhole(t *testing.T) {
	kernelTest(t, func(t *testing.T) {
		got := mustTrace(t, Options{At: []string{"main.descend"}, Returns: true}, testproc.Build(t, "testdata/goroutines/main.go"))
		if got.output != "[210 210 210 210]\n" || len(got.samples) != 4*21 {
			t.Errorf("%d calls gave %q", len(got.samples), got.output)
		}
	})
}

// The variants of memset begin with an AVX instruction, which the kernel would not run under a uprobe.
func TestProbedMemsetStillSetsMemory(t *testing.T) {
	kernelTest(t, func(t *testing.T) {
		got := mustTrace(t, Options{At: []string{"memset"}}, testproc.Build(t, "testdata/memset.c", "-fno-builtin"))
		if calls := got.count(caller)["fill"]; calls != 3 || got.output != strings.Repeat("a", 100)+strings.Repeat("b", 100)+strings.Repeat("c", 100) {
			t.Errorf("%d calls gave %q", calls, got.output)
		}
	})
}

// hasOriginalCode says whether a process has its program's code as it is in the file.
func hasOriginalCode(t *testing.T, pid int) bool {
	cache := module.NewCache()
	defer cache.Close()
	space := cache.NewSpace(pid)
	defer space.Close()
	space.Reload()
	m := space.Mappings()[0]
	text := m.Module.ELF().Section(".text")
	want, err := text.Data()
	got := make([]byte, len(want))
	if err != nil || proc.ReadMemory(pid, text.Addr+m.Bias, got) != len(got) {
		t.Fatalf("cannot read the code of %d: %v", pid, err)
	}
	return bytes.Equal(got, want)
}

func TestOnlyTheTargetGetsProbesAndOnlyForTheRun(t *testing.T) {
	kernelTest(t, func(t *testing.T) {
		program := testproc.Build(t, "testdata/busy.c")
		target, bystander := testproc.Start(t, program), testproc.Start(t, program)
		got := traceProcess(t, Target{PID: target.PID}, Options{At: []string{"rare"}}, func() {
			if answers := target.Ask("rare") + bystander.Ask("rare") + target.Ask("exec") + target.Ask("rare"); answers != "okokreadyok" {
				t.Error(answers)
			}
			if hasOriginalCode(t, target.PID) || !hasOriginalCode(t, bystander.PID) {
				t.Error("the probe is not in the target alone")
			}
		})
		if got.err != nil || len(got.samples) != 2 || !hasOriginalCode(t, target.PID) {
			t.Errorf("%v, %d hits, or a probe is left", got.err, len(got.samples))
		}
	})
}

func TestChildrenThatAProcessHasAlready(t *testing.T) {
	kernelTest(t, func(t *testing.T) {
		p := testproc.Start(t, testproc.Build(t, "testdata/pool.c"))
		ask := func() { p.Ask("") }
		got := traceProcess(t, Target{PID: p.PID}, Options{At: []string{"work"}}, ask)
		wantNote(t, got.info, "only with --children")
		got = traceProcess(t, Target{PID: p.PID, Children: true}, Options{At: []string{"work"}}, ask)
		if got.err != nil || len(got.samples) != 1 || got.samples[0].Thread.PID == p.PID || len(got.info.Notes) > 0 {
			t.Errorf("%v, %d hits, notes %q", got.err, len(got.samples), got.info.Notes)
		}
	})
}

func TestHotFunctionEndsTheTraceOfARunningProcess(t *testing.T) {
	kernelTest(t, func(t *testing.T) {
		p := testproc.Start(t, testproc.Build(t, "testdata/hot.c"))
		got := traceProcess(t, Target{PID: p.PID, MaxPause: 0.01}, Options{At: []string{"leaf"}, If: "n < 0"}, nil)
		wantNote(t, got.info, "more than 1% of its time")
		if got.err != nil || !hasOriginalCode(t, p.PID) {
			t.Errorf("%v, or a probe is left", got.err)
		}
	})
}

func TestBudgetIsOfEachThreadAndEachSecond(t *testing.T) {
	budget := pauseBudget{share: 0.1}
	start := time.Now()
	var got []bool
	for _, charge := range []struct{ tid, at, lost int }{{1, 0, 60}, {2, 100, 60}, {1, 900, 40}, {1, 1000, 60}, {1, 1500, 41}} {
		got = append(got, budget.allows(charge.tid, start.Add(time.Duration(charge.at)*time.Millisecond), time.Duration(charge.lost)*time.Millisecond))
	}
	if !slices.Equal(got, []bool{true, true, true, true, false}) {
		t.Error(got)
	}
}

// With their probes left in, these calls would outlast the test even at 1 µs a hit.
func TestCoverLetsHotCodeRunFree(t *testing.T) {
	kernelTest(t, func(t *testing.T) {
		coverage, _ := mustCover(t, CoverOptions{}, testproc.Build(t, "testdata/hot.c"), "20000000")
		if ran := names(coverage.Processes[0].Ran); ran != "down leaf main now rare_caller usual_caller" || coverage.Info.Ended != "the process exited" {
			t.Errorf("ran %s until %s", ran, coverage.Info.Ended)
		}
	})
}

func TestCoverFallsBackOnWhatAStrippedProgramExports(t *testing.T) {
	kernelTest(t, func(t *testing.T) {
		coverage, _ := mustCover(t, CoverOptions{}, testproc.Build(t, "testdata/values.c", "-s", "-rdynamic"))
		if ran := names(coverage.Processes[0].Ran); ran != "main serve store" {
			t.Errorf("ran %s", ran)
		}
		wantNote(t, coverage.Info, "only the functions that it exports")
	})
}

func TestJobControlStillStopsACommand(t *testing.T) {
	kernelTest(t, func(t *testing.T) {
		script := `(until grep -q '^State:.[tT]' /proc/$$/status; do :; done; sleep 0.1; echo stopped; kill -CONT $$) & kill -STOP $$; echo continued`
		got := traceCommand(t, Options{At: []string{"kill"}}, exec.Command("sh", "-c", script))
		if got.err != nil || got.output != "stopped\ncontinued\n" || len(got.samples) != 2 {
			t.Errorf("%v, %d hits, output %q", got.err, len(got.samples), got.output)
		}
	})
}
