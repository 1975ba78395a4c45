package top

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"pmprof/stacks"
)

type stillSampler struct{ holds int }

func (*stillSampler) Run(context.Context, func(stacks.Round) error) error { return nil }

func (*stillSampler) Info() stacks.Info {
	pause := stacks.Pause{Median: 61 * time.Microsecond, Max: 1234 * time.Microsecond, Share: 0.006}
	return stacks.Info{Processes: []stacks.Process{{PID: 1, Name: "app"}}, Rate: 99, Rounds: 4, Pause: pause}
}

func (s *stillSampler) Hold() func() {
	s.holds++
	return func() { s.holds-- }
}

// testScreen shows 4 rounds at 50 Hz, in which the thread io waits and the thread cpu runs the stacks.
func testScreen(running ...string) *screen {
	s := newScreen(Session{Sampler: new(stillSampler), Reset: func() {}})
	var table stacks.Table
	sample := func(tid int, name string, state stacks.State, folded string) stacks.Sample {
		var stack *stacks.Stack
		for label := range strings.SplitSeq(folded, ";") {
			stack = table.Push(stack, table.Frame(stacks.Frame{Label: label}))
		}
		return stacks.Sample{Thread: &stacks.Thread{PID: 1, TID: tid, Name: name}, Stack: stack, Activity: state.Activity(), Count: 1}
	}
	for n := range 4 {
		s.tally.add(stacks.Round{Time: time.Duration(n) * 20 * time.Millisecond, Samples: []stacks.Sample{
			sample(1, "io", stacks.Waiting, "main;poll"), sample(2, "cpu", stacks.Running, running[n%len(running)]),
		}})
	}
	s.Update(tea.WindowSizeMsg{Width: 69, Height: 12})
	s.Update(refreshMsg{})
	return s
}

func press(s *screen, keys string) {
	for key := range strings.FieldsSeq(keys) {
		s.press(key)
		s.placeCursor()
	}
}

func text(s *screen) string {
	return strings.Join(strings.Fields(ansi.Strip(s.View().Content)), " ")
}

func TestKeysChooseTheTable(t *testing.T) {
	for keys, want := range map[string]string{
		"":                          "app (1), 2 threads seen, 1.0 running on average 50 of 99 Hz; pause median 61µs, max 1.2ms, 0.60% of the time",
		"x":                         "8 samples ▾SELF TOTAL FUNCTION 50.0% 50.0% poll 50.0% 50.0% sort 0.0% 100.0% main 0.0% 12.5% load q",
		"s":                         "SELF ▾TOTAL FUNCTION 0.0% 100.0% main 50.0% 50.0% poll",
		"a":                         "running only: 4 samples ▾SELF TOTAL FUNCTION 100.0% 100.0% sort 0.0% 100.0% main 0.0% 25.0% load q",
		"a enter":                   "Callers of sort in all threads, running only: 4 samples SHARE SAMPLES CALLER 75.0% 3 main 25.0% 1 load q",
		"a enter down enter":        "Callers of load > sort in all threads, running only: 1 sample SHARE SAMPLES CALLER 100.0% 1 main q",
		"s enter enter":             "Callers of main in all threads, running or waiting: 8 samples SHARE SAMPLES CALLER 100.0% 8 [no caller] q",
		"t":                         "Threads: 4 rounds RUNNING SAMPLES THREAD 100.0% 4 cpu (2) 0.0% 4 io (1) q",
		"t a":                       "THREAD 100.0% 4 cpu (2) q",
		"t end enter":               "Functions in io (1), running or waiting: 4 samples ▾SELF TOTAL FUNCTION 100.0% 100.0% poll 0.0% 100.0% main q",
		"t enter enter esc esc esc": "Functions in all threads",
		"down s enter":              "Callers of sort", // the cursor follows its row
		"r down enter":              "0 samples ▾SELF TOTAL FUNCTION q",
	} {
		s := testScreen("main;sort", "main;sort;sort", "main;sort", "main;load;sort")
		if press(s, keys); !strings.Contains(text(s), want) {
			t.Errorf("after %q:\n got %s\nwant %s", keys, text(s), want)
		}
	}
}

