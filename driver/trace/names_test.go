package trace

import (
	"os/exec"
	"strings"
	"testing"

	"pmprof/internal/testproc"
	"pmprof/stacks"
)

func TestCoverFollowsADebugLink(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		program := testproc.Build(t, "testdata/stages.c")
		want, _ := mustCover(t, CoverOptions{}, program)
		folder := t.TempDir()
		const split = `cd "$0" && objcopy --only-keep-debug "$1" app.dbg && objcopy --strip-all --add-gnu-debuglink=app.dbg "$1" app`
		if out, err := exec.Command("sh", "-c", split, folder, program).CombinedOutput(); err != nil {
			t.Fatal(err, string(out))
		}
		got, _ := mustCover(t, CoverOptions{}, folder+"/app")
		if names(got.Processes[0].Ran) != names(want.Processes[0].Ran) || !strings.HasSuffix(got.Functions[0].File, "stages.c") {
			t.Errorf("it ran %s in %q, want %s", names(got.Processes[0].Ran), got.Functions[0].File, names(want.Processes[0].Ran))
		}
	})
}

func TestRustFunctionIsFoundWithoutItsHash(t *testing.T) {
	underBothEngines(t, func(t *testing.T) {
		program := testproc.Build(t, "../testdata/names/app.rs", "-Csymbol-mangling-version=v0", "-Cstrip=debuginfo")
		got := mustTrace(t, Options{At: []string{"app::tick"}}, program, "tick")
		wantCounts(t, got.count(func(s stacks.Sample) string { return caller(s) + ";" + leaf(s) }), map[string]int{"app::main;app::tick": 3})
	})
}

func TestRunEndsWhenTheOutputFallsBehind(t *testing.T) {
	defer func(before int) { maxQueued = before }(maxQueued)
	maxQueued = 200
	cmd := exec.Command("sh", "-c", "for i in $(seq 1000); do echo; done")
	tracer, err := New(Target{Command: cmd, Engine: engineOf(t)}, Options{At: []string{"write"}})
	if err != nil {
		t.Fatal(err)
	}
	delivered := 0
	err = tracer.Run(patiently(t), func(stacks.Round) error {
		testproc.Eventually(t, "the run ends", func() bool { return tracer.Info().Ended != "" })
		delivered++
		return nil
	})
	if waitErr := cmd.Wait(); err != nil || waitErr != nil || delivered != tracer.Info().Samples || delivered > maxQueued+1 {
		t.Errorf("%d of %d hits came; %v; the command gave %v", delivered, tracer.Info().Samples, err, waitErr)
	}
	wantNote(t, tracer.Info(), "hits waited")
}
