package scripts

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pmprof/internal/testproc"
	"pmprof/stacks"
	"pmprof/stacks/backtrace"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func asleep(pid int) bool {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
	return !slices.ContainsFunc(files, func(file string) bool {
		stat, _ := os.ReadFile(file)
		return !bytes.Contains(stat, []byte(") S "))
	})
}

func TestLocksAndBusyOnARealProcess(t *testing.T) {
	program := testproc.Build(t, "testdata/waits.cc")
	for _, debugFiles := range []string{"/usr/lib/debug", t.TempDir()} {
		process := testproc.Start(t, program)
		testproc.Eventually(t, "every thread waits", func() bool { return asleep(process.PID) })
		dump, err := exec.Command(testproc.GDB(), "-nx", "-batch", "-iex", "set auto-load off", "-iex",
			"set debug-file-directory "+debugFiles, "-p", fmt.Sprint(process.PID), "-ex", "thread apply all bt").Output()
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"locks", "busy"} {
			rules := load(t, name, "tidy")
			var labeler stacks.Labeler
			var kept []string
			_, err := backtrace.Read(bytes.NewReader(dump), func(round stacks.Round) error {
				labeler.Apply(&round)
				left := apply(t, rules, &round)
				kept = append(kept, regexp.MustCompile(`;((lock|idle)_[a-z]+|pause)\b`).FindAllString(left, -1)...)
				return nil
			})
			if slices.Sort(kept); err != nil || strings.Join(kept, "") != ";lock_mutex;lock_shared" {
				t.Errorf("%s with the debug files of %s kept %v: %v\n%s", name, debugFiles, kept, err, dump)
			}
		}
	}
}
