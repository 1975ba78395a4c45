package driver_test

import (
	"flag"
	"fmt"
	"math"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"pmprof/driver"
	"pmprof/internal/testproc"
	"pmprof/stacks"
	"pmprof/stacks/folded"
)

var shareSamples = flag.Int("share-samples", 0, "hold the kernel engine's shares to 3 points over so many samples, on an idle machine")

// samplesAndTolerance returns how many samples a test of shares takes. By default its tolerance is over three and a
// half standard deviations.
func samplesAndTolerance(usual int) (samples int, tolerance float64) {
	if *shareSamples > 0 {
		return *shareSamples, 0.03
	}
	return usual, 1.8 / math.Sqrt(float64(usual))
}

// sampleMoments samples a program that answers with its own shares, and returns those of the same time.
func sampleMoments(t *testing.T, p *testproc.Process, o driver.Options, kept func(stacks.Sample) bool) (got profile, truth map[string]int) {
	t.Helper()
	sampler, err := driver.Open(o)
	if err != nil {
		t.Fatal(err)
	}
	defer sampler.Close()
	var last time.Duration
	err = sampler.Run(t.Context(), func(round stacks.Round) error {
		last = round.Time
		for _, s := range round.Samples {
			if kept(s) {
				got.samples = append(got.samples, s)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	got.info = sampler.Info()
	from := float64(got.info.Start.UnixMicro()) / 1e6
	return got, testproc.ParseCounts(p.Ask(fmt.Sprintf("%f %f", from, from+last.Seconds())))
}

func TestKernelSharesOfSleepsAndPhases(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	// On two cores the crowd makes more copies than pmprof can take, which must not cost the long sleeper its stack.
	for args, c := range map[string]struct{ rate, seconds float64 }{"sleeps 10": {500, 2}, "crowd 1500": {99, 4}, "deep 10000": {99, 2}} {
		t.Run(args, func(t *testing.T) {
			samples, tolerance := samplesAndTolerance(int(c.seconds * c.rate))
			p := start(t, "moments.c", strings.Fields(args)...)
			o := driver.Options{PIDs: []int{p.PID}, Engine: driver.Kernel, Rounds: samples, Rate: c.rate, GDB: "none"}
			got, truth := sampleMoments(t, p, o, func(s stacks.Sample) bool { return s.Thread.Name == "measured" })
			near(t, "the share of site_a", got.share(";site_a"), float64(truth["a"])/1000, tolerance)
			near(t, "the share of site_b", got.share(";site_b"), float64(truth["b"])/1000, tolerance)
			t.Logf("%d of %d samples of all threads are incomplete", got.info.Truncated, got.info.Samples)
			if len(got.samples) != samples {
				t.Errorf("the thread is in %d of %d rounds", len(got.samples), samples)
			}
		})
	}
}

func TestKernelSamplesAreOfTheirOwnSecond(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	const threads, rate, margin = 20, 19, 100 * time.Millisecond
	samples, _ := samplesAndTolerance(2 * rate * threads)
	p := start(t, "moments.c", "seconds", itoa(threads))
	sampler, err := driver.Open(driver.Options{PIDs: []int{p.PID}, Engine: driver.Kernel, Rounds: samples / threads, Rate: rate, GDB: "none"})
	if err != nil {
		t.Fatal(err)
	}
	defer sampler.Close()
	checked := 0
	err = sampler.Run(t.Context(), func(round stacks.Round) error {
		now := sampler.Info().Start.Add(round.Time)
		for _, s := range round.Samples {
			// A thread stays in its site for a moment after the second has ended, or until it gets a CPU.
			if s.Thread.Name != "measured" || s.Activity != stacks.Sleeping || time.Duration(now.Nanosecond()) < margin {
				continue
			}
			checked++
			if want := []string{";site_a", ";site_b"}[now.Unix()%2]; !strings.Contains(text(s), want) {
				t.Errorf("at %v: got %s, want %s", now, text(s), want)
			}
		}
		return nil
	})
	if t.Logf("%d samples were checked", checked); err != nil || checked < samples/2 {
		t.Errorf("only %d of %d samples were checked, and the error is %v", checked, samples, err)
	}
}

func TestKernelSamplesHaveTheNameAndTheCodeOfTheirMoment(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	a := install(t, build(t, "moments.c"), t.TempDir()+"/a")
	b := install(t, build(t, "moments.c", "-DSITE=site_b"), t.TempDir()+"/b")
	for _, args := range [][]string{{"renames"}, {"reuses"}, {"execs", b}} {
		if args[0] == "reuses" && runtime.GOARCH != "amd64" { // The program has the code for it only there.
			continue
		}
		t.Run(args[0], func(t *testing.T) {
			samples, tolerance := samplesAndTolerance(500)
			o := brisk(testproc.Start(t, a, args...), driver.Kernel, samples)
			o.Rate, o.GDB = 500, "none"
			got := sample(t, o).matching("^[ab]: ")
			if wrong := got.matching("^a: .*;site_b|^b: .*;site_a"); len(wrong.samples) > 0 {
				t.Errorf("samples have the other name:\n%v", wrong)
			}
			near(t, "site_a's share of both sites", got.matching(";site_").share(";site_a"), 0.5, tolerance)
			t.Logf("%d of %d samples are lost", got.count(`\[lost\]`), len(got.samples))
			got.expect(t, 0.95, `: [^\[]|\[(exec|exiting|libc|ld-linux)`)
		})
	}
}

// There the clock of pmprof is a day ahead of that of its programs in the kernel.
func TestKernelSharesInATimeNamespace(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	samples, tolerance := samplesAndTolerance(500)
	p := start(t, "handover.c", "pair", "600", "-1", "-1")
	pmprof := testproc.Pmprof(t)
	p.Ask("")
	record := exec.Command("unshare", "--time", "--fork", "--monotonic", "86400", pmprof, "record", "-p", itoa(p.PID),
		"--engine", "kernel", "--gdb", "none", "-F", "500", "-n", itoa(samples), "--thread-name", "measured")
	out, err := record.Output()
	if err != nil {
		t.Fatal(err)
	}
	truth := testproc.ParseCounts(p.Ask(""))
	parsing := 0.0
	_, err = folded.Read(strings.NewReader(string(out)), func(round stacks.Round) error {
		for _, s := range round.Samples {
			if strings.Contains(text(s), ";parse") {
				parsing += s.Count
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	near(t, "the share of parse", parsing/float64(samples), float64(truth["parse"])/1000, tolerance)
}
