package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pmprof/internal/testproc"
	"pmprof/stacks"
	"pmprof/stacks/recording"
)

// recordingWithSecrets is a recording as release 0.2.0 made it: with a password in the command line. Its two
// threads share their outer frames. One waits in the middle of a request, and the other is idle.
func recordingWithSecrets(t *testing.T) string {
	var table stacks.Table
	sample := func(tid int, names ...string) stacks.Sample {
		s := stacks.Sample{
			Thread: &stacks.Thread{PID: 1, TID: tid, Title: "db --password=hush"}, Activity: stacks.Sleeping, Count: 1,
			Wait: &stacks.Wait{Kind: stacks.WaitCondition, Call: "futex"}, Vars: map[string]string{"sql": "select 'literal'"},
		}
		for _, name := range names {
			s.Stack = table.Push(s.Stack, table.Frame(stacks.Frame{Name: name}))
		}
		return s
	}
	info := stacks.Info{
		Start: time.Unix(1, 0), Processes: []stacks.Process{{PID: 1, Name: "db", Command: []string{"db", "--password=hush"}}},
		Captures: []stacks.Capture{{Name: "sql", Expression: "query"}},
	}
	var file bytes.Buffer
	w, err := recording.NewWriter(&file, info)
	round := stacks.Round{Samples: []stacks.Sample{sample(1, "main", "dispatch_command", "pthread_cond_wait"), sample(2, "main", "pthread_cond_wait")}}
	if err := errors.Join(err, w.Add(round), w.Close(info)); err != nil {
		t.Fatal(err)
	}
	return reportFile(t, "db.pmprof", file.String())
}

func TestRawValuesReachOnlyPrivateFiles(t *testing.T) {
	t.Parallel()
	input := recordingWithSecrets(t)
	rule := reportFile(t, "sql.lua", `capture("sql", "", "query") function stack(s) return (s.vars.sql:gsub("'.*'", "?")), s end`)
	for _, c := range []struct {
		flags            string
		literal, private bool
	}{
		{"-f pprof -s RULE", false, false}, {"-f trace-event -s RULE", false, false}, {"-f calls -s RULE", false, false},
		{"-f folded", false, false}, {"-f html -s RULE", false, false}, {"-f info", false, true},
		{"-f pprof", true, true}, {"-f jsonl -s RULE", true, true}, {"-f folded --capture sql=:query", true, true},
		{"-f pprof -s RULE --capture sql=:query", true, true},
	} {
		path := reportFile(t, "out", "")
		if err := os.Chmod(path, 0o644); err != nil {
			t.Fatal(err)
		}
		got := run(t, append([]string{"report", input, "-o", path}, strings.Fields(strings.Replace(c.flags, "RULE", rule, 1))...)...)
		content := reportContent(t, path)
		if unpacked, err := gzip.NewReader(strings.NewReader(content)); err == nil {
			text, _ := io.ReadAll(unpacked)
			content = string(text)
		}
		stat, _ := os.Stat(path)
		if got.status != 0 || strings.Contains(content, "hush") || strings.Contains(content, "'literal'") != c.literal || (stat.Mode() == 0o600) != c.private {
			t.Errorf("%s: got %+v, the mode %v, and %.300q", c.flags, got, stat.Mode(), content)
		}
	}
}

func TestFiltersDoNotChangeASamplesClass(t *testing.T) {
	t.Parallel()
	input := recordingWithSecrets(t)
	for _, filter := range []string{"--depth=1", "--upto=main", "--hide=_"} {
		reportExpect(t, run(t, "report", input, filter, "-s", "busy"), 0, "main 1\n", "")
	}
}

func TestNoOutputReplacesAnInput(t *testing.T) {
	dir := t.TempDir()
	files := map[string]string{"a": "main 1\n", "b": "main 2\n", "r.lua": "function stack(s) return s end", "app": "#!/bin/sh\n"}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for _, args := range []string{
		"report - -o a < a", "report -o ./a < a", "report a >> a", "report a -s r.lua -o r.lua", "diff a - -o b < b", "diff a b -s r.lua -o r.lua",
		"record -s r.lua --save r.lua -- ./app", "record -o app -- ./app", "record -o a -- ./app < a", "dump --core a -o a",
		"trace --at main -s r.lua -o r.lua -- ./app", "cover -o app -- ./app",
	} {
		cmd := exec.Command("sh", "-c", testproc.Pmprof(t)+" "+args)
		cmd.Dir = dir
		if got := runCommand(t, cmd); got.status == 0 || !strings.Contains(got.stderr, "both an input and the output") {
			t.Errorf("%s: got %+v", args, got)
		}
		for name, content := range files {
			if got := reportContent(t, filepath.Join(dir, name)); got != content {
				t.Fatalf("%s: %s holds %q", args, name, got)
			}
		}
	}
}
