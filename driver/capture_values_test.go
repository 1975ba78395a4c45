package driver_test

import (
	"maps"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pmprof/driver"
	"pmprof/driver/trace"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// translated are captures of values.c, as FUNCTION:EXPRESSION, that need no gdb once they are compiled.
var translated = map[string]string{
	"start:path": "/index", "start:size": "10", "start:path + 1": "index", "start:*path@size/3": "/in",
	"outer:id": "-1234567890123", "outer:local[0] + local[2]": "40", "outer:label": "on stack", "outer:scale": "2.5",
	"outer:job->name": "first", "inner:job->name": "second", "inner:depth": "11", "outer:job->next->next->next->name": "second",
	"outer:job->small": "-3", "outer:job->wide": "5000", "outer:job->color": "BLUE", "inner:job->color": "NONE",
	"outer:job->ratio": "0.10000000000000001", "outer:job->share": "-1.50000005e-07", "outer:job->urgent": "true",
	"outer:job->letter": "113 'q'", "outer:job->byte": `200 '\310'`, "inner:job->byte": `0 '\000'`,
	"outer:job->negative": "-2", "outer:job->huge": "18446744073709551615", "outer:job->full": "abcd",
	"outer:job->text": "a \"quoted\" café\n", "outer:job->slice": "sliced", "inner:job->slice": "",
	"outer:job->small < 0 ? job->counts[1] : job->counts[2]": "8", "outer:(void *) job->absent": "0x0",
	":generation": "42", ":hidden * 2": "-14", ":first.next->name": "second", "leaf:generation % 5": "2",
	// gdb prints these, from the copy.
	"outer:job->point": "{x = 1, y = 2}", "outer:job->counts": "{0, 8, 9}", "outer:job->odd": "3",
}

var translatedFromCPP = map[string]string{
	"outer:job->brief": "short", "inner:job->lengthy": "too long to lie within the object", "outer:job->empty": "",
	"outer:job->view": "viewed", "outer:alias": "too long to lie within the object", "outer:amount": "8",
}

// beyondGDB are captures that gdb by itself cannot read, or reads in the wrong place.
var beyondGDB = map[string]string{":own_number": "77", "outer:own_text": "mine", "inner:own_number + depth": "88", ":optind": "31"}

// capturesOf names each capture after its text.
func capturesOf(texts map[string]string) (captures []stacks.Capture) {
	for text := range texts {
		function, expression, _ := strings.Cut(text, ":")
		captures = append(captures, stacks.Capture{Name: text, Function: function, Expression: expression})
	}
	return captures
}

// captureOnce returns the values of the last of a few samples, and the notes.
func captureOnce(t *testing.T, p *testproc.Process, engine driver.Engine, texts map[string]string) (map[string]string, string) {
	t.Helper()
	o := brisk(p, engine, 0)
	o.Captures = capturesOf(texts)
	r := begin(t, o)
	r.await(2, "leaf")
	got := r.stop()
	return got.samples[len(got.samples)-1].Vars, strings.Join(got.info.Notes, "\n")
}

// awaitValues samples until a sample has all the values. On a crowded machine the gdb engine's first come too late.
func awaitValues(t *testing.T, p *testproc.Process, engine driver.Engine, want map[string]string) (notes string) {
	t.Helper()
	o := brisk(p, engine, 0)
	o.Rate = 50
	o.Captures = capturesOf(want)
	r := begin(t, o)
	var got map[string]string
	defer func() {
		notes = strings.Join(r.stop().info.Notes, "\n")
		expectValues(t, notes, got, want)
	}()
	testproc.Eventually(t, "a sample has all values", func() bool {
		return slices.ContainsFunc(r.soFar().samples, func(s stacks.Sample) bool {
			got = s.Vars
			return len(got) == len(want)
		})
	})
	return ""
}

// askGDB returns the values that an attached gdb finds at a breakpoint in the leaf.
func askGDB(t *testing.T, program string, texts map[string]string) (values map[string]string) {
	t.Helper()
	command := exec.Command(program, "sleep")
	tracer, err := trace.New(trace.Target{Command: command}, trace.Options{At: []string{"leaf"}, MaxHits: 1, Captures: capturesOf(texts)})
	if err == nil {
		err = tracer.Run(t.Context(), func(round stacks.Round) error {
			values = round.Samples[0].Vars
			return nil
		})
	}
	if command.Process != nil {
		_ = command.Process.Kill()
		_ = command.Wait()
	}
	if err != nil {
		t.Fatal(err)
	}
	return values
}

func expectValues(t *testing.T, who string, got, want map[string]string) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if value, have := got[name]; !have || value != want[name] {
			t.Errorf("%s: %s is %q (present: %v), want %q", who, name, value, have, want[name])
		}
	}
}

