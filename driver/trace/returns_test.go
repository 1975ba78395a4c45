package trace

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// replay writes each call as a dot for each that encloses it, its name, and =VALUE or ! for no return.
func replay(samples []stacks.Sample) string {
	var calls []string
	for _, s := range samples {
		ending := "!"
		if s.Call.Returned {
			ending = "=" + s.Call.Value
		}
		calls = append(calls, fmt.Sprint(strings.Repeat(".", s.Call.Depth), leaf(s), ending))
	}
	return strings.Join(calls, " ")
}

func TestNoReturnIsMismatched(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		for _, c := range []struct{ way, at, condition, want string }{
			{"recursion", "fib", "", "fib=2 .fib=1 ..fib=1 ..fib=0 .fib=1"},
			{"recursion", "fib", "n != 2", "fib=2 .fib=1 .fib=0 .fib=1"},
			{"longjmp", "setter passer leaper", "", "setter=7 .passer! ..leaper! setter=7 .passer=102 ..leaper=2"},
			{"exception", "catcher passer thrower", "", "catcher=8 .passer! ..thrower! catcher=8 .passer=102 ..thrower=2"},
			{"tail", "first last discards", "", "first=9 .last=9 discards= .last=2"},
			{"loop", "spin", "", "spin=4 spin=8"},
			{"exit", "quitter", "", "quitter!"},
			{"fork", "forker last", "", "forker=5 last=2"},
			{"signal", "signaller handler last", "", "signaller=4 .handler= ..last=11"},
		} {
			t.Run(c.way, func(t *testing.T) {
				t.Parallel()
				got := mustTrace(t, Options{At: strings.Fields(c.at), If: c.condition, Returns: true}, testproc.Build(t, "testdata/returns.cc"), c.way)
				if calls := replay(got.samples); calls != c.want {
					t.Errorf("got  %s\nwant %s", calls, c.want)
				}
			})
		}
	})
}

func TestLoopAtAFunctionsStartIsOneHit(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		got := mustTrace(t, Options{At: []string{"spin"}}, testproc.Build(t, "testdata/returns.cc"), "loop")
		if calls := got.count(leaf)["spin"]; calls != 2 {
			t.Errorf("%d calls", calls)
		}
	})
}

func TestReturnsWithoutDebugInfo(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		got := mustTrace(t, Options{At: []string{"fib"}, Returns: true}, testproc.Build(t, "testdata/returns.cc", "-g0"), "recursion")
		if calls := replay(got.samples); calls != "fib= .fib= ..fib= ..fib= .fib=" {
			t.Error(calls)
		}
	})
}

func TestValuesAndDurations(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		o := Options{At: []string{"/^(text|half|nap)$/"}, Modules: []string{"returns"}, Returns: true}
		got := mustTrace(t, o, testproc.Build(t, "testdata/returns.cc"), "values")
		if calls := replay(got.samples); calls != "text=a \"b\"\n half=1.5 nap=1" {
			t.Fatal(calls)
		}
		if name := got.samples[1].Stack.Leaf().Name; name != "half(int)" {
			t.Errorf("the full name is %s", name)
		}
		if nap := got.samples[2].Call; nap.Duration < 50*time.Millisecond || nap.Overhead <= 0 || nap.Overhead > nap.Duration {
			t.Errorf("a nap of 50 ms: %+v", nap)
		}
	})
}

func TestDelayDoesNotEatALongCall(t *testing.T) {
	var d delay
	for _, leg := range []struct{ length, resuming, want time.Duration }{{10000, 200, 500}, {450, 200, 450}, {10000, 300, 550}, {100, 300, 100}} {
		if got := d.of(leg.length, leg.resuming); got != leg.want {
			t.Errorf("%+v: %d", leg, got)
		}
	}
}
