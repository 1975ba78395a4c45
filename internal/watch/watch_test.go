package watch

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"pmprof/internal/formats"
	"pmprof/internal/pipeline"
	"pmprof/internal/testproc"
	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

const tick = 100 * time.Millisecond

// madeUpRun feeds a watch rounds of two threads, ten a second, through a real pipeline.
type madeUpRun struct {
	t     *testing.T
	watch *Watch
	pipe  *pipeline.Pipeline
	info  stacks.Info
	stack *stacks.Stack
	// wakeups go with the next round.
	wakeups []stacks.Wakeup
}

var threads = []*stacks.Thread{{PID: 7, TID: 7, Name: "a"}, {PID: 7, TID: 8, Name: "b"}}

func startRun(t *testing.T, o Options, stages pipeline.StageOptions) *madeUpRun {
	t.Helper()
	w, err := o.Open()
	if err != nil {
		t.Fatal(err)
	}
	p, err := (&pipeline.Options{StageOptions: stages, Watcher: w}).Open()
	if err != nil {
		t.Fatal(err)
	}
	r := &madeUpRun{t: t, watch: w, pipe: p, stack: new(stacks.Table).Stack(&stacks.Frame{Name: "main"}, &stacks.Frame{Name: "serve"})}
	r.info = stacks.Info{Start: time.Now().Add(-time.Hour), Processes: []stacks.Process{{PID: 6, Name: "before its restart"}, {PID: 7}}}
	p.Begin(func() stacks.Info { return r.info })
	return r
}

// feed adds rounds in which so many of the threads wait for a lock.
func (r *madeUpRun) feed(length time.Duration, locked int) {
	r.t.Helper()
	for range length / tick {
		round := stacks.Round{Time: r.info.Duration, Wakeups: r.wakeups}
		r.wakeups = nil
		for i, thread := range threads {
			sample := stacks.Sample{Thread: thread, Stack: r.stack, Activity: stacks.WaitingActivity, Count: 1}
			if i < locked {
				sample.Wait = &stacks.Wait{Kind: stacks.WaitLock}
			}
			round.Samples = append(round.Samples, sample)
		}
		if err := r.pipe.Add(round); err != nil {
			r.t.Fatal(err)
		}
		r.info.Duration += tick
		r.watch.saving.Wait() // made-up time outruns any disk
	}
}

// end returns a line for each recording in the folder: its span, its rounds, and its triggers.
func (r *madeUpRun) end() (incidents []string) {
	r.t.Helper()
	if err := r.pipe.Close(r.info); err != nil {
		r.t.Fatal(err)
	}
	r.watch.Close()
	paths, _ := filepath.Glob(r.watch.options.Dir + "/incident-*.pmprof")
	for _, path := range paths {
		in, err := formats.OpenInputs([]string{path})
		if err != nil {
			continue
		}
		rounds := 0
		info, err := in.Read(func(stacks.Round) error { rounds++; return nil })
		if err != nil || info.Rounds != rounds || info.Samples != 2*rounds || len(info.Processes) != 1 {
			r.t.Errorf("%s has %d rounds, the info %+v, and the error %v", path, rounds, info, err)
		}
		from := info.Start.Sub(r.info.Start)
		line := fmt.Sprintf("%v to %v, %d rounds", from, from+info.Duration, rounds)
		for _, trigger := range info.Incidents {
			line += fmt.Sprintf(", %s at %v", trigger.Reason, trigger.Time.Sub(r.info.Start))
		}
		incidents = append(incidents, line)
	}
	return incidents
}

func (r *madeUpRun) expect(want ...string) {
	r.t.Helper()
	if got := r.end(); !slices.Equal(got, want) {
		r.t.Errorf("got %q\nwant %q", got, want)
	}
}

func names(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestOneLastingConditionIsOneIncident(t *testing.T) {
	dir := t.TempDir()
	r := startRun(t, Options{Dir: dir, When: "locked >= 2", For: time.Second, Before: 12 * time.Second, After: 3 * time.Second}, pipeline.StageOptions{})
	r.feed(20*time.Second, 1)
	r.feed(time.Second, 2) // a round too short for --for
	r.feed(19*time.Second, 0)
	if left := names(dir); left != nil || len(r.watch.past.segments) > 4 {
		t.Errorf("while all was calm, there were the files %v and %d segments", left, len(r.watch.past.segments))
	}
	r.feed(10*time.Second, 2)
	r.feed(2*tick, 1) // it wavers, but does not clear
	r.feed(10*time.Second-2*tick, 2)
	r.feed(5*time.Second, 0)
	r.feed(2*time.Second, 2) // and the run ends within this one
	r.expect("29s to 1m0s, 311 rounds, locked >= 2 for 1s at 41s", "54s to 1m7s, 130 rounds, locked >= 2 for 1s at 1m6s")
	for _, name := range names(dir) {
		if stat, err := os.Stat(filepath.Join(dir, name)); err != nil || stat.Mode() != 0o600 || len(names(dir)) != 4 {
			t.Errorf("%s of %v: %v, %v", name, names(dir), stat.Mode(), err)
		}
	}
}

func TestRulesTriggerAndShapeThePageButNotTheRecording(t *testing.T) {
	dir, rule := t.TempDir(), filepath.Join(t.TempDir(), "a.lua")
	source := `pure = true; function stack(s) if s.wait then trigger("blocked " .. s.thread) end return "made by the rule" end`
	if err := os.WriteFile(rule, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	r := startRun(t, Options{Dir: dir, Before: time.Minute, After: 2 * time.Second}, pipeline.StageOptions{Scripts: []string{rule}})
	r.feed(time.Second, 0)
	r.feed(time.Second, 1)
	r.feed(5*time.Second, 2)
	r.expect("0s to 6.9s, 70 rounds, blocked a at 1s, blocked b at 2s")
	page, _ := os.ReadFile(filepath.Join(dir, names(dir)[0]))
	err := formats.ReadFiles([]string{filepath.Join(dir, names(dir)[1])}, func(round stacks.Round) error {
		if got := round.Samples[0].Stack.Labels(); !slices.Equal(got, []string{"main", "serve"}) {
			return fmt.Errorf("the recording has %q", got)
		}
		return nil
	})
	packed := regexp.MustCompile(`H4sI[\w+/=]+`).Find(page) // how gzip's header starts in base64
	if err != nil || !strings.Contains(unpack(t, packed), "made by the rule") {
		t.Errorf("the page lacks the rule's frame, or: %v", err)
	}
}

func unpack(t *testing.T, packed []byte) string {
	unpacked, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(packed)))
	if err != nil {
		t.Fatal(err)
	}
	text, _ := io.ReadAll(unpacked)
	return string(text)
}

