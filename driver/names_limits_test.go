package driver_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pmprof/driver"
	"pmprof/internal/testproc"
)

// These tests are of names and debug info that would cost too much time or memory.

func TestNameThatExpandsWithoutEnd(t *testing.T) {
	t.Parallel()
	// Another file's debug info makes the program one that gdb is asked about.
	other := filepath.Join(t.TempDir(), "other.o")
	command(t, "gcc", "-g", "-c", "-Dmain=other", "-o", other, "testdata/names/app.c")
	app := testproc.BuildWith(t, "g++", "testdata/names/nested.cc", "-g0", other)
	bothEngines(t, func(t *testing.T, engine driver.Engine) {
		p := testproc.Start(t, app)
		awaitStates(t, p.PID, "^S$")
		got := sample(t, brisk(p, engine, 1))
		got.expect(t, 1, `;main;serve…;app::rest\(int\);`)
		if notes := strings.Join(got.info.Notes, "\n"); strings.Contains(notes, "gdb") {
			t.Errorf("gdb was in trouble: %s", notes)
		}
	})
}

func TestBusyGDBDoesNotOutliveARun(t *testing.T) {
	t.Parallel()
	pidFile := filepath.Join(t.TempDir(), "pid")
	busy := writeScript(t, fmt.Sprintf(`[ "$1" = --version ] && exec %s "$@"; echo $$ >%s; exec sleep 60`, testproc.GDB(), pidFile))
	p := start(t, "shapes.c", "inlined-asleep")
	pmprof := testproc.StartCommand(t, exec.Command(testproc.Pmprof(t), "record", "--engine", "snapshot", "--gdb", busy, "-p", itoa(p.PID)))
	pmprof.Ends()
	var gdb int
	testproc.Eventually(t, "gdb starts", func() bool {
		text, _ := os.ReadFile(pidFile)
		gdb, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return gdb != 0
	})
	_ = syscall.Kill(pmprof.PID, syscall.SIGKILL)
	killed := time.Now()
	awaitStates(t, gdb, "^Z?$")
	if took := time.Since(killed); took > 30*time.Second {
		t.Errorf("gdb lived on for %v", took)
	}
}

func TestDebugInfoThatDoesNotFitInMemory(t *testing.T) {
	testproc.SkipIfShort(t, "4 seconds")
	t.Parallel()
	types := filepath.Join(t.TempDir(), "types.o")
	command(t, "gcc", "-c", "-o", types, "testdata/names/types.s")
	app := build(t, "shapes.c", types)
	p := testproc.Start(t, app, "inlined-asleep")
	cmd := exec.Command(testproc.Pmprof(t), "record", "--engine", "snapshot", "--max-memory", "150M", "-d", "2s", "-p", itoa(p.PID))
	out, err := cmd.CombinedOutput()
	note := "the debug info of " + app + " does not fit within --max-memory"
	if err != nil || !strings.Contains(string(out), note) || !strings.Contains(string(out), ";start;inlined;") {
		t.Errorf("%v: %s", err, out)
	}
}

func TestGDBIsNotLetPastIMAEnforcing(t *testing.T) {
	testproc.SkipIfShort(t, "a gdb with debuginfod")
	if strings.Contains(command(t, testproc.GDB(), "--configuration"), "--without-debuginfod") {
		t.Skip("this gdb was built without debuginfod")
	}
	app, debug := t.TempDir()+"/app", t.TempDir()+"/app.debug"
	splitDebugInfo(t, build(t, "shapes.c"), app, debug)
	id := strings.NewReplacer("/.build-id/", "", "/", "", ".debug", "").Replace(indexedPath(t, "", debug))
	folder := t.TempDir()
	command(t, "install", "-D", debug, folder+"/buildid/"+id+"/debuginfo")
	server := httptest.NewServer(http.FileServer(http.Dir(folder)))
	defer server.Close()
	p := testproc.Start(t, app, "inlined-asleep")
	awaitStates(t, p.PID, "^S+$")
	for urls, want := range map[string]string{
		"ima:enforcing " + server.URL:                                  `;\[app\];\[app\];\[app\]`,
		"ima:enforcing " + server.URL + " ima:ignore file://" + folder: ";start;inlined;outer;inner;rest",
	} {
		t.Setenv("DEBUGINFOD_URLS", urls)
		t.Setenv("DEBUGINFOD_CACHE_PATH", t.TempDir())
		o := brisk(p, driver.Snapshot, 1)
		o.Debuginfod = true
		sample(t, o).matching("^inlined").expect(t, 1, want)
	}
}

func TestGDBStartsOnlyForDebugInfo(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]int{"-g0": 0, "-g": 1} {
		// Being static, it has no library whose debug file may be installed.
		r := begin(t, brisk(testproc.Start(t, build(t, "shapes.c", "-static", flag), "inlined-asleep"), driver.Snapshot, 0))
		r.await(3, ";start;inlined;.*rest")
		if got := len(r.Helpers()); got != want {
			t.Errorf("with %s there are %d gdbs, want %d", flag, got, want)
		}
		r.stop()
	}
}
