package watch

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"pmprof/internal/formats"
	"pmprof/internal/pipeline"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// report returns what pmprof report makes of the first incident in the run's folder.
func (r *madeUpRun) report(format string) string {
	r.t.Helper()
	paths, _ := filepath.Glob(r.watch.options.Dir + "/incident-*.pmprof")
	out := filepath.Join(r.t.TempDir(), "report")
	if len(paths) == 0 {
		r.t.Fatal("there is no incident")
	}
	files := pipeline.Files{Paths: paths[:1], MaxMemory: pipeline.DefaultMemoryLimit}
	if err := pipeline.Report(files, pipeline.Options{Format: format, Output: out}); err != nil {
		r.t.Fatal(err)
	}
	text, _ := os.ReadFile(out)
	return string(text)
}

func expectIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from\n%s", part, text)
		}
	}
}

func TestAnIncidentIsSavedOnTimeAndCompletedWithItsWaker(t *testing.T) {
	dir := t.TempDir()
	o := Options{Dir: dir, When: "locked > 0", Before: 2 * time.Second, After: time.Second, Keep: 1}
	r := startRun(t, o, pipeline.StageOptions{Scripts: []string{"blame"}})
	r.feed(3*time.Second, 0)
	r.feed(2*time.Second+tick, 1) // The rule lags by a second.
	expectIn(t, r.report("blockers"), "and had not ended after 2.0 s", "there is no waker yet")

	r.feed(time.Minute, 1)
	r.wakeups = []stacks.Wakeup{{Time: r.info.Duration, TID: 7, Waker: threads[1]}}
	r.feed(tick, 0)
	expectIn(t, r.report("blockers"), "and lasted 62.0 s", "== b (8) holds up 1 thread\nHolder   It is the waker")
	page, _ := os.ReadFile(filepath.Join(dir, names(dir)[0]))
	if data := unpack(t, regexp.MustCompile(`H4sI[\w+/=]+`).Find(page)); !strings.Contains(data, "the waker") || strings.Contains(data, "owner unknown") {
		t.Errorf("the page has\n%s", data)
	}
	r.feed(10*time.Second, 0)
	if len(r.watch.past.segments) > 2 {
		t.Errorf("%d segments are still kept", len(r.watch.past.segments))
	}
	r.expect("1s to 1m5.1s, 642 rounds, locked > 0 at 3s")
}

func TestOneEndlessWaitDelaysTheRestByLittleAndIsGivenUp(t *testing.T) {
	r := startRun(t, Options{Dir: t.TempDir(), When: "locked > 1"}, pipeline.StageOptions{})
	r.feed(time.Second, 2)
	r.wakeups = []stacks.Wakeup{{Time: r.info.Duration, TID: 8, Waker: &stacks.Thread{PID: 9, TID: 9, Name: "backup"}}}
	r.feed(updateInterval, 1)
	expectIn(t, r.report("blockers"), "== backup (9) holds up 1 thread\n")
	r.feed(11*time.Minute, 1)
	r.expect("0s to 10m0s, 6001 rounds, locked > 1 at 0s")
}

func TestExecGetsTheFactsOfEachTriggerAndNeverRunsThem(t *testing.T) {
	dir := t.TempDir()
	script := `echo "$PMPROF_REASON at $PMPROF_TIME: $PMPROF_PIDS $PMPROF_WAITERS $PMPROF_INCIDENT"; echo oops >&2; exit 3`
	r := startRun(t, Options{Dir: dir, When: "locked > 1", After: time.Minute, Exec: script}, pipeline.StageOptions{})
	r.feed(time.Second, 2)
	const reason = `"; echo run $(echo twice)`
	r.watch.Trigger(reason)
	r.end()
	path := filepath.Join(dir, names(dir)[1])
	in, err := formats.OpenInputs([]string{path})
	if err != nil || len(in[0].Info.Incidents) != 2 {
		t.Fatalf("%+v, %v", in, err)
	}
	for i, want := range []string{"locked > 1", reason} {
		trigger := in[0].Info.Incidents[i]
		want += " at " + trigger.Time.UTC().Format("2006-01-02T15:04:05.000Z") + ": 7 7,8 " + path + "\noops\n"
		if *trigger.Exec != (stacks.ExecResult{Output: want, Failure: "exit status 3"}) {
			t.Errorf("got %+v, want %q", *trigger.Exec, want)
		}
	}
	expectIn(t, r.report("info"), "exec:     exit status 3\n          locked > 1 at ")
}

func TestExecIsBoundedInTimeAndOutput(t *testing.T) {
	testproc.SkipIfShort(t, "2 seconds")
	for script, want := range map[string]string{
		"sleep 600 & echo $!; wait": "it was ended after 2s",
		"sleep 600 & echo $!":       "it left a process in the background, which was ended",
		"echo $$; seq 100000":       "its output was cut at 256 KiB",
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			limit := time.Minute
			if strings.Contains(want, "2s") {
				limit = 2 * time.Second
			}
			result := runScript(script, nil, limit)
			line, _, _ := strings.Cut(result.Output, "\n")
			if _, err := strconv.Atoi(line); err != nil || result.Failure != want || len(result.Output) > maxOutput {
				t.Fatalf("%q, with %d bytes from %q on", result.Failure, len(result.Output), line)
			}
			testproc.Eventually(t, "the process has ended", func() bool {
				command, _ := os.ReadFile("/proc/" + line + "/cmdline")
				return len(command) == 0
			})
		})
	}
}
