package calls

import (
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
)

func replay(t *testing.T, w *Writer) string {
	t.Helper()
	var table stacks.Table
	main, worker := &stacks.Thread{PID: 4, TID: 4, Name: "app", Process: "app"}, &stacks.Thread{PID: 4, TID: 5, Name: "w\x1b[2J", Process: "app"}
	add := func(thread *stacks.Thread, began time.Duration, name string, call *stacks.Call) {
		stack := table.Stack(table.Frame(stacks.Frame{Label: "main"}), table.Frame(stacks.Frame{Label: name, Name: name}))
		sample := stacks.Sample{Thread: thread, Stack: stack, Count: 1, Call: call, Vars: map[string]string{"url": "/a\n"}}
		w.Add(stacks.Round{Time: began * time.Millisecond, Samples: []stacks.Sample{sample}})
	}
	const ms = time.Millisecond
	// Calls arrive as they end.
	add(worker, 12, "idle", &stacks.Call{Returned: true, Duration: 9 * ms, Overhead: 8 * ms})
	add(main, 11, "parse", &stacks.Call{Depth: 1, Duration: 3 * ms, Overhead: ms})
	add(main, 15, "line", nil)
	add(main, 10, "serve", &stacks.Call{Returned: true, Duration: 20 * ms, Overhead: 2 * ms, Value: "200"})
	add(main, 30, "after", nil)
	var out strings.Builder
	if err := w.Write(&out, stacks.Info{Captures: []stacks.Capture{{Name: "url", Function: "serve"}}}); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestReplayIsNestedByThread(t *testing.T) {
	want := `thread 4 (app) of process 4 (app)
       START         TIME     OVERHEAD  CALL
    0.0100 s      18.0 ms       2.0 ms  serve(url=/a ) = 200
    0.0110 s       2.0 ms       1.0 ms    parse [no return]
    0.0150 s            -            -    line
    0.0300 s            -            -  after

thread 5 (w?[2J) of process 4 (app)
       START         TIME     OVERHEAD  CALL
    0.0120 s       1.0 ms       8.0 ms  idle

TIME leaves out OVERHEAD, which is an estimate of what the breakpoints cost during the call.
`
	if got := replay(t, &Writer{}); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestMinTimeGoesByTheCallsOwnTime(t *testing.T) {
	got := replay(t, &Writer{MinTime: 2 * time.Millisecond})
	if !strings.Contains(got, "  parse") || strings.Contains(got, "idle") || !strings.HasSuffix(got, "Shorter than 2ms, and not shown: 3.\n") {
		t.Error(got)
	}
}

func TestCaptureIsShownUnderEveryNameOfItsFunction(t *testing.T) {
	for _, c := range []struct {
		function, stack string
		shown           bool
	}{
		{"fdatasync", "main;__GI_fdatasync", true},
		{"__GI_fdatasync", "main;__GI_fdatasync", true},
		{"write", "_IO_new_file_write;__GI___libc_write", true},
		{"pthread_mutex_lock", "main;___pthread_mutex_lock@@GLIBC_2.2.5", true},
		{"put", "main;put(int) [clone .isra.0]", true},
		{"", "main;parse", true},
		{"parse", "parse;_parse_line", false},
		{"serve", "serve;parse", false},
	} {
		var table stacks.Table
		var stack *stacks.Stack
		for name := range strings.SplitSeq(c.stack, ";") {
			stack = table.Push(stack, table.Frame(stacks.Frame{Name: name}))
		}
		var w Writer
		w.Add(stacks.Round{Samples: []stacks.Sample{{Thread: &stacks.Thread{}, Stack: stack, Vars: map[string]string{"fd": "3"}}}})
		capture := stacks.Capture{Name: "fd", Function: c.function}
		var out strings.Builder
		if err := w.Write(&out, stacks.Info{Captures: []stacks.Capture{capture, capture}}); err != nil {
			t.Fatal(err)
		}
		if strings.Contains(out.String(), "(fd=3)\n") != c.shown {
			t.Errorf("%+v:\n%s", c, &out)
		}
	}
}
