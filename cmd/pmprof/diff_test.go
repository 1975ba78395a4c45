package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

// diffRuns returns a run of 1,000 samples and one of 2,000, in which parse grew and sort shrank.
func diffRuns(t *testing.T) (before, after string) {
	t.Helper()
	folder := t.TempDir()
	before, after = filepath.Join(folder, "old.folded"), filepath.Join(folder, "new.folded")
	for path, text := range map[string]string{
		before: "main;parse 200\nmain;sort;sort 400\nmain;poll 300\nmain;gone 100\n",
		after:  "main;parse 1000\nmain;sort;sort 380\nmain;poll 620\n",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return before, after
}

func TestDiffTable(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "5 seconds")
	before, after := diffRuns(t)
	want := "before: " + before + ", 1000 samples\nafter:  " + after + `, 2000 samples

-------- self --------    ------- total --------
before   after  change    before   after  change    function
 20.0%   50.0%   +30.0     20.0%   50.0%   +30.0    parse
 40.0%   19.0%   -21.0     40.0%   19.0%   -21.0    sort
 10.0%    0.0%   -10.0     10.0%    0.0%   -10.0    gone
 30.0%   31.0%    +1.0 ~   30.0%   31.0%    +1.0 ~  poll

Changes are in percentage points; ~ marks those within sampling noise.
`
	if got := run(t, "diff", before, after); got != (result{stdout: want}) {
		t.Errorf("got %d %s\n%s\nwant\n%s", got.status, got.stderr, got.stdout, want)
	}
	if got := run(t, "diff", before, after, "--limit", "1"); !strings.Contains(got.stdout, "parse\n... and 3 more") {
		t.Errorf("--limit 1: %+v", got)
	}
	if got := run(t, "diff", after, after); !strings.Contains(got.stdout, "No function's share changed") {
		t.Errorf("a file with itself: %+v", got)
	}
}

func TestDiffFoldedIsADifferentialForFlamegraph(t *testing.T) {
	t.Parallel()
	before, after := diffRuns(t)
	packed := before + ".pb.gz" // the two need not be of one kind
	run(t, "report", before, "-o", packed)
	got := run(t, "diff", packed, after, "-f", "folded")
	if want := "main;gone 200 0\nmain;parse 400 1000\nmain;poll 600 620\nmain;sort;sort 800 380\n"; got != (result{stdout: want}) {
		t.Fatalf("got %+v", got)
	}
	if svg := viewsFlamegraph(t, got.stdout); !strings.Contains(svg, "parse (1,000 samples, 50.00%; +30.00%)") {
		t.Errorf("flamegraph.pl drew %s", svg)
	}
}

func TestDiffGivesEachRunItsOwnRules(t *testing.T) {
	t.Parallel()
	before, after := diffRuns(t)
	rule := filepath.Join(t.TempDir(), "first.lua")
	if err := os.WriteFile(rule, []byte("local n = 0\nfunction stack(s) n = n + 1; if n == 1 then return s end end"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := run(t, "diff", before, after, "-f", "folded", "-s", rule, "--hide", "main|gone"); got != (result{stdout: "parse 1000 1000\n"}) {
		t.Errorf("got %+v", got)
	}
}

func TestDiffKeepsTheOutputUnlessItSucceeds(t *testing.T) {
	t.Parallel()
	before, after := diffRuns(t)
	page := filepath.Join(t.TempDir(), "diff.html")
	if got := run(t, "diff", before, after, "-o", page); got != (result{}) {
		t.Fatalf("got %+v", got)
	}
	hoard := reportFile(t, "hoard.lua", `local t = {} function stack() while true do t[#t + 1] = ("x"):rep(1e5) end end`)
	for _, c := range []struct {
		status int
		cause  string
		args   []string
	}{
		{statusFailure, "new.folded has no samples", []string{before, after, "--focus", "gone"}},
		{statusFailure, "no such file", []string{before, after + "x"}},
		{statusMisuse, "cannot write pprof", []string{before, after, "-f", "pprof"}},
		{statusMisuse, "roots as self", []string{before, after, "-f", "table", "--reverse"}},
		{statusMisuse, "choose Inverted on the page", []string{before, after, "-f", "html", "--reverse"}},
		{statusFailure, "--max-memory", []string{before, after, "--max-memory", "16M", "-s", hoard}},
		{statusMisuse, "only once", []string{"-", "-"}},
		{statusMisuse, "would replace", []string{before, page}},
		{statusMisuse, "2 arg", []string{before}},
	} {
		if got := run(t, append([]string{"diff", "-o", page}, c.args...)...); got.status != c.status || !strings.Contains(got.stderr, c.cause) {
			t.Errorf("%v: %+v", c.args, got)
		}
	}
	if text, err := os.ReadFile(page); err != nil || !strings.HasPrefix(string(text), "<!DOCTYPE html>") {
		t.Errorf("the page is %.40q: %v", text, err)
	}
}
