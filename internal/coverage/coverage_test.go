package coverage

import (
	"strings"
	"testing"

	"pmprof/driver/trace"
	"pmprof/stacks"
)

func coverSpecimen() *trace.Coverage {
	function := func(name, file string, line int) *stacks.Frame {
		return &stacks.Frame{Name: name, Module: "/bin/app", File: file, Line: line}
	}
	one, two := function("put(int)", "/src/a.cc", 3), function("put(int, int)", "/src/a.cc", 7)
	get, odd := function("get()", "/src/a.cc", 9), function("odd\x1b", "/src/b.c", 1)
	return &trace.Coverage{Functions: []*stacks.Frame{one, two, get, odd}, Processes: []trace.ProcessCoverage{
		{Process: stacks.Process{PID: 4, Name: "app"}, Ran: []*stacks.Frame{one, get}, Missed: []*stacks.Frame{two, odd}},
		{Process: stacks.Process{PID: 5, Name: "app"}, Ran: []*stacks.Frame{one, two}, Missed: []*stacks.Frame{get, odd}},
	}}
}

func TestCoverListsEachProcessAndAll(t *testing.T) {
	for missed, want := range map[bool]string{
		false: "process 4 (app): 2 of 4 functions ran put(int) app a.cc:3 get app a.cc:9 " +
			"process 5 (app): 2 of 4 functions ran put(int) app a.cc:3 put(int, int) app a.cc:7 " +
			"overall: 3 of 4 functions ran put(int) app a.cc:3 put(int, int) app a.cc:7 get app a.cc:9",
		true: "process 4 (app): 2 of 4 functions did not run put(int, int) app a.cc:7 odd? app b.c:1 " +
			"process 5 (app): 2 of 4 functions did not run get app a.cc:9 odd? app b.c:1 " +
			"overall: 1 of 4 functions did not run odd? app b.c:1",
	} {
		var out strings.Builder
		c := coverSpecimen()
		WriteText(&out, c, Count(c), missed)
		if got := strings.Join(strings.Fields(out.String()), " "); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestCoverWritesLcov(t *testing.T) {
	want := `TN:
SF:/src/a.cc
FN:9,get
FN:3,put(int)
FN:7,put(int; int)
FNDA:1,get
FNDA:2,put(int)
FNDA:1,put(int; int)
FNF:3
FNH:3
DA:3,2
DA:7,1
DA:9,1
LF:3
LH:3
end_of_record
TN:
SF:/src/b.c
FN:1,odd?
FNDA:0,odd?
FNF:1
FNH:0
DA:1,0
LF:1
LH:0
end_of_record
`
	var out strings.Builder
	c := coverSpecimen()
	if WriteLcov(&out, c.Functions, Count(c)); out.String() != want {
		t.Errorf("got:\n%s", &out)
	}
}
