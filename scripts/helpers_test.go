package scripts

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
)

var (
	testTable  stacks.Table
	testThread = &stacks.Thread{PID: 10, TID: 11, Name: "worker-3"}
)

// stackOf reads "main;parse". Each frame is at the line of its depth, in a file of its own name.
func stackOf(text string) *stacks.Stack {
	var s *stacks.Stack
	for label := range strings.SplitSeq(text, ";") {
		f := stacks.Frame{Label: label, Name: label, Module: "/opt/bin/app", File: label + ".c", Line: s.Depth() + 1}
		if strings.HasPrefix(label, "[lib") {
			f = stacks.Frame{Label: label, Module: "/lib/" + strings.Trim(label, "[]")}
		}
		s = testTable.Push(s, testTable.Frame(f))
	}
	return s
}

func sampleOf(text string) stacks.Sample {
	return stacks.Sample{Thread: testThread, Stack: stackOf(text), Activity: stacks.WaitingActivity, Count: 1}
}

func roundOf(texts ...string) *stacks.Round {
	var round stacks.Round
	for _, text := range texts {
		round.Samples = append(round.Samples, sampleOf(text))
	}
	return &round
}

// tryLoad loads built-in rules by name, and sources as the files 1.lua, 2.lua and so on.
func tryLoad(t testing.TB, stderr io.Writer, sources ...string) (*Rules, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	names := slices.Clone(sources)
	for i, source := range sources {
		if _, err := Source(source); err != nil {
			names[i] = fmt.Sprintf("%d.lua", i+1)
			if err := os.WriteFile(names[i], []byte(source), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
	rules := &Rules{stderr: stderr, patience: time.Minute}
	err := rules.load(names, map[string]string{"depth": "2", "by": "a=b"})
	t.Cleanup(rules.Close)
	return rules, err
}

func load(t testing.TB, sources ...string) *Rules {
	t.Helper()
	rules, err := tryLoad(t, io.Discard, sources...)
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func labelsOf(round *stacks.Round) string {
	var lines []string
	for _, s := range round.Samples {
		lines = append(lines, strings.Join(s.Stack.Labels(), ";"))
	}
	return strings.Join(lines, " | ")
}

// apply returns the stacks that are left of a round, as "a;b | c".
func apply(t testing.TB, rules *Rules, round *stacks.Round) string {
	t.Helper()
	if err := rules.Apply(round); err != nil {
		t.Fatal(err)
	}
	return labelsOf(round)
}

// reportOn passes rounds through the rules and returns what their report prints.
func reportOn(t *testing.T, rules *Rules, rounds ...*stacks.Round) string {
	t.Helper()
	reporter := rules.Reporter()
	for _, round := range rounds {
		apply(t, rules, round)
		reporter.Add(*round)
	}
	var out strings.Builder
	if err := reporter.Write(&out, stacks.Info{Duration: 1500 * time.Millisecond}); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func expect(t testing.TB, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}