func TestCompiledValuesAreThoseOfGDB(t *testing.T) {
	testproc.SkipIfShort(t, "several seconds")
	t.Parallel()
	for _, variant := range []string{
		"gcc", "gcc -O0 -no-pie sleep", "g++ -fno-omit-frame-pointer sleep", "clang++ -fstandalone-debug -std=c++17",
	} {
		t.Run(variant, func(t *testing.T) {
			build, sleeps := strings.CutSuffix(variant, " sleep")
			words := strings.Fields(build)
			want := maps.Clone(translated)
			if strings.HasSuffix(words[0], "++") {
				maps.Copy(want, translatedFromCPP)
			}
			var args []string
			if sleeps {
				args = []string{"sleep"}
			}
			program := testproc.BuildWith(t, words[0], "testdata/values.c", words[1:]...)
			expectValues(t, "gdb", askGDB(t, program, want), want)

			maps.Copy(want, beyondGDB)
			got, notes := captureOnce(t, testproc.Start(t, program, args...), driver.Snapshot, want)
			expectValues(t, "compiled", got, want)
			// A thread that is found waiting for a page shows no registers, and may run on before it can be stopped.
			notes = regexp.MustCompile(`capture .* in 1 of its reads: it needs a register that could not be read`).ReplaceAllString(notes, "")
			if strings.Contains(notes, "capture ") {
				t.Errorf("not every value was compiled, and there at once:\n%s", notes)
			}
		})
	}
}

func TestValuesThatAreNotThere(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := testproc.Start(t, testproc.Build(t, "testdata/values.c"), "sleep")
		reasons := map[string]string{
			"outer:$rdi":        "in a register that the function's callees need not save",
			"outer:job->absent": "null pointer",
			"nowhere:1":         "capture nowhere:1 had no value, because nowhere was on no stack",
		}
		if runtime.GOARCH == "arm64" {
			reasons["outer:$x0"] = reasons["outer:$rdi"]
			delete(reasons, "outer:$rdi")
		}
		values, notes := captureOnce(t, p, engine, reasons)
		for name, reason := range reasons {
			if value, have := values[name]; have || !regexp.MustCompile("(?m)^(capture "+regexp.QuoteMeta(name)+" .*)?"+reason).MatchString(notes) {
				t.Errorf("%s is %q (present: %v), and the notes should say %q:\n%s", name, value, have, reason, notes)
			}
		}
	})
}

func TestAnArgumentThatACalleeHasOverwritten(t *testing.T) {
	t.Parallel()
	program := testproc.BuildWith(t, "clang", "testdata/values.c")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		values, notes := captureOnce(t, testproc.Start(t, program, "sleep"), engine, map[string]string{"relay:path": ""})
		if value, have := values["relay:path"]; have && value != "/index" || !have && !strings.Contains(notes, "need not save") {
			t.Errorf("the value is %q, and the notes are: %s", value, notes)
		}
	})
}

func TestCaptureWithoutDebugInfo(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := testproc.Start(t, testproc.Build(t, "testdata/values.c", "-g0", "-s", "-rdynamic"), "sleep")
		// With its debug info, glibc calls that function __libc_pause.
		want := map[string]string{":(long) generation": "42", "pause:(long) generation + 1": "43"}
		awaitValues(t, p, engine, want)
	})
}

func TestCaptureOfALibrarysThreadLocal(t *testing.T) {
	t.Parallel()
	library := testproc.Build(t, "testdata/locals.c", "-shared", "-fPIC", "-ftls-model=initial-exec")
	p := testproc.Start(t, testproc.Build(t, "testdata/values.c", "-Wl,--no-as-needed", library))
	want := map[string]string{":fixed_first": "5", ":fixed_second": "6", ":own_number": "77"}
	got, _ := captureOnce(t, p, driver.Snapshot, want)
	expectValues(t, "library", got, want)
}

// gdb would read the library's original, which the program never touches.
func TestTheGDBEngineReadsAVariableThatTheLoaderHasMoved(t *testing.T) {
	t.Parallel()
	program := testproc.Build(t, "testdata/values.c")
	want := map[string]string{":(int) optind": "31", "outer:(int) optind + 1": "32", ":*(int *) &optind": "31", ":*(int *) &own_number": "77"}
	awaitValues(t, testproc.Start(t, program, "sleep"), driver.GDB, want)
	want = map[string]string{":(int) optind": "31"}
	expectValues(t, "trace", askGDB(t, program, want), want)
}

// gdb's bytecode has no arithmetic for floating-point numbers.
func TestWhatGDBCannotTranslateIsStillRead(t *testing.T) {
	t.Parallel()
	p := testproc.Start(t, testproc.Build(t, "testdata/values.c"))
	want := map[string]string{"outer:job->next->ratio + job->ratio * 10": "1", ":generation": "42"}
	if notes := awaitValues(t, p, driver.Snapshot, want); !strings.Contains(notes, "* 10 is slow") {
		t.Errorf("the notes are: %s", notes)
	}
}
