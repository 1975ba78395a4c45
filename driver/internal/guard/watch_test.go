package guard

import (
	"os/exec"
	"testing"

	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func TestOnlyAChildThatHasRunNoCodeIsNewborn(t *testing.T) {
	p := testproc.StartCommand(t, exec.Command(testproc.Build(t, "testdata/children.c")))
	children := testproc.ParseCounts(p.Line())
	if !isNewborn(children["newborn"]) {
		t.Error("the child that its tracer left would stay stopped")
	}
	if isNewborn(children["stopped"]) {
		t.Error("the child that stopped itself would be continued")
	}
}