func TestATriggerAfterTheLastRoundIsStillSaved(t *testing.T) {
	r := startRun(t, Options{Dir: t.TempDir(), Before: time.Second, After: time.Minute}, pipeline.StageOptions{})
	r.feed(3*time.Second, 0)
	r.watch.Trigger("it died")
	r.expect("2s to 3s, 10 rounds, it died at 3s")
}

func TestKeepCountsEarlierRunsAndSparesOthersFiles(t *testing.T) {
	o := Options{Dir: t.TempDir(), When: "locked > 0", Keep: 3}
	stalls := func(n int) []string {
		r := startRun(t, o, pipeline.StageOptions{})
		for range n {
			r.feed(tick, 1)
			r.feed(time.Second, 0)
		}
		r.end()
		return names(o.Dir)
	}
	first := stalls(1)
	page, _ := os.ReadFile(filepath.Join(o.Dir, first[0]))
	recorded, _ := os.ReadFile(filepath.Join(o.Dir, first[1]))
	others := map[string][]byte{
		"incident-20000101T000000.000Z-1.pmprof": []byte("notes"), "incident-20000101T000000.000Z-1.html": page,
		"outage.pmprof": recorded, "incident-20000101T000000.000Z-2.pmprof.bak": recorded, ".pmprof-watch-1.part": nil,
	}
	for name, content := range others {
		if err := os.WriteFile(filepath.Join(o.Dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	crashed := filepath.Join(o.Dir, ".pmprof-watch-2.part")
	if err := errors.Join(os.WriteFile(crashed, nil, 0o600), os.Chtimes(crashed, time.Time{}, time.Now().Add(-2*draftLife))); err != nil {
		t.Fatal(err)
	}
	left := stalls(4)
	ours := slices.DeleteFunc(slices.Clone(left), func(name string) bool { _, other := others[name]; return other })
	if len(ours) != 6 || len(left) != 6+len(others) || slices.Contains(ours, first[0]) || slices.Contains(ours, first[1]) {
		t.Errorf("after %v, there are %v", first, left)
	}
}

func TestAFullDiskLosesOnlyThatIncident(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }()
	r := startRun(t, Options{Dir: dir, When: "locked > 0"}, pipeline.StageOptions{})
	filler := filepath.Join(dir, "filler")
	if err := os.WriteFile(filler, make([]byte, 2<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}
	r.feed(tick, 1)
	r.feed(time.Second, 0)
	if err := os.Remove(filler); err != nil || names(dir) != nil {
		t.Errorf("a lost incident left %v; %v", names(dir), err)
	}
	r.feed(tick, 1)
	r.expect("1.1s to 1.1s, 1 rounds, locked > 0 at 1.1s")
}

func TestThePastIsBoundedWhateverItHolds(t *testing.T) {
	const room = 1 << 20
	p := past{room: room}
	random, value := rand.NewChaCha8([32]byte{}), make([]byte, 1<<14)
	for i := range 2 * room / len(value) {
		_, _ = random.Read(value)
		sample := stacks.Sample{Thread: threads[0], Count: 1, Vars: map[string]string{"q": string(value)}}
		if err := p.add(stacks.Round{Time: time.Duration(i) * tick, Samples: []stacks.Sample{sample}}, func() stacks.Info { return stacks.Info{} }); err != nil {
			t.Fatal(err)
		}
	}
	e, size := p.since(0), 0
	for _, s := range e.segments {
		size += s.data.Len()
	}
	if size > room || size < room/2 || !e.shortened || e.from != e.segments[0].first {
		t.Errorf("%d bytes from %v; shortened is %v", size, e.from, e.shortened)
	}
}

func TestCountThreads(t *testing.T) {
	got := countThreads(stacks.Round{Samples: []stacks.Sample{
		{Activity: stacks.RunningActivity}, {Activity: stacks.OnCPU}, {Activity: stacks.Runnable}, {Activity: stacks.Throttled},
		{Activity: stacks.Uninterruptible}, {Activity: stacks.WaitingActivity, Wait: &stacks.Wait{Kind: stacks.WaitCondition}},
		{Activity: stacks.WaitingActivity, Wait: &stacks.Wait{Kind: stacks.WaitLock}}, {Activity: stacks.WaitingActivity, Wait: &stacks.Wait{Kind: stacks.WaitLock, Deadlocked: true}},
	}}, new(waiting.Classifier))
	if want := (counts{threads: 8, cpu: 2, runnable: 2, throttled: 1, disk: 1, locked: 2, deadlocked: 1}); got != want {
		t.Errorf("got %+v", got)
	}
}
