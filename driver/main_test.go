package driver_test

import (
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pmprof/driver"
	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func everyEngine(t *testing.T, test func(t *testing.T, engine driver.Engine)) {
	withEngines(t, test, driver.Kernel, driver.Snapshot, driver.GDB)
}

// bothEngines is for the two engines that stop threads.
func bothEngines(t *testing.T, test func(t *testing.T, engine driver.Engine)) {
	withEngines(t, test, driver.Snapshot, driver.GDB)
}

func withEngines(t *testing.T, test func(t *testing.T, engine driver.Engine), engines ...driver.Engine) {
	for _, engine := range engines {
		t.Run(string(engine), func(t *testing.T) {
			skipIfShort(t, engine)
			test(t, engine)
		})
	}
}

// skipIfShort leaves only the snapshot engine to a run with -short.
func skipIfShort(t *testing.T, engine driver.Engine) {
	t.Helper()
	switch engine {
	case driver.Kernel:
		testproc.SkipIfShort(t, "root")
	case driver.GDB:
		testproc.SkipIfShort(t, "2 seconds")
	}
}

func build(t *testing.T, source string, flags ...string) string {
	t.Helper()
	return testproc.Build(t, testproc.Source(source), flags...)
}

func start(t *testing.T, source string, args ...string) *testproc.Process {
	t.Helper()
	return testproc.Start(t, build(t, source), args...)
}

func plugin(t *testing.T, name string) string {
	t.Helper()
	return build(t, "plugin.c", "-shared", "-fPIC", "-DNAME="+name)
}

// brisk is a run with no budget, that ends after a number of rounds if that is not 0.
func brisk(p *testproc.Process, engine driver.Engine, rounds int) driver.Options {
	return driver.Options{PIDs: []int{p.PID}, Engine: engine, Rounds: rounds, Rate: 200, MaxPause: 1}
}

// brisker is brisk for a test that needs many samples. gdb keeps no faster pace.
func brisker(p *testproc.Process, engine driver.Engine, rounds int) driver.Options {
	o := brisk(p, engine, rounds)
	if engine != driver.GDB {
		o.Rate = 600
	}
	return o
}

// profile is the samples of a run.
type profile struct {
	samples []stacks.Sample
	info    stacks.Info
}

// text writes a sample as "thread: root;caller;leaf", with [module] for a frame without a name.
func text(s stacks.Sample) string {
	var names []string
	for _, f := range s.Stack.Frames() {
		if f.Name == "" {
			names = append(names, "["+path.Base(f.Module)+"]")
		} else {
			names = append(names, f.Name)
		}
	}
	return s.Thread.Name + ": " + strings.Join(names, ";")
}

func (p profile) matching(pattern string) profile {
	wanted, verdicts := regexp.MustCompile(pattern), map[[2]any]bool{}
	p.samples = slices.DeleteFunc(slices.Clone(p.samples), func(s stacks.Sample) bool {
		key := [2]any{s.Thread, s.Stack}
		if _, known := verdicts[key]; !known {
			verdicts[key] = wanted.MatchString(text(s))
		}
		return !verdicts[key]
	})
	return p
}

func (p profile) count(pattern string) int { return len(p.matching(pattern).samples) }

func (p profile) share(pattern string) float64 {
	return float64(p.count(pattern)) / float64(max(len(p.samples), 1))
}

func (p profile) String() string {
	counts := map[string]int{}
	for _, s := range p.samples {
		counts[text(s)]++
	}
	var lines []string
	for _, stack := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return counts[b] - counts[a] }) {
		lines = append(lines, fmt.Sprintf("%5d %.400s", counts[stack], stack))
	}
	return strings.Join(append(lines[:min(len(lines), 25)], p.info.Notes...), "\n")
}

// expect fails unless there are samples, and at least that share of them match.
func (p profile) expect(t *testing.T, share float64, pattern string) {
	t.Helper()
	// One lost sample is excused, since a virtual machine that is not run for a moment misses a tick.
	if i := slices.IndexFunc(p.samples, func(s stacks.Sample) bool { return s.Stack.Leaf().Name == stacks.Lost }); i >= 0 {
		p.samples = slices.Concat(p.samples[:i], p.samples[i+1:])
	}
	if len(p.samples) == 0 || p.share(pattern) < share {
		t.Errorf("%.3f of %d samples match %s, want %v:\n%v", p.share(pattern), len(p.samples), pattern, share, p)
	}
}

// running is a run in the background.
type running struct {
	*driver.Sampler
	t      *testing.T
	cancel context.CancelFunc
	result func() error

	mu      sync.Mutex
	samples []stacks.Sample
}

func begin(t *testing.T, o driver.Options) *running {
	t.Helper()
	skipIfShort(t, o.Engine)
	sampler, err := driver.Open(o)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	r := &running{Sampler: sampler, t: t, cancel: cancel}
	done := make(chan error, 1)
	go func() {
		err := sampler.Run(ctx, func(round stacks.Round) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.samples = append(r.samples, round.Samples...)
			return nil
		})
		sampler.Close()
		done <- err
	}()
	r.result = sync.OnceValue(func() error { return <-done })
	t.Cleanup(func() {
		cancel()
		_ = r.result()
	})
	return r
}

func (r *running) soFar() profile {
	r.mu.Lock()
	defer r.mu.Unlock()
	return profile{slices.Clone(r.samples), r.Info()}
}

// await waits until n more samples than now match.
func (r *running) await(n int, pattern string) {
	r.t.Helper()
	n += r.soFar().count(pattern)
	defer func() {
		if r.t.Failed() {
			r.t.Log(r.soFar(), r.Info().Ended)
		}
	}()
	testproc.Eventually(r.t, "samples match "+pattern, func() bool {
		time.Sleep(20 * time.Millisecond)
		return r.soFar().count(pattern) >= n
	})
}

// awaitStops waits for n more stops. Rounds are no measure of those: one slow stop serves for many.
// For the kernel engine, which stops nothing, it waits for rounds.
func (r *running) awaitStops(n int) {
	r.t.Helper()
	count := func() int {
		if info := r.Info(); info.Engine == "kernel" {
			return info.Rounds
		}
		return r.Info().Pause.Stops
	}
	n += count()
	testproc.Eventually(r.t, "threads are stopped", func() bool { return count() >= n })
}

// wait waits for the run to end by itself, without an error.
func (r *running) wait() profile {
	r.t.Helper()
	if err := r.result(); err != nil {
		r.t.Fatal(err)
	}
	return r.soFar()
}

func (r *running) stop() profile {
	r.t.Helper()
	r.cancel()
	return r.wait()
}

func sample(t *testing.T, o driver.Options) profile {
	t.Helper()
	return begin(t, o).wait()
}

// states returns the state letters of a process's threads, oldest first. That is the order in which the kernel lists
// them. Their ids do not give it, since those wrap around.
func states(pid int) (letters string) {
	for _, tid := range proc.ThreadIDs(pid) {
		if letter := proc.State(tid); letter != 0 {
			letters += string(letter)
		}
	}
	return letters
}

// awaitStates waits until the letters of states match.
func awaitStates(t *testing.T, pid int, pattern string) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("the states are %q", states(pid))
		}
	}()
	testproc.Eventually(t, "the threads' states match "+pattern, func() bool {
		return regexp.MustCompile(pattern).MatchString(states(pid))
	})
}
