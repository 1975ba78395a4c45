package main

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pmprof/internal/testproc"
	"pmprof/stacks"
	"pmprof/stacks/recording"
)

func writeRulesFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestRulesListsAndCompletesNames(t *testing.T) {
	t.Parallel()
	list := run(t, "rules")
	if list.status != 0 || strings.Count(list.stdout, "\n") != 10 || !strings.Contains(list.stdout, "\nsquash   Fold recursion") {
		t.Errorf("rules: %+v", list)
	}
	got := run(t, "__complete", "rules", "s")
	if !strings.HasPrefix(got.stdout, "squash\tFold") || !strings.Contains(got.stdout, "\nstuck\t") || strings.Contains(got.stdout, "tidy") {
		t.Errorf("completion: %+v", got)
	}
	if got := run(t, "rules", "nonsense"); got.status != statusMisuse || got.stdout != "" || !strings.Contains(got.stderr, "there are blame, busy, ") {
		t.Errorf("an unknown rule: %+v", got)
	}
}

func TestAPrintedRuleWorksAsAFile(t *testing.T) {
	t.Parallel()
	script := writeRulesFile(t, "mine.lua", run(t, "rules", "locks").stdout)
	input := writeRulesFile(t, "in.folded", "main;pay;pthread_mutex_lock;futex_wait 3\nmain;work 5\n")
	if got := run(t, "report", "-s", script, input); got.status != 0 || got.stdout != "main;pay;pthread_mutex_lock 3\n" {
		t.Errorf("%+v", got)
	}
}

func TestAFailingRuleKeepsTheSamples(t *testing.T) {
	t.Parallel()
	input := writeRulesFile(t, "in.folded", "a 3\nb 5\n")
	for source, want := range map[string]string{
		"function stack(s)\n while s[1] == 'b' do end\n return s end": "a 3\n",
		"function report()\n print('half'); error('no') end":          "a 3\nb 5\n",
	} {
		got := run(t, "report", "-s", writeRulesFile(t, "bad.lua", source), input)
		if got.status != statusFailure || got.stdout != want || !strings.Contains(got.stderr, "bad.lua:2: ") {
			t.Errorf("%s: %+v", source, got)
		}
	}
}

// rulesServerRounds imitates a server of 100 threads, 30 frames deep. Eight of them move among 500
// stacks, and the others sleep.
func rulesServerRounds(count int, each func(stacks.Round)) {
	var table stacks.Table
	random := rand.New(rand.NewPCG(1, 1))
	all := make([]*stacks.Stack, 500)
	for i := range all {
		for depth := range 30 {
			name := fmt.Sprintf("db::Step%d<int>::run%d", depth, random.IntN(1+depth/2))
			all[i] = table.Push(all[i], table.Frame(stacks.Frame{Name: name, Module: "/bin/db", File: "db.cc", Line: depth + 1}))
		}
	}
	var round stacks.Round
	for i := range 100 {
		thread := &stacks.Thread{PID: 1, TID: i + 1, Name: fmt.Sprint("worker-", i)}
		round.Samples = append(round.Samples, stacks.Sample{Thread: thread, Stack: all[i%5], Activity: stacks.WaitingActivity, Count: 1})
	}
	for range count {
		for i := range 8 {
			round.Samples[i].Stack, round.Samples[i].Activity = all[random.IntN(len(all))], stacks.RunningActivity
		}
		round.Time += time.Second / 99
		each(round)
	}
}

func rulesServerRecording(b *testing.B) string {
	var file bytes.Buffer
	info := stacks.Info{Start: time.Unix(1e9, 0)}
	writer, err := recording.NewWriter(&file, info)
	if err != nil {
		b.Fatal(err)
	}
	rulesServerRounds(1200*99, func(round stacks.Round) { _ = writer.Add(round) }) // Close repeats any error
	if err := writer.Close(info); err != nil {
		b.Fatal(err)
	}
	return writeRulesFile(b, "run.pmprof", file.String())
}

func rulesServerDump(b *testing.B) string {
	var text strings.Builder
	rulesServerRounds(500, func(round stacks.Round) {
		for _, s := range round.Samples {
			fmt.Fprintf(&text, "\nThread %d (Thread 0x7f00 (LWP %[1]d) %q):\n", s.Thread.TID, s.Thread.Name)
			for n, at := 0, s.Stack; at != nil; n, at = n+1, at.Parent() {
				fmt.Fprintf(&text, "#%-2d 0x000055d0c0de%04x in %s (n=1) at db.cc:%d\n", n, n, at.Leaf().Name, at.Leaf().Line)
			}
		}
	})
	return writeRulesFile(b, "dump.txt", text.String())
}

// BenchmarkPureRule gives the least CPU time of a report with a pure rule over that of one without, for
// a recording of 20 minutes and for a gdb dump of 100 MB.
func BenchmarkPureRule(b *testing.B) {
	cpu := func(args ...string) float64 {
		cmd := exec.Command(testproc.Pmprof(b), append([]string{"report"}, args...)...)
		if err := cmd.Run(); err != nil {
			b.Fatal(err)
		}
		return (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
	}
	own := writeRulesFile(b, "own.lua", `pure = true; function stack(s) return s:from("Step3") end`)
	for _, input := range []string{rulesServerRecording(b), rulesServerDump(b)} {
		for _, rule := range []string{own, "tidy", "pools", "busy"} {
			b.Run(filepath.Base(input)+"/"+filepath.Base(rule), func(b *testing.B) {
				with, without := math.Inf(1), math.Inf(1)
				for b.Loop() {
					without = min(without, cpu(input))
					with = min(with, cpu("-s", rule, input))
				}
				b.ReportMetric(with/without, "x-plain")
			})
		}
	}
}
