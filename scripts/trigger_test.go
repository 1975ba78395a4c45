package scripts

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pmprof/stacks"
)

func TestTriggerIsCalledInEveryRoundEvenOfAPureRule(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.lua")
	source := `pure = true; trigger("too early"); function stack(s) if s[1] == "slow" then trigger("it is slow") end return s end`
	if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	rules, err := Load([]string{path}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer rules.Close()
	var reasons []string
	rules.OnTrigger(func(reason string) { reasons = append(reasons, reason) })
	var table stacks.Table
	thread, slow, fast := new(stacks.Thread), table.Stack(&stacks.Frame{Label: "slow"}), table.Stack(&stacks.Frame{Label: "fast"})
	for _, stack := range []*stacks.Stack{slow, slow, fast, slow} {
		if err := rules.Apply(&stacks.Round{Samples: []stacks.Sample{{Thread: thread, Stack: stack, Count: 1}}}); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(reasons, []string{"it is slow", "it is slow", "it is slow"}) {
		t.Errorf("got %q", reasons)
	}
}

func TestCondition(t *testing.T) {
	for expression, want := range map[string]string{
		"a >= 2 and b < 4": "true", "a > b / 1.5": "false", "math.max(a, b) == 3 -- why not": "true",
		"a > 0 and c > 0": "nothing is called c; choose from a, b", "a": "neither true nor false", "": "neither true nor false",
		"a >=": "condition:1:", "a = 1": "condition:1:", "a > 'x'": "attempt to compare",
	} {
		holds := false
		c, err := NewCondition(expression, "a", "b")
		if err == nil {
			holds, err = c.Holds(2, 3)
			c.Close()
		}
		if got := fmt.Sprint(holds, err); !strings.Contains(got, want) || err != nil && (want == "true" || want == "false") {
			t.Errorf("%s: got %s, want %s", expression, got, want)
		}
	}
}
