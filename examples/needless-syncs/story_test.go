package story

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func TestCommandsPrintWhatTheStorySays(t *testing.T) {
	testproc.SkipIfShort(t, "several seconds")
	story, err := os.ReadFile("README.md")
	steps := regexp.MustCompile("(?s)\\$ pmprof (.*?)\n(.*?)```").FindAllStringSubmatch(string(story), -1)
	if len(steps) != 2 {
		t.Fatalf("the story has %d commands: %v", len(steps), err)
	}
	for _, step := range steps {
		cmd := exec.Command(testproc.Pmprof(t), strings.Fields(step[1])...)
		cmd.Dir = filepath.Dir(testproc.Build(t, "target/store.c"))
		if out, err := cmd.Output(); err != nil || string(out) != step[2] {
			t.Errorf("%s: %v\n%s", step[1], err, out)
		}
	}
}
