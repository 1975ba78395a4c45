package report

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

func expect(t *testing.T, got, want string) {
	t.Helper()
	if want = strings.TrimPrefix(want, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func calls() stacks.Round {
	return stacktest.Lines("main;parse;lex 500", "main;parse;parse 200", "main;eval;parse;lex 100", "main;eval 197", "main;a 2", "main;b 1")
}

func TestFlatCountsRecursionOnce(t *testing.T) {
	expect(t, stacktest.Output(t, new(Flat), calls()), `
 self   self%  total  total%  function
  600   60.0%    600   60.0%  lex
  200   20.0%    800   80.0%  parse
  197   19.7%    297   29.7%  eval
    2    0.2%      2    0.2%  a
    1    0.1%      1    0.1%  b
    0    0.0%   1000  100.0%  main
`)
	expect(t, stacktest.Output(t, &Flat{ByTotal: true}, stacktest.Lines("main;a 1.5", "main 0.5")), `
 self   self%  total  total%  function
  0.5   25.0%      2  100.0%  main
  1.5   75.0%    1.5   75.0%  a
`)
}

func TestTreeSumsSmallBranches(t *testing.T) {
	expect(t, stacktest.Output(t, new(Tree), calls()), `
total  total%   self  function
 1000  100.0%      0  main
  700   70.0%      0    parse
  500   50.0%    500      lex
  200   20.0%    200      parse
  297   29.7%    197    eval
  100   10.0%      0      parse
  100   10.0%    100        lex
    3    0.3%      -    [2 small calls]
`)
}

func TestADeepTreeStaysNarrow(t *testing.T) {
	got := stacktest.Output(t, new(Tree), stacktest.Lines(strings.Repeat("f;", 20000)+"leaf"))
	if len(got) > 20000*150 || !strings.HasSuffix(got, " 20000: leaf\n") {
		t.Errorf("%d bytes, ending %q", len(got), got[len(got)-40:])
	}
}

func TestCallers(t *testing.T) {
	expect(t, stacktest.Output(t, &Callers{Focus: regexp.MustCompile("parse|lex")}, calls()), `
parse: 800 samples, 200 in itself
called from:
  700   87.5%  main
  100   12.5%  eval
  100   12.5%    main
calls:
  600   75.0%  lex
  200   25.0%  parse

lex: 600 samples, 600 in itself
called from:
  600  100.0%  parse
  500   83.3%    main
  100   16.7%    eval
  100   16.7%      main
`)
}

// dump is a labelled round of four threads, three of them in one function on two lines.
func dump() stacks.Round {
	var table stacks.Table
	start := table.Frame(stacks.Frame{Module: "/lib/libc.so.6", BuildID: "f87f"})
	sample := func(tid int, name string, line int, state stacks.State) stacks.Sample {
		work := table.Frame(stacks.Frame{Name: "Pool<int, 2>::work(int)", File: "/src/pool.cc", Line: line})
		wait := table.Frame(stacks.Frame{Name: "spin", File: "lock.h", Line: 7, Inlined: true})
		return stacks.Sample{Thread: &stacks.Thread{TID: tid, Name: name}, Stack: table.Stack(start, work, wait), Activity: state.Activity(), Count: 1}
	}
	round := stacks.Round{Samples: []stacks.Sample{
		sample(9, "worker", 31, stacks.Waiting), sample(7, "io\x1b", 31, stacks.Waiting),
		sample(8, "worker", 31, stacks.Waiting), sample(10, "", 32, stacks.Running),
	}}
	new(stacks.Labeler).Apply(&round)
	return round
}

func TestText(t *testing.T) {
	const waiters = `
3 threads, waiting: io? (7), worker (8, 9)
    [libc.so.6]
    Pool<int, 2>::work  pool.cc:31
    spin                lock.h:7 (inlined)
`
	const runner = `
1 thread, running: thread (10)
    [libc.so.6]
    Pool<int, 2>::work  pool.cc:32
    spin                lock.h:7 (inlined)
`
	const want = runner + waiters
	expect(t, stacktest.Output(t, new(Text), dump()), want)
	expect(t, stacktest.Output(t, new(Text), dump(), dump()),
		strings.NewReplacer("3 threads", "6 samples (75.0%)", "1 thread", "2 samples (25.0%)").Replace(waiters+runner))

	coloured := stacktest.Output(t, &Text{Color: true}, dump())
	if !strings.Contains(coloured, "\x1b[32mrunning") {
		t.Errorf("no colour in %q", coloured)
	}
	expect(t, regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(coloured, ""), want)
}

func TestTextBoundsItsListOfThreads(t *testing.T) {
	got := stacktest.Output(t, new(Text), stacktest.Lines(slices.Repeat([]string{"idle"}, 100)...))
	if !strings.HasPrefix(got, "100 threads: t1 (1), ") || !strings.HasSuffix(got, "t32 (32), and 68 more\n    idle\n") {
		t.Errorf("got %q", got)
	}
}

func TestPtPmp(t *testing.T) {
	expect(t, stacktest.Output(t, new(PtPmp), dump()), `
      3 spin,Pool::work(pool.cc:31),libc::??(libc.so.6)
      1 spin,Pool::work(pool.cc:32),libc::??(libc.so.6)
`)
	expect(t, stacktest.Output(t, &PtPmp{Frames: 1}, dump()), "      4 spin\n")
	expect(t, stacktest.Output(t, new(PtPmp), stacktest.Lines("[truncated];[signal handler];[frames omitted];a", "b")), `
      1 b
      1 a,<signal handler called>
`)
	for name, want := range map[string]string{
		"std::map<int, std::less<int> >::insert": "std::map::insert", "A<int>::operator<": "A::operator<",
		"std::operator<< <char>": "std::operator<<", "A<int>::operator->": "A::operator->", "call<fn() -> u8>": "call",
		"<Vec<T> as Drop>::drop": "<Vec as Drop>::drop", "a<b": "a<b",
	} {
		if got := stacks.ReplaceTemplateArguments(name, ""); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestInfo(t *testing.T) {
	var (
		w   Info
		out strings.Builder
	)
	w.Add(dump())
	err := w.Write(&out, stacks.Info{
		Host: "db1", Command: []string{"pmprof", "record", "a b"}, Engine: "snapshot", Ended: "the time was up",
		Processes: []stacks.Process{{PID: 7, Name: "app\n", Command: []string{"./app"}}},
		Start:     time.Date(2026, 1, 31, 14, 5, 0, 0, time.FixedZone("", 3600)), Duration: 2 * time.Second,
		Rate: 99, Rounds: 100, Samples: 400, Truncated: 1, Notes: []string{"the rate was lowered"},
		Pause:    stacks.Pause{Stops: 90, Interrupted: 2, Median: 60 * time.Microsecond, Max: time.Millisecond, Share: 0.003},
		Captures: []stacks.Capture{{Name: "q", Function: "f", Expression: "p->q"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, out.String(), `
host:     db1
command:  pmprof record "a b"
process:  app  (7): ./app
engine:   snapshot
start:    2026-01-31 14:05:00 +01:00
duration: 2s
ended:    the time was up
rounds:   100, at 50.0 Hz (99 asked for)
samples:  4 of the 400 taken, 25.0% running and 75.0% waiting, 1 incomplete stack
threads:  4
pauses:   90 (2 in a system call), median 60µs, longest 1ms; the most paused thread lost 0.30% of its time
capture:  q=f:p->q
module:   /lib/libc.so.6, build id f87f
note:     the rate was lowered
`)
}

func TestNoReportPassesOnAControlCharacter(t *testing.T) {
	for _, w := range []stacks.Writer{new(Text), new(Flat), new(Tree), &Callers{Focus: regexp.MustCompile("a")}, new(PtPmp)} {
		if got := stacktest.Output(t, w, stacktest.Lines("\x1b[2Jm;a\x1b\r;\x1bb")); strings.ContainsAny(got, "\x1b\r") || !strings.Contains(got, "?[2Jm") {
			t.Errorf("%T: %q", w, got)
		}
	}
}
