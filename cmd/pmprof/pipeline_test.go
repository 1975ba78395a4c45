package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"pmprof/internal/formats"
	"pmprof/internal/pipeline"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

var pipelineStart = time.Date(2036, 1, 31, 14, 5, 0, 0, time.FixedZone("", 3600))

const pipelineTick = 100*time.Millisecond + 1 // no whole number of any coarser unit

// pipelineInfo is the info of a made-up live run after some rounds.
func pipelineInfo(rounds int) stacks.Info {
	return stacks.Info{Host: "db1", Engine: "snapshot", Start: pipelineStart, Duration: time.Duration(rounds) * pipelineTick,
		Rate: 10, Rounds: rounds, Samples: 2 * rounds, Ended: "the time was up", Processes: []stacks.Process{{PID: 7, Name: "app"}}}
}

func pipelineOpen(args ...string) (*pipeline.Pipeline, error) {
	var f pipeline.Options
	cmd := new(cobra.Command)
	registerPipeline(cmd, &f, "folded", true)
	if err := cmd.ParseFlags(args); err != nil {
		return nil, err
	}
	return f.Open()
}

// pipelineFeed opens a live pipeline and adds rounds of an idle thread and a busy one, up to the
// first error.
func pipelineFeed(t *testing.T, rounds int, args ...string) (*pipeline.Pipeline, error) {
	t.Helper()
	p, err := pipelineOpen(args...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Abort)
	p.Begin(func() stacks.Info { return pipelineInfo(0) })
	var table stacks.Table
	main := table.Stack(table.Frame(stacks.Frame{Name: "main", Module: "/app", BuildID: "99f9", File: "a.cc", Line: 1}))
	idle, busy := &stacks.Thread{PID: 7, TID: 7, Name: "idle", Process: "app"}, &stacks.Thread{PID: 7, TID: 8, Name: "busy", Process: "app"}
	for i := 0; i < rounds && err == nil; i++ {
		serve := table.Push(main, table.Frame(stacks.Frame{Name: "A::serve(int)", File: "a.cc", Line: 10 + i%3}))
		err = p.Add(stacks.Round{Time: time.Duration(i) * pipelineTick, Samples: []stacks.Sample{
			{Thread: idle, Stack: main, Activity: stacks.WaitingActivity, Count: 1},
			{Thread: busy, Stack: serve, Activity: stacks.RunningActivity, Count: 1, Vars: map[string]string{"url": fmt.Sprint("/", i%4/3)}},
		}})
	}
	return p, err
}

func pipelineRun(t *testing.T, rounds int, args ...string) {
	t.Helper()
	p, err := pipelineFeed(t, rounds, args...)
	if err = errors.Join(err, p.Close(pipelineInfo(rounds))); err != nil {
		t.Fatal(err)
	}
}

func TestReportEqualsTheLiveOutput(t *testing.T) {
	t.Parallel()
	timed := reportFile(t, "timed.lua", `function stack(s) return ("%.9f"):format(s.time), ("%.3f"):format(s.clock), tostring(s.running), s end`)
	cases := []string{"--threads --processes --lines --full-names", "--capture url=A::serve:r->url --from serve", "-s " + timed, "-s stuck"}
	for _, name := range formats.Names() {
		cases = append(cases, "--focus main -f "+name)
	}
	for _, flags := range cases {
		saved, live, later := reportFile(t, "a.pmprof", "old"), reportFile(t, "live", ""), reportFile(t, "later", "")
		pipelineRun(t, 20, append(strings.Fields(flags), "--save", saved, "-o", live)...)
		got := run(t, append([]string{"report", saved, "-o", later}, strings.Fields(flags)...)...)
		if want := reportContent(t, live); got.status != 0 || reportContent(t, later) != want || want == "" && !strings.Contains(flags, "calls") {
			t.Errorf("%s: %+v\nlive:\n%.500s\nreport:\n%.500s", flags, got, want, reportContent(t, later))
		}
	}
}

