package driver_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
)

// These tests are of what goes wrong with modules and with the naming gdb in a run that lasts for days.

func (p profile) expectNote(t *testing.T, part string) {
	t.Helper()
	if !slices.ContainsFunc(p.info.Notes, func(note string) bool { return strings.Contains(note, part) }) {
		t.Errorf("no note has %q: %q", part, p.info.Notes)
	}
}

// filesOpenIn counts the files in a folder that this process has open.
func filesOpenIn(folder string) (count int) {
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, folder) {
			count++
		}
	}
	return count
}

func writeScript(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "script")
	if err := os.WriteFile(path, []byte("#!/bin/sh\n"+text+"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestDeletedProgramsAreClosed(t *testing.T) {
	testproc.SkipIfShort(t, "4 seconds")
	t.Parallel()
	const loop = `echo ready; read go
		for i in $(seq 120); do cp /bin/sleep "$1/sleep$i"; "$1/sleep$i" 0.015; rm "$1/sleep$i"; done
		echo done; read end`
	script := writeScript(t, loop)
	withEngines(t, func(t *testing.T, engine driver.Engine) {
		t.Parallel()
		folder := t.TempDir()
		p := testproc.Start(t, "sh", script, folder)
		o := brisk(p, engine, 0)
		o.Children = true
		r := begin(t, o)
		r.await(1, "")
		p.Ask("go")
		testproc.Eventually(t, "the programs are closed", func() bool { return filesOpenIn(folder) == 0 })
		if got := r.stop(); got.count(`^sleep\d+: .*\[sleep\d+\].*nanosleep`) < 20 {
			t.Errorf("too few of the programs were seen:\n%v", got)
		}
	}, driver.Kernel, driver.Snapshot)
}

// A library that comes later gets the descriptor, and so the path, under which gdb knew an earlier one.
func TestUnloadedLibrariesAreClosed(t *testing.T) {
	testproc.SkipIfShort(t, "4 seconds")
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		t.Parallel()
		folder := t.TempDir()
		p := start(t, "host.c")
		r := begin(t, brisk(p, engine, 0))
		stillOpen := 1
		if engine == driver.GDB { // It keeps what was loaded when a thread first waited for a lock, to name locks by.
			stillOpen = 2
		}
		for i, name := range []string{"alpha", "gamma", "delta", "omega"} {
			library := install(t, plugin(t, name), filepath.Join(folder, name))
			p.Ask("run " + library)
			r.await(5, ";guest;visit;enter;"+name+"$")
			command(t, "rm", library)
			if i == 2 {
				testproc.Eventually(t, "the earlier libraries are closed", func() bool { return filesOpenIn(folder) <= stillOpen })
			}
		}
		r.stop()
	})
}

func TestNamingGDBIsRestarted(t *testing.T) {
	testproc.SkipIfShort(t, "3 seconds")
	t.Parallel()
	p := start(t, "host.c")
	r := begin(t, brisk(p, driver.Snapshot, 0))
	r.await(1, ";main")
	for name, signal := range map[string]syscall.Signal{"alpha": syscall.SIGKILL, "gamma": syscall.SIGSTOP} {
		_ = syscall.Kill(r.Helpers()[0], signal)
		p.Ask("run " + plugin(t, name))
		r.await(5, ";guest;visit;enter;"+name+"$") // Only gdb knows of visit, which is inlined.
	}
	got := r.stop()
	got.expectNote(t, "was restarted")
	if inMain := got.count(";main"); inMain != got.info.Rounds {
		t.Errorf("%d rounds have %d samples of the main thread", got.info.Rounds, inMain)
	}
}

func TestGDBThatAlwaysCrashesIsGivenUp(t *testing.T) {
	t.Parallel()
	starts := filepath.Join(t.TempDir(), "starts")
	o := brisk(start(t, "shapes.c", "mixed"), driver.Snapshot, 30)
	o.GDB = writeScript(t, fmt.Sprintf(`[ "$1" = --version ] && exec %s "$@"; echo >>%s`, testproc.GDB(), starts))
	sample(t, o).expectNote(t, "gdb cannot be used")
	if lines, _ := os.ReadFile(starts); len(lines) != 4 {
		t.Errorf("gdb was started %d times", len(lines))
	}
}

