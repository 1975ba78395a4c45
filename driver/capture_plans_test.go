package driver_test

import (
	"flag"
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
		given := 0
		for _, s := range serving {
			value, have := s.Vars["path"]
			if have && !strings.Contains(text(s), ";"+value+"_client;serve") {
				t.Fatalf("%q does not belong to %s", value, text(s))
			} else if have {
				given++
			}
		}
		t.Logf("%d of %d samples in the function have a value, and none is wrong; %d stops", given, len(serving), got.info.Pause.Stops)
		if given*100 < len(serving)*95 || given == 0 || engine == driver.Kernel && got.info.Pause.Stops > 0 {
			t.Error(got.info.Notes)
		}
	}, driver.Snapshot)
}
