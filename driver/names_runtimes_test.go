package driver_test

import (
	"os"
	"os/exec"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
)

// These tests are of stacks that go through a language's runtime, or begin in an unusual place.

func withoutGDB(p *testproc.Process, rounds int) driver.Options {
	o := brisk(p, driver.Snapshot, rounds)
	o.GDB = "none"
	return o
}

func TestGoStacksGoOnFromTheSystemStack(t *testing.T) {
	testproc.SkipIfShort(t, "5 seconds")
	t.Parallel()
	app := buildApp(t, "app.go", "-ldflags=-s -w")
	for mode, want := range map[string]string{
		"count": `main.main;main.count;runtime.ReadMemStats;runtime.systemstack;runtime.ReadMemStats.func1.*`,
		"clock": `main.main;main.clock;time.Now;.*time.now;.+`,
	} {
		t.Run(mode, func(t *testing.T) {
			awaitLabels(t, withoutGDB(testproc.Start(t, app, mode), 0), "^runtime.goexit;runtime.main;"+want)
		})
	}
}

func TestGoStacksGoOnThroughCgo(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "5 seconds")
	const goPart = `^runtime.goexit;runtime.main;main.main;main.handler;main._Cfunc_c_work;runtime.cgocall;.*runtime.asmcgocall;`
	app := t.TempDir() + "/app"
	command(t, "env", "CGO_ENABLED=1", "go", "build", "-o", app, "testdata/names/cgo.go")
	command(t, "strip", "-o", app+"-stripped", app)
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		awaitLabels(t, brisk(testproc.Start(t, app), engine, 0), goPart+".*c_work")
	})
	awaitLabels(t, withoutGDB(testproc.Start(t, app+"-stripped"), 0), goPart+`.*\[app-stripped\]`)
	awaitLabels(t, withoutGDB(testproc.Start(t, app, "asleep"), 0), goPart+".*c_work;.*pause")
}

func TestJava(t *testing.T) {
	testproc.SkipIfShort(t, "OpenJDK")
	classes := t.TempDir()
	command(t, "javac", "-d", classes, "testdata/names/App.java")
	// The perf map names only what is compiled before it is written, so serve is compiled before its first call.
	java := exec.Command("java", "-Xcomp", "-XX:-TieredCompilation", "-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,App::serve",
		"-XX:CompileCommand=compileonly,App::leaf", "-XX:+PreserveFramePointer", "-XX:-UsePerfData", "-XX:+StartAttachListener", "-cp", classes, "App")
	p := testproc.StartCommand(t, java)
	p.Line()
	t.Cleanup(func() {
		_ = os.Remove("/tmp/perf-" + itoa(p.PID) + ".map")
		_ = os.Remove("/tmp/.java_pid" + itoa(p.PID))
	})
	command(t, "jcmd", itoa(p.PID), "Compiler.perfmap")
	got := sample(t, withoutGDB(p, 100))
	got.matching("^worker").expect(t, 0.9, `^worker: [^[].*call_helper.*;Interpreter;.*App\.(serve|leaf)`)
	got.matching("JVM_Sleep").expect(t, 1, `^java: [^[].*JavaMain;.*;Interpreter;.*JVM_Sleep`)
}

func TestFibersHaveRoots(t *testing.T) {
	t.Parallel()
	app := buildApp(t, "fiber.c")
	awaitLabels(t, withoutGDB(testproc.Start(t, app), 0), "^fiber;spin")
	awaitLabels(t, withoutGDB(testproc.Start(t, app, "boost"), 0), "^start_fiber;fiber;spin")
}

func TestNewbornThreadsAreComplete(t *testing.T) {
	o := withoutGDB(testproc.Start(t, buildApp(t, "births.c")), 0)
	o.Rate = 1000
	r := begin(t, o)
	r.await(3, `: [_a-zA-Z]*clone3?$|: \[libc.so.6\]$`)
	if got := r.stop(); got.count(`\[truncated\];[^;]*(clone|libc)[^;]*$`) > 0 {
		t.Error(got)
	}
}
