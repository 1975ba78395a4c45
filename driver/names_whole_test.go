package driver_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// These tests are of stacks that pass through generated code, other stacks, return probes and Go's runtime.

// expectWhole fails unless each sample that has a frame has the whole stack or is marked as truncated. Of the n or
// more that follow the first whole one, nine in ten must be whole. How many precede it depends on the host's load,
// since the engine learns of a stack only when it reads a copy.
func expectWhole(t *testing.T, o driver.Options, n int, frame, whole string) {
	t.Helper()
	r := begin(t, o)
	r.await(1, whole)
	r.await(n, frame)
	got := r.stop().matching(frame)
	got.expect(t, 1, whole+`|: \[truncated\]`)
	isWhole := regexp.MustCompile(whole).MatchString
	first := slices.IndexFunc(got.samples, func(s stacks.Sample) bool { return isWhole(text(s)) })
	got.samples = got.samples[max(first, 0):]
	got.expect(t, 0.9, whole)
}

func TestOddStacksAreWhole(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	for mode, want := range map[string]string{
		"glue":   `through_glue;\[\[jit\]\]`,
		"stacks": "first;call_on;second;call_on;third;call_on",
		"probes": "probed_outer;probed_inner",
		"hook":   "through_pointer;probed_hook",
	} {
		for _, flag := range []string{"-fomit-frame-pointer", "-fno-omit-frame-pointer"} {
			app := buildApp(t, "odd.c", flag)
			for _, args := range [][]string{{mode}, {mode, "asleep"}} {
				t.Run(strings.Join(args, " ")+" "+flag, func(t *testing.T) {
					t.Parallel()
					p := testproc.Start(t, app, args...)
					withEngines(t, func(t *testing.T, engine driver.Engine) {
						o := brisk(p, engine, 0)
						o.GDB = "none"
						expectWhole(t, o, 10, ";leaf", ": _start;.*;main;"+want+";leaf")
					}, driver.Kernel, driver.Snapshot)
				})
			}
		}
	}
}

// Nothing in the process tells who has made these calls, but the kernel knows.
func TestHotReturnProbeOnACallThroughPointers(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	p := testproc.Start(t, buildApp(t, "odd.c"), "hot")
	const whole = `: _start;.*;main;repeat(;probed_short|;\[\[uprobes\]\])?$`
	o := brisk(p, driver.Kernel, 0)
	o.GDB = "none"
	expectWhole(t, o, 200, ".", whole)
	o.Engine = driver.Snapshot
	o.Rounds = 100
	sample(t, o).expect(t, 1, whole+`|: \[truncated\];[^;]*$`)
}

func TestGoStacksLoseNoFrames(t *testing.T) {
	testproc.SkipIfShort(t, "5 seconds")
	app := t.TempDir() + "/app"
	command(t, "env", "CGO_ENABLED=1", "go", "build", "-o", app, "./testdata/names/switches")
	const root, intoGo = `: runtime.goexit;`, `;c_relay;[^;]*relay;crosscall2;runtime.cgocallback;.*;main.spin`
	for mode, c := range map[string]struct{ frame, whole string }{
		"callback": {";main.spin", root + `runtime.main;main.main;.*runtime.asmcgocall;.*c_loop` + intoGo},
		"thread":   {";main.spin", `: [^;]*clone3?;start_thread;c_thread;c_loop` + intoGo},
		"grow":     {"runtime.copystack", root + `main.grower;(main.grow;)*runtime.morestack;runtime.newstack;runtime.copystack`},
		"clock":    {"time.now", root + `runtime.main;main.main;main.clock;time.Now;(time.runtimeNow;)?time.now`},
	} {
		t.Run(mode, func(t *testing.T) {
			p := testproc.Start(t, app, mode)
			withEngines(t, func(t *testing.T, engine driver.Engine) {
				o := brisk(p, engine, 0)
				o.GDB = "none"
				expectWhole(t, o, 40, c.frame, c.whole)
			}, driver.Kernel, driver.Snapshot)
		})
	}
}

func TestDwzLinkThatIsRelativeToTheProgram(t *testing.T) {
	testproc.SkipIfShort(t, "dwz")
	t.Parallel()
	folder := t.TempDir()
	app := install(t, build(t, "shapes.c"), folder+"/app")
	command(t, "sh", "-c", `cd "$0" && cp app twin && mkdir .dwz && dwz -m .dwz/common -M .dwz/common app twin`, folder)
	p := testproc.Start(t, app, "inlined-asleep")
	awaitStates(t, p.PID, "^S+$")
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		sample(t, brisk(p, engine, 1)).matching("^inlined").expect(t, 1, ";start;inlined;outer;inner;rest")
	})
}
