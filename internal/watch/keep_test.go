package watch

import (
	"slices"
	"testing"
	"time"

	"pmprof/internal/pipeline"
	"pmprof/stacks"
)

func TestACrashLoopDoesNotPushOutItsCause(t *testing.T) {
	start := time.Date(2026, 1, 31, 3, 0, 0, 0, time.UTC)
	for keep, want := range map[int][]string{
		2: {"stall", "app (1) exited"},
		3: {"stall", "app (1) exited", "app (6) exited"},
		5: {"last week", "stall", "app (1) exited", "app (5) exited", "app (6) exited"},
	} {
		f := newFolder(t.TempDir(), keep)
		save := func(after time.Duration, reason string) {
			at := start.Add(after)
			noRounds := func(pipeline.Rounds, stacks.Info, stacks.Writer) error { return nil }
			f.save(incident{replay: noRounds, run: stacks.Info{Start: at, Incidents: []stacks.Incident{{Time: at, Reason: reason}}}})
		}
		save(-7*24*time.Hour, "last week")
		save(0, "stall")
		for pid := 1; pid <= 6; pid++ {
			if pid == 2 { // The watch is restarted too.
				f = newFolder(f.path, keep)
			}
			save(time.Duration(pid)*20*time.Minute, exitReason(stacks.Process{Name: "app", PID: pid}))
		}
		kept, _, err := f.list()
		var got []string
		for _, saved := range kept {
			got = append(got, saved.info.Incidents[0].Reason)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("--keep %d left %q, %v", keep, got, err)
		}
	}
}