func TestWaitsHaveATableAndSleepersGoByTheirOwnFunction(t *testing.T) {
	s := newScreen(Session{Sampler: new(stillSampler)})
	var table stacks.Table
	futex := table.Frame(stacks.Frame{Label: "futex_wait", Module: "/lib/libc.so.6"})
	sleeper := func(tid int, function string, wait stacks.Wait) stacks.Sample {
		stack := table.Stack(table.Frame(stacks.Frame{Label: function}), futex)
		return stacks.Sample{Thread: &stacks.Thread{TID: tid}, Stack: stack, Activity: stacks.Sleeping, Wait: &wait, Count: 1}
	}
	s.tally.add(stacks.Round{Samples: []stacks.Sample{
		sleeper(1, "pay", stacks.Wait{Kind: stacks.WaitLock, Object: "ledger", Owner: 7, OwnerName: "keeper"}),
		sleeper(2, "take", stacks.Wait{Kind: stacks.WaitCondition, Object: "0x10"}),
		sleeper(3, "take", stacks.Wait{Kind: stacks.WaitCondition, Object: "0x20"}),
	}})
	s.Update(tea.WindowSizeMsg{Width: 100, Height: 12})
	s.Update(refreshMsg{})
	for _, step := range [][2]string{
		{"", "MODULE 66.7% 66.7% ██████▋ take 33.3% 33.3% ███▍ pay q"},
		{"b", "LAST HELD BY 33.3% 1.0 ███▍ lock ledger keeper (7) 66.7% 2.0 ██████▋ idle condition q"},
		{"enter", "Functions in all threads, lock ledger: 1 sample"},
		{"t", "sleep thread (1) pay [lock ledger]"},
	} {
		press(s, step[0])
		if !strings.Contains(text(s), step[1]) {
			t.Errorf("after %q:\n got %s\nwant %s", step[0], text(s), step[1])
		}
	}
}

func TestPauseHoldsTheSampler(t *testing.T) {
	s := testScreen("main")
	sampler := s.session.Sampler.(*stillSampler)
	press(s, "p")
	s.Update(resumedMsg{}) // as after Ctrl-Z and fg
	if sampler.holds != 1 || !strings.Contains(text(s), "Paused") {
		t.Errorf("%d holds: %s", sampler.holds, text(s))
	}
	if press(s, "p"); sampler.holds != 0 {
		t.Errorf("%d holds after the pause", sampler.holds)
	}
}

func TestSamplerIsHeldBeforeSuspending(t *testing.T) {
	s := testScreen("main")
	sampler := s.session.Sampler.(*stillSampler)
	if s.press("ctrl+z") != nil || sampler.holds != 0 || !strings.Contains(text(s), "cannot suspend") {
		t.Errorf("without a shell, %d holds: %s", sampler.holds, text(s))
	}
	s.canSuspend = true
	if s.press("ctrl+z") == nil || sampler.holds != 1 {
		t.Errorf("%d holds before suspending", sampler.holds)
	}
	if s.Update(resumedMsg{}); sampler.holds != 0 {
		t.Errorf("%d holds after resuming", sampler.holds)
	}
}

func TestFailedSaveIsShown(t *testing.T) {
	s := testScreen("main")
	s.session.Save = func() (string, error) { return "", errors.New("write a.html: no space left") }
	if s.Update(s.press("w")()); !strings.Contains(text(s), "no space left") {
		t.Error(text(s))
	}
}

func TestAnyNameFitsAnyWindow(t *testing.T) {
	s := testScreen("a;b;c;d;e;f;\x1b]0title\a\x1b[2J\n\u009b"+strings.Repeat("名", 200), "main;last")
	for _, keys := range []string{"end", "home down down enter", "t"} {
		press(s, keys)
		for _, size := range [][2]int{{0, 0}, {1, 1}, {20, 7}, {70, 8}, {80, 24}, {300, 100}} {
			s.Update(tea.WindowSizeMsg{Width: size[0], Height: size[1]})
			content := s.View().Content
			lines := strings.Split(content, "\n")
			if len(lines) != max(size[1], 1) || strings.ContainsAny(content, "\a\u009b") || strings.Contains(content, "\x1b[2J") {
				t.Fatalf("%v after %q: %q", size, keys, content)
			}
			for _, line := range lines {
				if ansi.StringWidth(line) > size[0] {
					t.Errorf("%v after %q: too wide: %q", size, keys, line)
				}
			}
			if s.cursor < s.scroll || s.cursor >= s.scroll+s.visibleRows() {
				t.Errorf("%v after %q: the cursor is out of sight", size, keys)
			}
		}
	}
}
