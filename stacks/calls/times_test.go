package calls

import (
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
)

func TestTimesGiveEachFunctionsPercentilesAndTheSlowStacks(t *testing.T) {
	var table stacks.Table
	times := Times{Slow: 199 * time.Millisecond}
	add := func(line int, function string, call *stacks.Call) {
		stack := table.Stack(table.Frame(stacks.Frame{Name: "main", Line: line}), table.Frame(stacks.Frame{Name: function}))
		times.Add(stacks.Round{Samples: []stacks.Sample{{Stack: stack, Call: call}}})
	}
	for n := 1; n <= 200; n++ {
		add(n%2, "sync(int)", &stacks.Call{Returned: true, Duration: time.Duration(n+1) * time.Millisecond, Overhead: time.Millisecond})
	}
	add(1, "sync(int)", &stacks.Call{Duration: time.Hour})
	add(1, "parse", &stacks.Call{Returned: true, Duration: 12345})
	add(1, "exit", &stacks.Call{})
	add(1, "line", nil)
	want := `    CALLS    MEDIAN       P99   LONGEST  FUNCTION
      201     100ms     198ms     200ms  sync (1 did not return)
        1    12.3µs    12.3µs    12.3µs  parse
        1         -         -         -  exit (none returned)
2 slow, up to 200ms: main;sync`
	if got := strings.Join(times.Lines(), "\n"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
