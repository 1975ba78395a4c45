package main

import (
	"encoding/json"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

func TestJSONLWithAGlobal(t *testing.T) {
	t.Parallel()
	p := testproc.Start(t, testproc.Build(t, testproc.Source("requests.c")))
	got := run(t, "record", "-p", strconv.Itoa(p.PID), "-n", "3", "--thread-name", "waiter", "-f", "jsonl", "--capture", "age=:generation")
	lines := strings.Split(strings.TrimSpace(got.stdout), "\n")
	var last struct {
		Round, PID int
		Vars       map[string]string
		Stack      []string
	}
	err := json.Unmarshal([]byte(lines[len(lines)-1]), &last)
	if err != nil || last.Round != 3 || last.PID != p.PID || last.Vars["age"] != "42" || last.Stack[0] != "42" {
		t.Errorf("%v\n%s%s", err, got.stdout, got.stderr)
	}
}

func TestHintAtChildren(t *testing.T) {
	testproc.SkipIfShort(t, "several seconds")
	t.Parallel()
	const hint = "add --children"
	script := []string{"--", "sh", "-c", "sleep 0.1; true"}
	expectRun(t, run(t, append([]string{"record"}, script...)...), 0, ``, hint)
	for _, args := range [][]string{append([]string{"record", "--children"}, script...), {"record", "--", "sleep", "0.1"}} {
		if got := run(t, args...); strings.Contains(got.stderr, hint) {
			t.Errorf("%v: %s", args, got.stderr)
		}
	}
}

func TestHintAtAReportThatIsReplaced(t *testing.T) {
	t.Parallel()
	profile := reportFile(t, "in.folded", "main 1\n")
	output := filepath.Join(t.TempDir(), "x.json")
	expectRun(t, run(t, "report", profile, "-s", "stuck", "-o", output), 0, ``, `chooses the format speedscope, which takes the place of the rule's report`)
	expectRun(t, run(t, "report", profile, "-s", "stuck", "-o", output, "-f", "speedscope"), 0, ``, `^$`)
}
