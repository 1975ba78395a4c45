package trace

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func mustCover(t *testing.T, o CoverOptions, program string, args ...string) (*Coverage, string) {
	t.Helper()
	var output bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdout = &output
	coverage, err := Cover(patiently(t), Target{Command: cmd, Engine: engineOf(t)}, o)
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); err != nil {
		t.Fatal(err)
	}
	return coverage, output.String()
}

func names(functions []*stacks.Frame) string {
	var list []string
	for _, f := range functions {
		list = append(list, f.Name)
	}
	slices.Sort(list)
	return strings.Join(list, " ")
}

// ranByProcess returns the functions of each process, in a fixed order.
func ranByProcess(c *Coverage) []string {
	var lists []string
	for _, p := range c.Processes {
		lists = append(lists, names(p.Ran))
	}
	slices.Sort(lists)
	return lists
}

// gcovByProcess builds a source with counters, runs it, and returns what ranByProcess should. gcc
// itself clears the counters in a fork's child, and writes them out before an exec.
func gcovByProcess(t *testing.T, source string) []string {
	t.Helper()
	dir := t.TempDir()
	source, _ = filepath.Abs(source)
	in := func(dir string, args ...string) []byte {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = dir
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v", cmd, err)
		}
		return out
	}
	in(dir, "gcc", "-O0", "-pthread", "--coverage", "-DCOUNTED", "-c", "-o", "program.o", source)
	in(dir, "gcc", "-pthread", "--coverage", "-o", "program", "program.o")
	in(dir, "./program")
	counters, _ := filepath.Glob(filepath.Join(dir, "*", "program.gcda"))
	var lists []string
	for _, file := range counters {
		if err := os.Link(filepath.Join(dir, "program.gcno"), strings.TrimSuffix(file, "da")+"no"); err != nil {
			t.Fatal(err)
		}
		var report struct {
			Files []struct {
				Functions []struct {
					Name  string
					Count int `json:"execution_count"`
				}
			}
		}
		if err := json.Unmarshal(in(filepath.Dir(file), "gcov", "--json-format", "--stdout", "program.gcda"), &report); err != nil {
			t.Fatal(err)
		}
		var ran []*stacks.Frame
		for _, f := range report.Files[0].Functions {
			if f.Count > 0 {
				ran = append(ran, &stacks.Frame{Name: f.Name})
			}
		}
		lists = append(lists, names(ran))
	}
	slices.Sort(lists)
	return lists
}

func TestCoverAgreesWithGcovInEachProcess(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		want := gcovByProcess(t, "testdata/stages.c")
		coverage, _ := mustCover(t, CoverOptions{}, testproc.Build(t, "testdata/stages.c", "-fno-inline"))
		if got := ranByProcess(coverage); len(want) != 5 || !slices.Equal(got, want) {
			t.Errorf("got  %q\ngcov %q", got, want)
		}
		if got := names(coverage.Processes[0].Missed); got != "first_child second_child unreached wrap_up" {
			t.Errorf("the parent missed %s", got)
		}
	})
}

func TestCoverLeavesNoTrapInAChild(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		coverage, output := mustCover(t, CoverOptions{Match: regexp.MustCompile(`^f\d`)}, testproc.Build(t, "testdata/forks.c"))
		if output != "0 wrong\n" || len(coverage.Processes) != 5 {
			t.Errorf("%d processes printed %q", len(coverage.Processes), output)
		}
		for _, p := range coverage.Processes {
			if len(p.Ran) != 40 {
				t.Errorf("process %d missed %s", p.PID, names(p.Missed))
			}
		}
	})
}

// The libraries have the same functions, at the same addresses, one after the other.
func TestCoverWatchesOnlyTheNamedLibraries(t *testing.T) {
	testproc.SkipIfShort(t, "sys/sdt.h")
	underBothEngines(t, func(t *testing.T) {
		a, b, c := buildPlugin(t, "liba.so.1.2"), buildPlugin(t, "libab.so"), buildPlugin(t, "libc c.so")
		coverage, _ := mustCover(t, CoverOptions{Modules: []string{"liba", c, "libnone"}}, testproc.Build(t, "testdata/host.c"), a, b, c)
		want := "lookup main plugin_load plugin_load plugin_run plugin_run plugin_step plugin_step"
		if p := coverage.Processes[0]; names(p.Ran) != want || names(p.Missed) != "plugin_unused plugin_unused" {
			t.Errorf("ran %s, missed %s", names(p.Ran), names(p.Missed))
		}
		wantNote(t, coverage.Info, "no process loaded a module called libnone")
	})
}

func TestCoverFollowsAScriptAndMergesCopies(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		coverage, _ := mustCover(t, CoverOptions{}, "sh", "-c", `"$0"; "$0"; true`, testproc.Build(t, "testdata/split.c"))
		if got := ranByProcess(coverage); !slices.Equal(got, []string{"lookup main", "lookup main"}) {
			t.Errorf("ran %q", got)
		}
		if f := coverage.Functions[0]; names(coverage.Functions) != "lookup main other" || !filepath.IsAbs(f.File) || f.Source() != "split.c:6" {
			t.Errorf("watched %s, the first at %s:%d", names(coverage.Functions), f.File, f.Line)
		}
	})
}

func TestCoverOfAStrippedProgramIsAnError(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		cmd := exec.Command(testproc.Build(t, "testdata/split.c", "-s"))
		coverage, err := Cover(patiently(t), Target{Command: cmd, Engine: engineOf(t)}, CoverOptions{})
		if err == nil || cmd.Wait() != nil {
			t.Fatalf("%v, and the command %v", err, cmd.ProcessState)
		}
		wantNote(t, coverage.Info, "is stripped")
	})
}
