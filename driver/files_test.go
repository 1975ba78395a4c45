package driver_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
)

func itoa(n int) string { return strconv.Itoa(n) }

// install puts a copy of a file at a path, as a package manager does: as a new file.
func install(t *testing.T, from, to string) string {
	t.Helper()
	command(t, "install", "-D", from, to)
	return to
}

func TestLibrariesThatComeAndGo(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "host.c")
		r := begin(t, brisk(p, engine, 0))
		r.await(1, ";main")
		// Both come under one name, and so at one address.
		path := filepath.Join(t.TempDir(), `a "café" dir`, "lib one.so")
		for _, name := range []string{"alpha", "gamma"} {
			p.Ask("run " + install(t, plugin(t, name), path))
			r.await(10, ";guest;visit;enter;"+name+"$")
		}
		r.stop()
	})
}

func TestLibrariesThatSwapPlacesAreNeverConfused(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "5 seconds")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "host.c")
		p.Ask("swap " + plugin(t, "alpha") + " " + plugin(t, "gamma"))
		o := brisk(p, engine, 0)
		o.Rate = 1000
		r := begin(t, o)
		r.awaitStops(map[driver.Engine]int{driver.Kernel: 1500, driver.Snapshot: 1000, driver.GDB: 20}[engine])
		r.await(1, ";via_")
		if got := r.stop(); got.count("via_one.*gamma|via_other.*alpha") > 0 {
			t.Errorf("wrong names:\n%v", got.matching("alpha|gamma"))
		}
	})
}

// slowGDB returns a gdb that starts only once the function is called.
func slowGDB(t *testing.T) (path string, release func()) {
	gate := filepath.Join(t.TempDir(), "gate")
	script := fmt.Sprintf("#!/bin/sh\nwhile [ \"$1\" != --version ] && [ ! -e %s ]; do sleep 0.02; done\nexec %s \"$@\"\n", gate, testproc.GDB())
	path = gate + ".sh"
	if err := os.WriteFile(path, []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	return path, func() { command(t, "touch", gate) }
}

func TestSamplingDoesNotWaitForNames(t *testing.T) {
	folder := t.TempDir()
	program, library := install(t, build(t, "host.c"), folder+"/host"), install(t, plugin(t, "alpha"), folder+"/lib.so")
	p := testproc.Start(t, program)
	p.Ends()
	p.Ask("run " + library)
	o := brisk(p, driver.Snapshot, 0)
	var release func()
	o.GDB, release = slowGDB(t)
	r := begin(t, o)
	r.awaitStops(20)
	p.Ask("run " + install(t, plugin(t, "gamma"), library))
	r.awaitStops(20)
	p.Ask("exit")
	install(t, build(t, "split.c"), program)
	install(t, plugin(t, "delta"), library)
	release()
	if got := r.wait(); got.count(";guest;visit;enter;alpha$") < 10 || got.count(";guest;visit;enter;gamma$") < 10 {
		t.Errorf("samples:\n%v", got)
	}
}

func TestReplacedFilesAreReadFromWhatIsMapped(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		folder := t.TempDir()
		program, library := install(t, build(t, "host.c"), folder+"/my höst"), install(t, plugin(t, "alpha"), folder+"/lib.so")
		p := testproc.Start(t, program)
		p.Ask("run " + library)
		install(t, build(t, "split.c"), program)
		install(t, plugin(t, "gamma"), library)
		sample(t, brisk(p, engine, 10)).matching("guest").expect(t, 0.8, ";guest;visit;enter;alpha$")
	})
}

func TestContainer(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "musl, and namespaces")
	// Its libc is musl, at a path where the host has glibc, and its debug file is inside it.
	root := t.TempDir()
	const libc = "/lib/x86_64-linux-gnu/libc.so.6"
	program := testproc.BuildWith(t, "musl-gcc", testproc.Source("shapes.c"), "-Wl,--build-id", "-Wl,--dynamic-linker="+libc)
	install(t, "/lib/ld-musl-x86_64.so.1", root+libc)
	splitDebugInfo(t, program, root+"/app/server", indexedPath(t, root+"/usr/lib/debug", program))
	proof := filepath.Join(t.TempDir(), "ran")
	for _, script := range []string{"/app/server-gdb.gdb", "/.gdbinit"} {
		if err := os.WriteFile(root+script, []byte("shell touch "+proof+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		cmd := exec.Command("sh", "-c", `mount --bind "$0" "$0" && cd "$0" && pivot_root . . && exec /app/server inlined`, root)
		ids := []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids}
		cmd.Env, cmd.Stderr = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}, os.Stderr
		p := testproc.StartCommand(t, cmd)
		p.Line()
		got := sample(t, brisk(p, engine, 5))
		got.matching("^inlined").expect(t, 1, ";start;inlined;outer;inner;rest")
		// pause is in a stripped part of musl, which gdb takes for the end of memset.
		got.matching("^server").expect(t, 1, `\[libc.so.6\]$`)
		if _, err := os.Stat(proof); err == nil {
			t.Error("gdb ran the container's script")
		}
	})
}

