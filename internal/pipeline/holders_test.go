package pipeline

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"pmprof/stacks"
)

func TestAWakerIsTheSameLiveAndInAnyPartOfTheRecordings(t *testing.T) {
	dir := t.TempDir()
	blame := func(output string) Options {
		return Options{StageOptions: StageOptions{Scripts: []string{"blame"}}, Output: filepath.Join(dir, output)}
	}
	expect := func(o Options, want string) {
		t.Helper()
		if got, err := os.ReadFile(o.Output); string(got) != want {
			t.Errorf("%s has %q, want %q; %v", o.Output, got, want, err)
		}
	}
	var table stacks.Table
	waiter := stacks.Sample{Thread: &stacks.Thread{PID: 1, TID: 1}, Stack: table.Stack(&stacks.Frame{Name: "pay"}), Count: 1,
		Activity: stacks.Sleeping, Wait: &stacks.Wait{Kind: stacks.WaitLock}}
	holder := stacks.Sample{Thread: &stacks.Thread{PID: 1, TID: 2}, Stack: table.Stack(&stacks.Frame{Name: "audit"}), Count: 1, Activity: stacks.OnCPU}
	record := func(o Options) {
		p, err := o.Open()
		if err != nil {
			t.Fatal(err)
		}
		info := stacks.Info{Start: time.Now(), Duration: 3 * time.Second}
		p.Begin(func() stacks.Info { return info })
		for n := range 26 {
			round := stacks.Round{Time: time.Duration(n) * 100 * time.Millisecond, Samples: []stacks.Sample{holder, waiter}}
			if n == 25 {
				round.Samples, round.Wakeups = round.Samples[:1], []stacks.Wakeup{{Time: round.Time, TID: 1, Waker: holder.Thread}}
			}
			if err := p.Add(round); err != nil {
				t.Fatal(err)
			}
		}
		if err := p.Close(info); err != nil {
			t.Fatal(err)
		}
	}
	record(blame("live"))
	expect(blame("live"), "audit 25\n")

	record(Options{Output: filepath.Join(dir, "period"), Save: filepath.Join(dir, "app.pmprof"), Every: time.Second})
	paths, _ := filepath.Glob(dir + "/app-*.pmprof")
	for until, want := range map[string]string{"": "audit 25\n", "0.5s": "audit 5\n"} {
		if err := Report(Files{Paths: paths, Until: until}, blame("again")); err != nil || len(paths) != 3 {
			t.Fatalf("%v: %v", paths, err)
		}
		expect(blame("again"), want)
	}
}
