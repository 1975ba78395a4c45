package report

import (
	"fmt"
	"strings"
	"testing"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

// underRoots puts labels below a sample's stack, as a rule does.
func underRoots(s *stacks.Sample, labels ...string) {
	var table stacks.Table
	var frames []*stacks.Frame
	for _, label := range labels {
		frames = append(frames, &stacks.Frame{Label: label})
	}
	s.Stack = table.Stack(append(frames, s.Stack.Frames()...)...)
}

func TestActivityByStatement(t *testing.T) {
	busy := stacktest.Lines("sum", "sum", "fsync", "pay", "write", "pay", "epoll_wait")
	for i, activity := range []stacks.Activity{
		stacks.OnCPU, stacks.Runnable, stacks.Uninterruptible, stacks.Sleeping, stacks.Sleeping, stacks.OnCPU, stacks.Sleeping,
	} {
		busy.Samples[i].Activity = activity
		underRoots(&busy.Samples[i], "backend", []string{"SELECT ?", "SELECT ?", "UPDATE\x1b", "UPDATE\x1b", "SELECT ?", "UPDATE\x1b", "[no statement]"}[i])
	}
	busy.Samples[3].Wait = &stacks.Wait{Kind: stacks.WaitLock}
	busy.Samples[4].Wait = &stacks.Wait{Kind: stacks.WaitSocket, Call: "write"}
	busy.Samples[6].Wait = &stacks.Wait{Kind: stacks.WaitPoll, Call: "epoll_wait"}
	quiet := stacks.Round{Samples: busy.Samples[:1]}
	expect(t, string(stacktest.Write(t, new(Activity), stacks.Info{}, busy, quiet)), `
Average number of threads in 2 rounds, without the idle ones

  total  share    cpu runnable   disk locked blocked
   2.00  57.1%   1.00     0.50      -      -    0.50  backend; SELECT ?
   1.50  42.9%   0.50        -   0.50   0.50       -  backend; UPDATE?
   3.50 100.0%   1.50     0.50   0.50   0.50    0.50  [all]
`)
	expect(t, stacktest.Output(t, new(Activity), stacks.Round{Samples: busy.Samples[6:]}), "\nNo thread was active in 1 round.\n")
}

func TestActivityWithoutRootsGoesByThreadOrProcess(t *testing.T) {
	sample := func(pid, tid int) stacks.Sample {
		s := new(stacktest.Maker).Sample(tid, stacks.Running, "main")
		s.Thread.PID = pid
		return s
	}
	for want, round := range map[string]stacks.Round{
		"1.00 50.0% 1.00 - - - - worker-1 (1) 1.00 50.0% 1.00 - - - - worker-2 (2)": stacktest.Round(0, sample(1, 1), sample(1, 2)),
		"2.00 66.7% 2.00 - - - - app (1) 1.00 33.3% 1.00 - - - - app (3)":           stacktest.Round(0, sample(1, 1), sample(1, 2), sample(3, 3)),
		"blocked unknown 1.00 100.0% - - - - - 1.00 t1 (1)":                         stacktest.Lines("main"),
	} {
		if got := strings.Join(strings.Fields(stacktest.Output(t, new(Activity), round)), " "); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}

func TestActivityFitsAScreen(t *testing.T) {
	var round stacks.Round
	for i := range 50 {
		s := new(stacktest.Maker).Sample(i+1, stacks.Running, "main")
		underRoots(&s, fmt.Sprintf("SELECT %s FROM t%02d", strings.Repeat("é, ", 300), i))
		round.Samples = append(round.Samples, s)
	}
	got := stacktest.Output(t, new(Activity), round)
	if strings.Count(got, "\n") != 25 || len(got) > 25*250 || !strings.Contains(got, "FROM t19\n  30.00  60.0%") || !strings.Contains(got, "[30 more]") {
		t.Error(got)
	}
}