// splitDebugInfo makes a stripped program and its debug file.
func splitDebugInfo(t *testing.T, program, stripped, debug string) {
	command(t, "objcopy", "--only-keep-debug", install(t, program, debug))
	command(t, "objcopy", "--strip-all", "--add-gnu-debuglink="+debug, install(t, program, stripped))
}

func indexedPath(t *testing.T, dir, program string) string {
	_, id, _ := strings.Cut(command(t, "readelf", "-n", program), "Build ID: ")
	return dir + "/.build-id/" + id[:2] + "/" + strings.Fields(id)[0][2:] + ".debug"
}

func TestDebugFiles(t *testing.T) {
	testproc.SkipIfShort(t, "dwz, xz and debuginfod")
	program := build(t, "shapes.c")
	const whole, plain, none = ";start;inlined;outer;inner;rest", ";start;inlined;rest", `;\[app\];\[app\];\[app\]`
	for name, prepare := range map[string]func(t *testing.T, app, dir string, o *driver.Options) string{
		"by build id": func(t *testing.T, app, dir string, o *driver.Options) string {
			splitDebugInfo(t, program, app, indexedPath(t, dir, program))
			o.DebugDirs = []string{dir}
			return whole
		},
		"by name": func(t *testing.T, app, dir string, o *driver.Options) string {
			splitDebugInfo(t, program, app, dir+"/app.debug")
			o.DebugDirs = []string{dir}
			return whole
		},
		"beside it, by checksum": func(t *testing.T, app, _ string, _ *driver.Options) string {
			splitDebugInfo(t, build(t, "shapes.c", "-Wl,--build-id=none"), app, app+".dbg")
			return whole
		},
		"of another build": func(t *testing.T, app, _ string, _ *driver.Options) string {
			splitDebugInfo(t, program, app, app+".debug")
			install(t, build(t, "shapes.c", "-m32"), app+".debug")
			return none
		},
		"dwz": func(t *testing.T, app, dir string, o *driver.Options) string {
			debug := indexedPath(t, dir, program)
			splitDebugInfo(t, program, app, debug)
			command(t, "dwz", "-m", dir+"/common.debug", debug, install(t, debug, dir+"/twin.debug"))
			o.DebugDirs = []string{dir}
			return whole
		},
		"MiniDebugInfo": func(t *testing.T, app, dir string, _ *driver.Options) string {
			splitDebugInfo(t, program, app, dir+"/mini")
			command(t, "objcopy", "--strip-debug", dir+"/mini")
			command(t, "xz", dir+"/mini")
			command(t, "objcopy", "--add-section", ".gnu_debugdata="+dir+"/mini.xz", app)
			return plain
		},
		"debuginfod": func(t *testing.T, app, dir string, o *driver.Options) string {
			splitDebugInfo(t, program, app, dir+"/app.debug")
			serveDebugFiles(t, dir)
			o.Debuginfod = true
			return whole
		},
		"debuginfod is not asked unbidden": func(t *testing.T, app, dir string, _ *driver.Options) string {
			splitDebugInfo(t, program, app, dir+"/app.debug")
			serveDebugFiles(t, dir)
			return none
		},
	} {
		t.Run(name, func(t *testing.T) {
			app, o := filepath.Join(t.TempDir(), "app"), driver.Options{Rounds: 1}
			want := prepare(t, app, filepath.Join(t.TempDir(), "debug files"), &o)
			bothEngines(t, func(t *testing.T, engine driver.Engine) {
				o.PIDs, o.Engine = []int{testproc.Start(t, app, "inlined-asleep").PID}, engine
				if o.Debuginfod && strings.Contains(command(t, testproc.GDB(), "--configuration"), "--without-debuginfod") {
					if _, err := driver.Open(o); err == nil || !strings.Contains(err.Error(), "built without it") {
						t.Errorf("a gdb without debuginfod gave %v", err)
					}
					return
				}
				sample(t, o).matching("^inlined").expect(t, 1, want)
			})
		})
	}
}

// serveDebugFiles runs elfutils' server on loopback, and points the environment at it.
func serveDebugFiles(t *testing.T, dir string) {
	port := testproc.FreePort(t)
	url := "http://127.0.0.1:" + port
	t.Setenv("DEBUGINFOD_URLS", "")
	testproc.StartCommand(t, exec.Command("debuginfod", "-d", ":memory:", "-p", port, "-F", dir))
	id := strings.NewReplacer("/.build-id/", "", "/", "", ".debug", "").Replace(indexedPath(t, "", dir+"/app.debug"))
	testproc.Eventually(t, "debuginfod has the file", func() bool {
		response, err := http.Get(url + "/buildid/" + id + "/debuginfo")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	t.Setenv("DEBUGINFOD_URLS", url)
	t.Setenv("DEBUGINFOD_CACHE_PATH", t.TempDir())
}
