package python_test

import (
	"context"
	"flag"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pmprof/driver"
	"pmprof/internal/testproc"
	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

var proof = flag.Bool("proof", false, "test every version of Python, with long runs")

func TestMain(m *testing.M) { testproc.Main(m) }

const debianPython = "/usr/bin/python3.11"

// everyPython runs a test on Debian's stripped interpreter and on the newest, or with -proof on all.
func everyPython(t *testing.T, test func(t *testing.T, python string)) {
	testproc.SkipIfShort(t, "Python")
	t.Run("debian", func(t *testing.T) { test(t, debianPython) })
	packages := []string{"python=3.14"}
	if *proof {
		packages = []string{"python=3.10", "python=3.11", "python=3.12", "python=3.13", "python=3.14", "python-freethreading=3.13", "python-freethreading=3.14"}
	}
	for _, name := range packages {
		t.Run(name, func(t *testing.T) { test(t, filepath.Join(testproc.Conda(t, name), "bin", "python3")) })
	}
}

func bothEngines(t *testing.T, test func(t *testing.T, engine driver.Engine)) {
	for _, engine := range []driver.Engine{driver.Kernel, driver.Snapshot} {
		t.Run(string(engine), func(t *testing.T) { test(t, engine) })
	}
}

// run gives each round to a function, labelled and with its waits corrected as the command would.
func run(t testing.TB, o driver.Options, labeler stacks.Labeler, each func(stacks.Round)) stacks.Info {
	t.Helper()
	return runUntil(t, o, labeler, func(round stacks.Round) bool {
		each(round)
		return false
	})
}

// runUntil is run, but ends once the function is done, or after a minute.
func runUntil(t testing.TB, o driver.Options, labeler stacks.Labeler, each func(stacks.Round) (done bool)) stacks.Info {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	o.MaxPause = 1
	o.GDB = "none"
	sampler, err := driver.Open(o)
	if err != nil {
		t.Fatal(err)
	}
	defer sampler.Close()
	var classifier waiting.Classifier
	err = sampler.Run(ctx, func(round stacks.Round) error {
		labeler.Apply(&round)
		classifier.Apply(&round)
		if each(round) {
			cancel()
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return sampler.Info()
}

// isPython counts the mark for frames that are missing too.
func isPython(f *stacks.Frame) bool { return f.Language == stacks.Python || f.Name == stacks.Omitted }

// pythonFrames returns a stack's Python frames, root first.
func pythonFrames(stack *stacks.Stack) (frames []*stacks.Frame) {
	for _, f := range stack.Frames() {
		if isPython(f) {
			frames = append(frames, f)
		}
	}
	return frames
}

func folded(stack *stacks.Stack) string { return strings.Join(stack.Labels(), ";") }
