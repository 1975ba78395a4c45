package driver_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

func TestRecordingIsNamedAfterwards(t *testing.T) {
	testproc.SkipIfShort(t, "5 seconds")
	pmprof := testproc.Pmprof(t)
	app, debugDir, saved := t.TempDir()+"/app", t.TempDir(), t.TempDir()+"/run.pmprof"
	splitDebugInfo(t, build(t, "shapes.c"), app, debugDir+"/app.debug")
	p := testproc.Start(t, app, "inlined-asleep")
	awaitStates(t, p.PID, "^S+$")
	pid := itoa(p.PID)
	folded := func(args ...string) string {
		out := t.TempDir() + "/out"
		command(t, pmprof, append(args, "--lines", "-f", "folded", "-o", out)...)
		text, _ := os.ReadFile(out)
		return string(text)
	}
	live := folded("dump", "-p", pid, "--debug-dir", debugDir)
	if !strings.Contains(live, ";inner (shapes.c:") {
		t.Fatal(live)
	}
	command(t, "env", "PATH=", "PMPROF_GDB=", pmprof, "record", "-n", "1", "-p", pid, "--save", saved)
	command(t, "rm", app)
	if got := folded("report", saved, "--debug-dir", debugDir); got != live {
		t.Errorf("with a folder it is\n%sbut it was live\n%s", got, live)
	}

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeFile(w, r, debugDir+"/app.debug") // It is the wrong file for every other module.
	}))
	defer server.Close()
	t.Setenv("DEBUGINFOD_URLS", server.URL)
	t.Setenv("DEBUGINFOD_CACHE_PATH", t.TempDir())
	if got := folded("report", saved, "--debuginfod"); got != live {
		t.Errorf("with a server it is\n%sbut it was live\n%s", got, live)
	}
}