func TestARecordingIsPrivateAndUnfiltered(t *testing.T) {
	t.Parallel()
	saved, live := reportFile(t, "a.pmprof", "old"), reportFile(t, "live", "")
	pipelineRun(t, 20, "--save", saved, "-o", live, "--from", "serve", "--capture", "url=A::serve:r->url")
	if stat, err := os.Stat(saved); err != nil || stat.Mode() != 0o600 || reportContent(t, live) != "/0;A::serve 15\n/1;A::serve 5\n" {
		t.Errorf("%v, %v, %q", stat.Mode(), err, reportContent(t, live))
	}
	reportExpect(t, run(t, "report", saved, "--full-names"), 0, "main 20\nmain;A::serve(int) 20\n", "")
	reportExpect(t, run(t, "report", reportFile(t, "a.gz", reportGzip(reportContent(t, saved))), "--off-cpu"), 0, "main 20\n", "")
	reportExpect(t, run(t, "report", saved, "--off-cpu", "--since", "0.5", "--until", "14:05:01"), 0, "main 5\n", "")
	reportExpect(t, run(t, "report", saved, "--since", "1h"), 0, "", "the files run for 1.9s from 2036-01-31 14:05:00 +01:00")
	reportExpect(t, run(t, "report", saved, "--since", "2", "--until", "1"), 2, "", "is not after")
	if got := run(t, "report", saved, "--since", "1s", "-f", "info").stdout; !strings.Contains(got, "14:05:01 +01:00\nduration: 1s\n") ||
		!strings.Contains(got, "rounds:   10, at 10.0 Hz") {
		t.Errorf("the info of a window:\n%s", got)
	}
	reportExpect(t, run(t, "report", saved, reportFile(t, "dump", reportDump), "--off-cpu"), 0, "main 20\n", "left out the files that do not say")
	other := reportFile(t, "other.lua", `capture("url", "A::serve", "r->user")`)
	reportExpect(t, run(t, "report", saved, "-s", other), 1, "", "'url=A::serve:r->user' was not recorded ('url=A::serve:r->url' was)")
}

func TestARecordingOpensWithoutBeingClosed(t *testing.T) {
	t.Parallel()
	saved := filepath.Join(t.TempDir(), "a.pmprof")
	if _, err := pipelineFeed(t, 5, "--save", saved, "-o", os.DevNull); err != nil {
		t.Fatal(err)
	}
	testproc.Eventually(t, "the clock has flushed the last round", func() bool {
		got := run(t, "report", saved, "--off-cpu")
		return got.status == 0 && got.stdout == "main 5\n" && strings.Contains(got.stderr, "cut short")
	})
}

func TestAFullDiskEndsTheRunAndKeepsTheOutput(t *testing.T) {
	t.Parallel()
	live := reportFile(t, "live", "")
	p, err := pipelineFeed(t, 5, "--save", "/dev/full", "-o", live)
	if err == nil || err.Error() != "write /dev/full: no space left on device" {
		t.Errorf("Add gave %v", err)
	}
	if err := p.Close(pipelineInfo(1)); err != nil || reportContent(t, live) != "main 1\nmain;A::serve 1\n" {
		t.Errorf("Close gave %v and %q", err, reportContent(t, live))
	}
}

func TestAFailingRuleLeavesItsRoundInTheRecording(t *testing.T) {
	t.Parallel()
	rule := reportFile(t, "bad.lua", "function stack(s) if s.time > 0.15 and s.running then error('oops') end return s end")
	saved, live := reportFile(t, "a.pmprof", ""), reportFile(t, "live", "")
	p, err := pipelineFeed(t, 5, "--save", saved, "-o", live, "-s", rule, "--threads")
	if err == nil || !strings.Contains(err.Error(), "oops") {
		t.Errorf("Add gave %v", err)
	}
	if err := p.Close(pipelineInfo(3)); err != nil || reportContent(t, live) != "busy (8);main;A::serve 2\nidle (7);main 3\n" {
		t.Errorf("Close gave %v and %q", err, reportContent(t, live))
	}
	reportExpect(t, run(t, "report", saved), 0, "main 3\nmain;A::serve 3\n", "")
}

func TestInterruptReachesTheRules(t *testing.T) {
	t.Parallel()
	p, _ := pipelineFeed(t, 1, "-o", os.DevNull, "-s", "tidy")
	cause := errors.New("out of memory")
	p.Interrupt(cause)
	if err := p.Add(stacks.Round{}); !errors.Is(err, cause) {
		t.Errorf("got %v", err)
	}
}

