package driver_test

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func TestCaptureSplitsByRequest(t *testing.T) {
	testproc.SkipIfShort(t, "10 seconds")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		o := brisker(start(t, "requests.c"), engine, 1500)
		o.Selection.Name = regexp.MustCompile("^server$")
		o.Captures = []stacks.Capture{{Name: "request", Function: "serve", Expression: "request"}}
		got := sample(t, o)
		counts := map[string]float64{}
		for _, s := range got.samples {
			if value, have := s.Vars["request"]; have {
				if counts[value]++; !strings.Contains(text(s), ";"+strings.TrimPrefix(value, "GET /")+"_client;serve") {
					t.Fatalf("%q does not belong to %s", value, text(s))
				}
			}
		}
		near(t, "the slow request", counts["GET /slow"]/float64(len(got.samples)), 0.75, 0.05)
		near(t, "the fast request", counts["GET /fast"]/float64(len(got.samples)), 0.25, 0.05)
	})
}

func TestCapturedValues(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "requests.c")
		awaitStates(t, p.PID, "^SRS$")
		o := brisk(p, engine, 0)
		o.Selection.Name, o.Rate = regexp.MustCompile("^waiter$"), 50
		want := map[string]string{
			"awaited->next->next->name": "first", "generation == 42": "1", "-generation": "-42",
			"odd_text": "a \"quoted\" café;\n", "long_text": strings.Repeat("x", 1024), "&long_text[1]": strings.Repeat("x", 1024),
		}
		reasons := map[string]string{"bad_pointer": "Cannot access memory at address 0x8", "nonesuch": "No symbol", "keep(0)": "call"}
		for _, expressions := range []map[string]string{want, reasons} {
			for expression := range expressions {
				o.Captures = append(o.Captures, stacks.Capture{Name: expression, Function: "wait_for", Expression: expression})
			}
		}
		r := begin(t, o)
		latest := func() map[string]string {
			samples := r.soFar().samples
			return samples[len(samples)-1].Vars
		}
		r.await(1, ";wait_for")
		testproc.Eventually(t, "all values are there", func() bool { return len(latest()) >= len(want) })
		for name, value := range latest() {
			if value != want[name] {
				t.Errorf("%s is %q, want %q", name, value, want[name])
			}
		}
		p.Ask("second")
		testproc.Eventually(t, "the sleeper's value is fresh", func() bool { return latest()["awaited->next->next->name"] == "second" })
		for name, reason := range reasons {
			testproc.Eventually(t, "a note says why "+name+" has no value", func() bool {
				return slices.ContainsFunc(r.Info().Notes, func(note string) bool {
					return strings.HasPrefix(note, "capture "+name+" had no value") && strings.Contains(note, reason)
				})
			})
		}
		r.stop()
	})
}

func TestCaptureHoldsOnlyThreadsInItsFunction(t *testing.T) {
	const newModules = 3 // each can cost a second stop
	o := brisk(start(t, "requests.c"), driver.Snapshot, 50)
	o.Selection.Name = regexp.MustCompile("^server$")
	o.Captures = []stacks.Capture{{Name: "job", Function: "wait_for", Expression: "awaited"}}
	if got := sample(t, o); got.info.Pause.Stops > 50+newModules || slices.ContainsFunc(got.samples, func(s stacks.Sample) bool { return len(s.Vars) > 0 }) {
		t.Errorf("%+v", got.info.Pause)
	}
}

func TestCaptureMayOnlyRead(t *testing.T) {
	t.Parallel()
	p := start(t, "requests.c")
	for _, expression := range []string{"generation = 1", "generation++", "generation <<= 1", `$_shell("true")`, "$rip = 0", "1\n-gdb-exit", ""} {
		o := brisk(p, driver.Auto, 1)
		o.Captures = []stacks.Capture{{Name: "x", Function: "serve", Expression: expression}}
		if _, err := driver.Open(o); !errors.Is(err, driver.ErrOptions) {
			t.Errorf("%q gave %v", expression, err)
		}
	}
}
