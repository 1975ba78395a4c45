package main

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// result is how a run of the pmprof binary went.
type result struct {
	stdout, stderr string
	status         int
}

func run(t *testing.T, args ...string) result {
	t.Helper()
	return runCommand(t, exec.Command(testproc.Pmprof(t), args...))
}

func runCommand(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func TestVersionAndCompletion(t *testing.T) {
	if got := run(t, "--version"); got.status != 0 || !strings.HasPrefix(got.stdout, "pmprof version "+release) {
		t.Errorf("--version: %+v", got)
	}
	if got := run(t, "completion", "bash"); got.status != 0 || !strings.Contains(got.stdout, "complete ") {
		t.Errorf("completion: status %d, %s", got.status, got.stderr)
	}
}

func TestUnknownWordsAreMisuse(t *testing.T) {
	for _, word := range []string{"--nonsense", "nonsense"} {
		if got := run(t, word); got.status != statusMisuse || !strings.Contains(got.stderr, word) || got.stdout != "" {
			t.Errorf("%s: %+v", word, got)
		}
	}
}

func TestEveryFlagIsInTheDocs(t *testing.T) {
	pages, _ := filepath.Glob(filepath.Join(testproc.Root(), "docs", "*.md"))
	var docs string
	for _, page := range pages {
		docs += reportContent(t, page)
	}
	for _, cmd := range newRoot().Commands() {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !strings.Contains(docs, "--"+flag.Name) && (flag.Shorthand == "" || !strings.Contains(docs, "`-"+flag.Shorthand)) {
				t.Errorf("%s --%s is in no page", cmd.Name(), flag.Name)
			}
		})
	}
}
