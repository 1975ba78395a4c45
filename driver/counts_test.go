package driver_test

import (
	"math"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pmprof/driver"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if t.Logf("%s: %.3f, want %.3f", what, got, want); math.Abs(got-want) > tolerance {
		t.Errorf("%s is off by more than %v", what, tolerance)
	}
}

// The period of the program is a multiple of that of the sampler, so only jitter gives the true shares.
func TestSharesOfAPeriodicProgram(t *testing.T) {
	testproc.SkipIfShort(t, "15 seconds")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		o := brisker(start(t, "split.c"), engine, 1500)
		if runtime.GOARCH == "arm64" { // An emulator keeps no faster pace.
			o.Rate = 100
		}
		got := sample(t, o)
		for name, want := range map[string]float64{"sixty": 0.6, "thirty": 0.3, "ten": 0.1} {
			near(t, name, got.share(";main;"+name), want, 0.05)
		}
		got.expect(t, 0.99, ": _start;.*;main")
		got.expect(t, 0.01, `gettime;[^;]*(gettime|vdso)[^;]*$`)
	})
}

func TestSharesHoldOnACrowdedMachine(t *testing.T) {
	testproc.SkipIfShort(t, "real-time priority")
	for _, c := range []struct {
		engine driver.Engine
		args   []string
	}{
		{driver.Kernel, []string{"calls", "4"}},
		{driver.Kernel, []string{"naps", "4"}},
		{driver.Snapshot, []string{"calls", "4"}},
		{driver.Snapshot, []string{"naps", "4"}},
		{driver.GDB, []string{"calls"}},
	} {
		t.Run(string(c.engine)+" "+c.args[0], func(t *testing.T) {
			p := start(t, "turns.c", c.args...)
			o := brisk(p, c.engine, 0)
			o.Selection.Name = regexp.MustCompile("^turns$")
			r := begin(t, o)
			r.await(1, "")
			p.Ask("")
			r.await(1000, ";alternate;")
			truth, _ := strconv.ParseFloat(p.Ask(""), 64)
			got := r.stop().matching(";alternate;")
			near(t, "the share of compute", got.share(";compute"), truth, 0.1)
		})
	}
}

func TestSleepersAreNotStopped(t *testing.T) {
	for _, c := range []struct {
		engine driver.Engine
		job    string
		// The gdb engine's attach and detach stop every thread too.
		stops, interrupted int
	}{{driver.Kernel, "epoll-alloca", 0, 0}, {driver.Snapshot, "epoll", 0, 0}, {driver.GDB, "epoll", 1, 3}} {
		t.Run(string(c.engine)+" "+c.job, func(t *testing.T) {
			p := start(t, "victim.c", c.job)
			awaitStates(t, p.PID, "^SS$")
			o := brisk(p, c.engine, 100)
			o.Selection.Name, o.Rate = regexp.MustCompile("epoll"), 100
			got := sample(t, o)
			got.expect(t, 1, threadRoot+"epoll_.*epoll_p?wait")
			awaitStates(t, p.PID, "^SS$")
			pause, seen := got.info.Pause, p.Counts()["interrupted"]
			if len(got.samples) != 100 || seen > c.interrupted || pause.Interrupted < c.stops || pause.Stops > 3*c.stops {
				t.Errorf("%d samples, %d EINTRs, %+v", len(got.samples), seen, pause)
			}
		})
	}
}

func TestSelection(t *testing.T) {
	testproc.SkipIfShort(t, "several seconds")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "split.c", "2")
		awaitStates(t, p.PID, "^RSS$")
		for _, c := range []struct {
			selection stacks.Selection
			want      string
			threads   int
		}{
			{stacks.Selection{State: stacks.Running}, "^split", 1},
			{stacks.Selection{State: stacks.Waiting}, "^sleeper", 2},
			{stacks.Selection{TIDs: []int{p.PID}}, "^split", 1},
			{stacks.Selection{Name: regexp.MustCompile("^sl")}, "^sleeper", 2},
		} {
			o := brisk(p, engine, 20)
			o.Selection = c.selection
			got := sample(t, o)
			// gdb's own stop wakes a sleeper, which then really runs for a moment.
			strays := 0
			if engine == driver.GDB && c.selection.State != stacks.Unknown {
				strays = 4
			}
			if right := got.count(c.want); len(got.samples)-right > strays || right < 20*c.threads-strays {
				t.Errorf("%+v gave\n%v", c.selection, got)
			}
		}
	})
}

func TestTheBudgetLowersTheRate(t *testing.T) {
	testproc.SkipIfShort(t, "5 seconds")
	for engine, budget := range map[driver.Engine]float64{driver.Kernel: 0.001, driver.Snapshot: 0.003, driver.GDB: 0.02} {
		withEngines(t, func(t *testing.T, engine driver.Engine) {
			o := brisk(start(t, "split.c"), engine, 0)
			o.Rate, o.MaxPause, o.Duration = 1000, budget, 2*time.Second
			info := sample(t, o).info
			said := slices.ContainsFunc(info.Notes, func(note string) bool { return strings.Contains(note, "--max-pause") })
			// One long pause can exceed the budget of a run as short as this, so the median stands for all the others.
			paused := float64(info.Pause.Median) * float64(info.Pause.Stops-1) / float64(info.Duration)
			if !said || paused > 1.5*budget || info.Pause.Share < paused/2 || info.Rounds > 1000 || info.Duration < o.Duration || info.Ended != "the time was up" {
				t.Errorf("%+v", info)
			}
		}, engine)
	}
}