func TestUnwritableTemporaryFolderIsNamed(t *testing.T) {
	o := brisk(start(t, "shapes.c", "inlined-asleep"), driver.Snapshot, 1)
	t.Setenv("TMPDIR", "/proc")
	sample(t, o).expectNote(t, "set TMPDIR")
}

func TestMoreLibrariesThanDescriptors(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "3 seconds")
	folder := t.TempDir()
	image, err := os.ReadFile(plugin(t, "alpha"))
	if err != nil {
		t.Fatal(err)
	}
	var libraries []string
	for i := range 1100 {
		libraries = append(libraries, filepath.Join(folder, itoa(i)))
		if err := os.WriteFile(libraries[i], image, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	p := testproc.Start(t, testproc.Build(t, "testdata/names/loader.c"), libraries...)
	got := command(t, "sh", "-c", `ulimit -n 1024; exec "$@"`, "-", testproc.Pmprof(t), "dump", "-p", itoa(p.PID), "-f", "folded")
	if !strings.Contains(got, ";main;enter;alpha 1") || strings.Contains(got, "[truncated]") {
		t.Error(got)
	}
}

func TestLibraryOnAHungMount(t *testing.T) {
	testproc.SkipIfShort(t, "root and bindfs")
	t.Parallel()
	source, mount := t.TempDir(), t.TempDir()
	install(t, plugin(t, "gamma"), source+"/unused.so")
	server := testproc.StartCommand(t, exec.Command("bindfs", "-f", source, mount))
	server.Ends()
	testproc.Eventually(t, "the folder is mounted", func() bool { return syscall.Access(mount+"/unused.so", 0) == nil })
	t.Cleanup(func() { _ = syscall.Unmount(mount, syscall.MNT_DETACH) })
	p := testproc.Start(t, testproc.Build(t, "testdata/names/loader.c"), mount+"/unused.so", plugin(t, "alpha"))
	_ = syscall.Kill(server.PID, syscall.SIGSTOP)
	defer func() { _ = syscall.Kill(server.PID, syscall.SIGCONT) }()
	got := command(t, testproc.Pmprof(t), "dump", "-p", itoa(p.PID), "-f", "folded")
	if !strings.Contains(got, ";main;enter;alpha 1") || !strings.Contains(got, "unused.so did not open") {
		t.Error(got)
	}
}

func TestDebuginfodIsAskedForNoSources(t *testing.T) {
	testproc.SkipIfShort(t, "a gdb with debuginfod")
	if strings.Contains(command(t, testproc.GDB(), "--configuration"), "--without-debuginfod") {
		return // TestDebugFiles checks that such a gdb is refused.
	}
	source := install(t, testproc.Source("shapes.c"), filepath.Join(t.TempDir(), "gone.c"))
	folder := t.TempDir()
	splitDebugInfo(t, testproc.Build(t, source), folder+"/app", folder+"/served")
	command(t, "objcopy", "--remove-section=.gnu_debuglink", folder+"/app")
	command(t, "rm", source)
	id := strings.NewReplacer("/.build-id/", "", "/", "", ".debug", "").Replace(indexedPath(t, "", folder+"/app"))
	var askedForSource atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/source/") {
			askedForSource.Store(true)
		}
		if r.URL.Path == "/buildid/"+id+"/debuginfo" {
			http.ServeFile(w, r, folder+"/served")
		} else {
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	t.Setenv("DEBUGINFOD_URLS", server.URL)
	t.Setenv("DEBUGINFOD_CACHE_PATH", t.TempDir())
	bothEngines(t, func(t *testing.T, engine driver.Engine) {
		o := brisk(testproc.Start(t, folder+"/app", "inlined"), engine, 1)
		o.Debuginfod = true
		got := sample(t, o).matching("^inlined")
		got.expect(t, 1, ";outer;inner;rest")
		for _, frame := range got.samples[0].Stack.Frames() {
			if frame.Name == "inner" && frame.File != source || askedForSource.Load() {
				t.Fatalf("%s is in %s; gdb asked for a source: %v", frame.Name, frame.File, askedForSource.Load())
			}
		}
	})
}
