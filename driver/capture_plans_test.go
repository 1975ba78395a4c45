package driver_test

import (
	"flag"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

var captureSamples = flag.Int("capture-samples", 1500, "how many samples TestNoValueBelongsToAnotherStack takes with the kernel engine")

func TestNoValueBelongsToAnotherStack(t *testing.T) {
	withEngines(t, func(t *testing.T, engine driver.Engine) {
		o := brisk(testproc.Start(t, testproc.Build(t, "testdata/reuse.c")), engine, 200)
		if engine == driver.Kernel {
			o.Rounds = *captureSamples
			o.Rate = 2500
		}
		o.Captures = []stacks.Capture{{Name: "path", Function: "serve", Expression: "request->path"}}
		got := sample(t, o)
		serving := got.matching(`_client;serve`).samples
		given, excused := 0, 0
		for _, s := range serving {
			value, have := s.Vars["path"]
			switch {
			case have && !strings.Contains(text(s), ";"+value+"_client;serve"):
				t.Fatalf("%q does not belong to %s", value, text(s))
			case have:
				given++
			case engine == driver.Snapshot && s.Activity == stacks.Sleeping:
				excused++ // The value takes a stop, and the sleep of 20 µs may have ended by then.
			}
		}
		t.Logf("%d of %d samples in the function have a value, and none is wrong; %d stops", given, len(serving), got.info.Pause.Stops)
		if given*100 < (len(serving)-excused)*95 || given == 0 || engine == driver.Kernel && got.info.Pause.Stops > 0 {
			t.Error(got.info.Notes)
		}
	}, driver.Kernel, driver.Snapshot)
}

// The first round has them all, as dump needs, whether the thread runs or sleeps.
func TestValuesWithoutAStop(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	t.Parallel()
	want := map[string]string{
		"start:path": "/index", "outer:label": "on stack", "inner:job->name": "second", "outer:job->slice": "sliced",
		"outer:job->point": "{x = 1, y = 2}", ":first.next->name": "second", "outer:own_text": "mine", ":optind": "31",
	}
	for _, args := range [][]string{nil, {"sleep"}} {
		o := brisk(testproc.Start(t, testproc.Build(t, "testdata/values.c"), args...), driver.Auto, 1)
		o.Captures = capturesOf(want)
		got := sample(t, o)
		expectValues(t, strings.Join(got.info.Notes, "\n"), got.samples[0].Vars, want)
		if got.info.Engine != string(driver.Kernel) || got.info.Pause.Stops > 0 {
			t.Errorf("the %s engine made %d stops", got.info.Engine, got.info.Pause.Stops)
		}
	}
}

func TestTheKernelEngineRefusesWhatItCannotRead(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	t.Parallel()
	p := testproc.Start(t, testproc.Build(t, "testdata/values.c"), "sleep")
	for _, text := range []string{"outer:job->ratio * 10", ":first.ratio + 1"} {
		o := brisk(p, driver.Auto, 1)
		o.Captures = capturesOf(map[string]string{text: ""})
		sampler, err := driver.Open(o)
		if err != nil {
			t.Fatal(err)
		}
		err = sampler.Run(t.Context(), func(stacks.Round) error { return nil })
		sampler.Close()
		if err == nil || !strings.Contains(err.Error(), "--engine snapshot") || sampler.Info().Rounds > 0 {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestTheByRequestStoryHasItsValues(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	t.Parallel()
	program := testproc.Build(t, filepath.Join(testproc.Root(), "examples/by-request/target/server.c"))
	o := brisk(testproc.Start(t, program), driver.Kernel, 200)
	o.Captures = []stacks.Capture{{Name: "path", Function: "handle", Expression: "request->path"}}
	got := sample(t, o)
	given := len(slices.DeleteFunc(slices.Clone(got.samples), func(s stacks.Sample) bool { return s.Vars["path"] == "" }))
	if t.Logf("%d of %d samples have a value", given, len(got.samples)); given*100 < len(got.samples)*95 {
		t.Error(got)
	}
}