func TestARunThatNeverBeganTouchesNoFile(t *testing.T) {
	t.Parallel()
	old, folder := reportFile(t, "old", "precious"), t.TempDir()
	fresh := filepath.Join(folder, "new")
	for flags, want := range map[string]string{
		"-o OLD --save NEW": "", "-o NEW --save OLD": "", "-o NEW --every 1s": "",
		"-o OLD --save /nowhere/a": "no such file", "-o NEW --save NEW": "the same file", "--save OLD -s /nowhere.lua": "no such file",
		"--save -": "a file of its own", "--every 60": "needs -o or --save", "-o NEW --every 10ms": "a second or more",
		"-o NEW --keep 3": "--every", "-o /dev/null --every 1s": "not a file's name",
	} {
		p, err := pipelineOpen(strings.Fields(strings.NewReplacer("OLD", old, "NEW", fresh).Replace(flags))...)
		if err == nil {
			p.Abort()
		}
		left, _ := os.ReadDir(folder)
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) || len(left) > 0 || reportContent(t, old) != "precious" {
			t.Errorf("%s: %v, leaving %v", flags, err, left)
		}
	}
}

func TestEveryMissesNoRound(t *testing.T) {
	t.Parallel()
	folder, whole := t.TempDir(), reportFile(t, "whole", "")
	timed := reportFile(t, "timed.lua", `n = 0 function stack(s) n = n + 1 return ("%d at %.9f"):format(n, s.time), s end`)
	pipelineRun(t, 35, "-s", timed, "-o", whole)
	pipelineRun(t, 35, "--every", "1", "--save", folder+"/a.pmprof", "-o", folder+"/a.folded", "--depth", "1")

	outputs, _ := filepath.Glob(folder + "/a-*Z.folded")
	var got []string
	for _, path := range outputs {
		got = append(got, reportContent(t, path))
	}
	if !slices.Equal(got, []string{"main 20\n", "main 20\n", "main 20\n", "main 10\n"}) {
		t.Errorf("%v hold %q", outputs, got)
	}
	parts, _ := filepath.Glob(folder + "/a-*Z.pmprof")
	slices.Reverse(parts)
	reportExpect(t, run(t, append([]string{"report", "-s", timed}, parts...)...), 0, reportContent(t, whole), "")
	if got := run(t, "report", "-f", "info", folder+"/a-20360131T130502Z.pmprof").stdout; !strings.Contains(got, "14:05:02 +01:00\nduration: 1s\n") {
		t.Errorf("the info of a period:\n%s", got)
	}
}

func TestKeepRemovesOnlyTheRunsOwnOldFiles(t *testing.T) {
	t.Parallel()
	stranger := reportFile(t, "a-20200101T000000Z.txt", "not ours")
	folder := filepath.Dir(stranger)
	rule := reportFile(t, "count.lua", "function report(rows, run) print(run.samples) end")
	pipelineRun(t, 45, "--every", "1s", "--keep", "2", "-o", folder+"/a.txt", "-s", rule)
	paths, _ := filepath.Glob(folder + "/*")
	got := ""
	for _, path := range paths {
		got += filepath.Base(path) + " " + reportContent(t, path)
	}
	if want := "a-20200101T000000Z.txt not oursa-20360131T130503Z.txt 20\na-20360131T130504Z.txt 10\n"; got != want {
		t.Errorf("got %q", got)
	}
}

func TestRecordingARealProcess(t *testing.T) {
	t.Parallel()
	pid, _ := ptPmpTarget(t)
	saved := filepath.Join(t.TempDir(), "a.pmprof")
	flags := []string{"--threads", "--lines", "--from", "construct_tree", "--capture", "why=avoid_lock:why"}
	live := run(t, append([]string{"record", "-p", pid, "-n", "3", "--save", saved}, flags...)...)
	if live.status != 0 || !strings.Contains(live.stdout, ";(unclosed;construct_tree (parked.cc:30);avoid_lock (parked.cc:26);") {
		t.Fatalf("record: %+v", live)
	}
	reportExpect(t, run(t, append([]string{"report", saved}, flags...)...), 0, live.stdout, "")

	killed := filepath.Join(t.TempDir(), "killed.pmprof")
	recorder := testproc.StartCommand(t, exec.Command(testproc.Pmprof(t), "record", "-p", pid, "--save", killed))
	recorder.Ends()
	opens := func() bool {
		got := run(t, "report", killed)
		return got.status == 0 && strings.Contains(got.stdout, "avoid_lock") && strings.Contains(got.stderr, "cut short")
	}
	testproc.Eventually(t, "the recording has a round", opens)
	if err := syscall.Kill(recorder.PID, syscall.SIGKILL); err != nil || !opens() {
		t.Errorf("the recording does not open after kill -9: %v", err)
	}
}
