package top

import (
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"

	"pmprof/stacks"
)

type capturingSampler struct{ stillSampler }

func (s *capturingSampler) Info() stacks.Info {
	info := s.stillSampler.Info()
	info.Captures = []stacks.Capture{{Name: "sql"}}
	return info
}

func TestWithCapturesTheActivityTableComesFirst(t *testing.T) {
	var table stacks.Table
	sample := func(tid int, statement, function string, activity stacks.Activity, wait *stacks.Wait) stacks.Sample {
		stack := table.Stack(table.Frame(stacks.Frame{Label: statement}), table.Frame(stacks.Frame{Label: function, Name: function}))
		return stacks.Sample{Thread: &stacks.Thread{PID: 1, TID: tid}, Stack: stack, Activity: activity, Wait: wait, Count: 1}
	}
	for keys, want := range map[string]string{
		"":           "TOTAL CPU RUNNABLE DISK LOCKED BLOCKED 2.00 1.00 - - 1.00 - UPDATE 1.00 - 1.00 - - - SELECT q",
		"a":          "1.00 - 1.00 - - - SELECT 1.00 1.00 - - - - UPDATE q",
		"down enter": "Functions in SELECT, not idle: 1 sample ▾SELF TOTAL FUNCTION 100.0% 100.0% scan 0.0% 100.0% SELECT q",
		"v":          "Functions in all threads, running or waiting: 4 samples",
		"v v":        "TOTAL CPU",
		"t t":        "TOTAL CPU",
	} {
		s := newScreen(Session{Sampler: new(capturingSampler)})
		s.tally.add(stacks.Round{Samples: []stacks.Sample{
			sample(1, "UPDATE", "write_row", stacks.OnCPU, nil),
			sample(2, "UPDATE", "lock_row", stacks.Sleeping, &stacks.Wait{Kind: stacks.WaitLock}),
			sample(3, "SELECT", "scan", stacks.Runnable, nil),
			sample(4, "[no statement]", "epoll_wait", stacks.Sleeping, &stacks.Wait{Kind: stacks.WaitPoll, Call: "epoll_wait"}),
		}})
		s.Update(tea.WindowSizeMsg{Width: 69, Height: 12})
		s.Update(refreshMsg{})
		press(s, keys)
		if got := text(s); !strings.Contains(got, want) {
			t.Errorf("after %q: got %q, want %q in it", keys, got, want)
		}
	}
}
