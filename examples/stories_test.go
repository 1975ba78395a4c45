// Package examples tests the stories about sampling. Each command of a story must print the story's
// largest line as its own largest, with whatever count.
package examples

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// largest returns the stacks that have the largest count, and those close to it.
func largest(folded string) (stacks []string) {
	most, lines := 0.0, regexp.MustCompile(`(?m)^(.*) (\d+)$`).FindAllStringSubmatch(folded, -1)
	count := func(line []string) float64 {
		n, _ := strconv.ParseFloat(line[2], 64)
		return n
	}
	for _, line := range lines {
		most = max(most, count(line))
	}
	for _, line := range lines {
		if count(line) > 0.9*most {
			stacks = append(stacks, line[1])
		}
	}
	return stacks
}

// gist returns what must be the same in each run: the largest stacks, or of a dump its headings and waits without their ids.
func gist(output string) string {
	if stacks := largest(output); len(stacks) > 0 {
		return strings.Join(stacks, "\n")
	}
	return regexp.MustCompile(`(?m)^    .*\n|\(\d+\)`).ReplaceAllString(output, "")
}

// A busy machine takes few rounds in a given time. In 120, a share of 25% is over five standard errors
// from passing for the largest.
const enoughRounds = "-n 120"

var duration = regexp.MustCompile(`-d \S+`)

func TestStories(t *testing.T) {
	testproc.SkipIfShort(t, "Python, and the names of libc6-dbg")
	for story, target := range map[string]string{
		"cpu-hog": "indexer.c", "lock-contention": "shop.c", "deadlock": "bank.c", "by-request": "server.c", "python": "app.py",
	} {
		t.Run(story, func(t *testing.T) {
			command := []string{"/usr/bin/python3.11", filepath.Join(story, "target", target)}
			if strings.HasSuffix(target, ".c") {
				command = []string{testproc.Build(t, command[1])}
			}
			p := testproc.Start(t, command[0], command[1:]...)
			text, err := os.ReadFile(filepath.Join(story, "README.md"))
			steps := regexp.MustCompile("(?s)\\$ pmprof (.*?)\n(.*?)```").FindAllStringSubmatch(string(text), -1)
			if len(steps) == 0 {
				t.Fatalf("the story has no command: %v", err)
			}
			for _, step := range steps {
				args := duration.ReplaceAllString(strings.ReplaceAll(step[1], "$!", strconv.Itoa(p.PID)), enoughRounds)
				cmd := exec.Command(testproc.Pmprof(t), strings.Fields(args)...)
				cmd.Dir = story
				out, err := cmd.Output()
				if want := gist(step[2]); err != nil || want == "" || gist(string(out)) != want {
					t.Errorf("%s: %v\n%s", step[1], err, out)
				}
			}
		})
	}
}
