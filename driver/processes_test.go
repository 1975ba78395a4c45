package driver_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
)

func TestSeveralProcesses(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		// Both programs lie at the same address.
		one := testproc.Start(t, build(t, "split.c", "-no-pie"))
		other := testproc.Start(t, build(t, "shapes.c", "-no-pie"), "bare")
		o := brisk(one, engine, 10)
		o.PIDs = []int{one.PID, other.PID, one.PID}
		got := sample(t, o)
		if got.count("^split: .*;main") != 10 || got.count("^bare: .*;calls_bare;bare;rest") != 10 || len(got.info.Processes) != 2 {
			t.Errorf("%+v\n%v", got.info.Processes, got)
		}
	})
}

func TestChildrenAndExec(t *testing.T) {
	t.Parallel()
	everyEngine(t, func(t *testing.T, engine driver.Engine) {
		p := start(t, "host.c")
		o := brisk(p, engine, 0)
		o.Children = true
		r := begin(t, o)
		r.await(1, "^host: .*;main")
		p.Ask("fork")
		r.await(5, ";main;child_work")
		p.Ask("run " + plugin(t, "alpha"))
		p.Ask("exec " + build(t, "split.c"))
		r.await(5, "^split: _start;.*;main;sixty")
		got := r.stop()
		if processes := got.info.Processes; len(processes) != 2 || processes[0].Name != "split" || processes[1].Name != "host" {
			t.Errorf("processes %+v", processes)
		}
	})
}

func TestManyWorkers(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "5 seconds")
	const workers = 30
	// Each is a fresh exec, and so has its modules at other addresses.
	script := `for i in $(seq ` + itoa(workers) + `); do "$0" alloca-asleep & done; wait`
	p := testproc.StartCommand(t, exec.Command("sh", "-c", script, build(t, "shapes.c")))
	for range workers {
		p.Line()
	}
	o := brisk(p, driver.Snapshot, 0)
	o.Children = true
	r := begin(t, o)
	r.await(workers, ";with_alloca;rest")
	if helpers := r.Helpers(); len(helpers) != 1 {
		t.Errorf("gdbs: %v", helpers)
	}
	got := r.stop().matching("^alloca")
	if first := got.samples[0].Stack; len(got.info.Processes) != workers+1 || got.samples[workers-1].Stack != first {
		t.Errorf("%d processes do not share their stacks:\n%v", len(got.info.Processes), got)
	}

	o.Engine, o.Rounds = driver.GDB, 1
	info := sample(t, o).info
	if len(info.Processes) != 8 || !slices.ContainsFunc(info.Notes, func(note string) bool { return strings.Contains(note, "at most 8 processes") }) {
		t.Errorf("%d processes, notes %q", len(info.Processes), info.Notes)
	}
}

func TestCoreFileOfAMuslProgram(t *testing.T) {
	p := testproc.Start(t, testproc.BuildWith(t, "musl-gcc", testproc.Source("shapes.c")), "large-asleep", "altstack-asleep")
	core := filepath.Join(t.TempDir(), "core")
	command(t, testproc.GDB(), "-nx", "-batch", "-p", itoa(p.PID), "-ex", "gcore "+core)
	if got := sample(t, driver.Options{Core: core}); got.count(`: _start;.*;main`) != 1 || got.count(threadRoot+`(large|altstack;.*;handler);rest`) != 2 {
		t.Errorf("samples:\n%v", got)
	}
}

func TestCoreFile(t *testing.T) {
	testproc.SkipIfShort(t, "several seconds")
	t.Parallel()
	folder := t.TempDir()
	program := install(t, build(t, "shapes.c"), folder+"/my app")
	p := testproc.Start(t, program, "inlined", "altstack-asleep")
	core := filepath.Join(folder, "core")
	command(t, testproc.GDB(), "-nx", "-batch", "-p", itoa(p.PID), "-ex", "gcore "+core)
	core = install(t, core, folder+"/a cöre")
	check := func(o driver.Options) {
		t.Helper()
		got := sample(t, o)
		if len(got.samples) != 3 || got.count(threadRoot+"inlined;outer;inner;rest") != 1 || got.count(`altstack;.*\[signal handler\];handler;rest`) != 1 || got.samples[0].Thread.PID != p.PID {
			t.Errorf("samples:\n%v", got)
		}
	}
	check(driver.Options{Core: core})

	install(t, build(t, "split.c"), program)
	check(driver.Options{Core: core, Executable: build(t, "shapes.c")})
	if got := sample(t, driver.Options{Core: core}); got.count(`\[truncated\];.*\[my app\]`) != 3 {
		t.Errorf("with the program replaced:\n%v", got)
	}
	for want, o := range map[string]driver.Options{
		"not the file that the process had mapped": {Core: core, Executable: program},
		"open the core file":                       {Core: program},
		"no such file":                             {Core: core + "s"},
	} {
		if err := begin(t, o).result(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v", o, err)
		}
	}
}

func TestGDBServer(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "gdbserver")
	p := start(t, "shapes.c", "inlined", "alloca-asleep")
	address := "127.0.0.1:" + testproc.FreePort(t)
	if err := begin(t, driver.Options{Remote: address}).result(); err == nil || !strings.Contains(err.Error(), "connect to "+address) {
		t.Errorf("without a server: %v", err)
	}
	server := testproc.StartCommand(t, exec.Command("sh", "-c", `exec gdbserver --attach "$0" "$1" 2>&1`, address, itoa(p.PID)))
	server.Ends()
	for !strings.HasPrefix(server.Line(), "Listening") {
		continue
	}
	got := sample(t, driver.Options{Remote: address, Rounds: 5, MaxPause: 1})
	if got.count(threadRoot+"inlined;outer;inner;rest") != 5 || got.count(threadRoot+"with_alloca;rest") != 5 {
		t.Errorf("samples:\n%v", got)
	}
}
