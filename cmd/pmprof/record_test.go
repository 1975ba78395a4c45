package main

import (
	"bufio"
	"bytes"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pmprof/internal/testproc"
)

// engines is only the snapshot engine under -short, since the kernel engine needs root and the gdb engine is slow.
func engines() []string {
	if testing.Short() {
		return []string{"snapshot"}
	}
	return []string{"kernel", "snapshot", "gdb"}
}

func startTarget(t *testing.T, source string, args ...string) (*testproc.Process, string) {
	t.Helper()
	p := testproc.Start(t, testproc.Build(t, testproc.Source(source)), args...)
	return p, strconv.Itoa(p.PID)
}

// expectRun fails unless a run has the status, and its outputs match the patterns.
func expectRun(t *testing.T, got result, status int, stdout, stderr string) {
	t.Helper()
	if got.status != status || !regexp.MustCompile(stdout).MatchString(got.stdout) || !regexp.MustCompile(stderr).MatchString(got.stderr) {
		t.Errorf("want status %d, stdout %s and stderr %s; got %d,\n%.2000s\n%s", status, stdout, stderr, got.status, got.stdout, got.stderr)
	}
}

// background is a pmprof that is running.
type background struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

// result waits for the end. A pmprof that does not end is made to print its goroutines.
func (b *background) result() result {
	defer time.AfterFunc(time.Minute, func() { _ = b.Process.Signal(syscall.SIGABRT) }).Stop()
	_ = b.Wait()
	return result{b.stdout.String(), b.stderr.String(), b.ProcessState.ExitCode()}
}

// startSampling returns once a rule has seen a sample.
func startSampling(t *testing.T, args ...string) *background {
	t.Helper()
	return startInBackground(t, exec.Command(testproc.Pmprof(t), append([]string{"record", "-s", firstSampleRule(t)}, args...)...))
}

// startInBackground returns once the command has written to stderr.
func startInBackground(t *testing.T, cmd *exec.Cmd) *background {
	t.Helper()
	b := &background{Cmd: cmd}
	b.Stdout = &b.stdout
	first := &firstWrite{Buffer: &b.stderr, seen: make(chan struct{})}
	b.Stderr = first
	if b.Start() != nil {
		t.Fatal("pmprof does not start")
	}
	t.Cleanup(func() { _, _ = b.Process.Kill(), b.Wait() })
	<-first.seen
	return b
}

func firstSampleRule(t *testing.T) string {
	return writeRulesFile(t, "first.lua", `function stack(s) if not seen then seen = true print("sampling") end return s end`)
}

// firstWrite tells when something is first written.
type firstWrite struct {
	Buffer *bytes.Buffer
	seen   chan struct{}
}

func (w *firstWrite) Write(text []byte) (int, error) {
	if w.Buffer.Len() == 0 {
		close(w.seen)
	}
	return w.Buffer.Write(text)
}

func processState(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if i := bytes.LastIndex(stat, []byte(") ")); i >= 0 {
		return string(stat[i+2])
	}
	return ""
}

func TestRecordAndDump(t *testing.T) {
	t.Parallel()
	_, pid := startTarget(t, "split.c", "3")
	expectRun(t, run(t, "record", "-p", pid, "-n", "50", "--threads", "--engine", "snapshot"), 0, `^(\S.*;.* \d+\n)+$`,
		`^pmprof: 50 rounds in .* Hz\), 200 samples, 0 incomplete; snapshot engine; .*\npmprof: \d+ stops: median .*, max .*% of its time`)
	expectRun(t, run(t, "record", "-p", pid, "-d", "0.3", "--engine", "gdb", "--lines"), 0, `;main.*split.c:\d+`, `gdb engine; ended because the time was up`)
	expectRun(t, run(t, "dump", "-p", pid), 0, `^1 thread, [\w ]+: split(?s:.*)3 threads, idle: sleeper `, `1 round, 4 samples`)
	expectRun(t, run(t, "record", "-p", pid, "-n", "2", "--thread-name", "nobody"), 0, `^$`, `the profile is empty: no thread was selected`)
}

func TestBadInputFailsBeforeAnyStop(t *testing.T) {
	t.Parallel()
	// This copy's name is ours alone, and is longer than the kernel keeps.
	name := fmt.Sprintf("a-victim-of-test-%d", os.Getpid())
	program := filepath.Join(t.TempDir(), name)
	if err := os.Link(testproc.Build(t, testproc.Source("victim.c")), program); err != nil {
		t.Fatal(err)
	}
	p := testproc.Start(t, program, "epoll-alloca")
	pid := strconv.Itoa(p.PID)
	expectRun(t, run(t, "doctor", "--name", name), 0, `(ok|warn) +process `+pid+` +the \w+ engine serves it`, ``)
	testproc.Start(t, program)
	threads, _ := filepath.Glob("/proc/" + pid + "/task/*")
	thread := filepath.Base(threads[map[bool]int{true: 1}[filepath.Base(threads[0]) == pid]])
	zombie := testproc.StartCommand(t, exec.Command("true"))
	zombie.Ends()
	testproc.Eventually(t, "it is a zombie", func() bool { return processState(zombie.PID) == "Z" })
	for _, c := range []struct {
		args   string
		status int
		want   string
	}{
		{"-p 99999999", 1, "attach to 99999999: no such process; "},
		{fmt.Sprint("-p ", zombie.PID), 1, "zombie"},
		{"-p " + thread, 1, "it is a thread of process " + pid + "; use -p " + pid + " --tid " + thread},
		{"-p " + pid + " --tid 1", 1, "no thread of process"},
		{"--name " + name, 1, `2 processes have that name; pick with -p(?s:.*)` + pid},
		{"--name no-" + name, 1, "no process has that name"},
		{"-p " + pid + " --gdb /no/gdb", 1, "find gdb: .*; install it"},
		{"-p " + pid + " --gdb /bin/true", 1, "not a working gdb"},
		{"-p " + pid + " -o /no/such/folder/out", 1, "/no/such/folder/out"},
		{"-p " + pid + " --debug-dir /no/folder", 1, "/no/folder"},
		{"-p " + pid + " -s " + writeRulesFile(t, "bad.lua", "\nfunction ("), 1, "bad.lua:2"},
		{"-p " + pid + " -F 0", 2, "rate of 0 Hz"},
		{"-p " + pid + " -F -5", 2, "rate of -5 Hz"},
		{"-p " + pid + " -F 1e9", 2, "rate of"},
		{"-p " + pid + " -F NaN", 2, "rate of"},
		{"-p " + pid + " -d soon", 2, "positive time"},
		{"-p " + pid + " --max-pause 0", 2, "more than 0%"},
		{"-p " + pid + " --max-memory 2", 2, "16MiB"},
		{"-p " + pid + " --engine perf", 2, "no engine"},
		{"-p " + pid + " --capture x=main:i=1", 2, "assigns"},
		{"--remote |true:1", 2, "HOST:PORT"},
		{pid, 2, "-p PID"},
		{"", 2, "name a process"},
	} {
		expectRun(t, run(t, append([]string{"record", "-n", "1"}, strings.Fields(c.args)...)...), c.status, `^$`, `^pmprof: .*`+c.want)
	}
	if stops := p.Counts()["interrupted"]; stops != 0 {
		t.Errorf("the process was stopped %d times", stops)
	}
}

func TestAlreadyTraced(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "strace")
	p, pid := startTarget(t, "split.c")
	tracer := testproc.StartCommand(t, exec.Command("strace", "-o", os.DevNull, "-p", pid))
	tracer.Ends()
	testproc.Eventually(t, "strace has attached", func() bool { return testproc.Harm(p.PID) != nil })
	want := fmt.Sprintf(`already traced by %d \(strace\); end that first`, tracer.PID)
	expectRun(t, run(t, "dump", "-p", pid, "--engine", "snapshot"), 1, `^$`, want)
	expectRun(t, run(t, "doctor", "-p", pid), 0, `warn +tracer +only the kernel engine serves it, since it is `+want, `^$`)
}

// asNobody runs a command as an ordinary user. The tests that use it need root.
func asNobody(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	return cmd
}

func TestPermissionDenied(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	_, pid := startTarget(t, "split.c")
	expectRun(t, runCommand(t, asNobody(testproc.Pmprof(t), "dump", "-p", pid)), 1, `^$`, `permission denied: it has another owner .*; use sudo`)
	expectRun(t, runCommand(t, exec.Command("setpriv", "--bounding-set=-sys_ptrace", testproc.Pmprof(t), "dump", "-p", pid)), 1, `^$`, `CAP_SYS_PTRACE`)
}

// Without root a deleted library cannot be opened, and is rebuilt from the process's memory.
func TestOrdinaryUserWithADeletedLibrary(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	folder := filepath.Dir(testproc.Pmprof(t))
	library, program := filepath.Join(folder, "lib é.so"), filepath.Join(folder, "my host")
	for to, from := range map[string]string{
		library: testproc.Build(t, testproc.Source("plugin.c"), "-shared", "-fPIC", "-DNAME=alpha"),
		program: testproc.Build(t, testproc.Source("host.c")),
	} {
		if err := os.Link(from, to); err != nil {
			t.Fatal(err)
		}
	}
	p := testproc.StartCommand(t, asNobody(program))
	p.Line()
	p.Ask("run " + library)
	_, _ = os.Remove(library), os.Remove(program)
	for _, engine := range []string{"auto", "gdb"} {
		got := runCommand(t, asNobody(testproc.Pmprof(t), "record", "-p", strconv.Itoa(p.PID), "-n", "5", "--engine", engine))
		expectRun(t, got, 0, `;guest;visit;enter;alpha \d+\n`, ` 0 incomplete`)
	}
}

func TestEndingsWriteTheProfile(t *testing.T) {
	t.Parallel()
	p, pid := startTarget(t, "victim.c", "spin", "sigwait")
	for _, engine := range engines() {
		for signal, name := range map[syscall.Signal]string{syscall.SIGINT: "SIGINT", syscall.SIGTERM: "SIGTERM", syscall.SIGHUP: "SIGHUP"} {
			b := startSampling(t, "-p", pid, "--engine", engine)
			_ = b.Process.Signal(signal)
			expectRun(t, b.result(), 0, `;spin \d+\n`, `ended because pmprof got `+name)
		}
	}
	if counts := p.Counts(); counts["stray"] != 0 {
		t.Errorf("the process counted %v", counts)
	}
	b := startSampling(t, "-p", pid)
	if score, _ := os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", b.Process.Pid)); string(score) != "1000\n" {
		t.Errorf("oom_score_adj is %q", score)
	}
	p.Ends()
	_ = syscall.Kill(p.PID, syscall.SIGKILL)
	expectRun(t, b.result(), 0, `;spin \d+\n`, `ended because the process exited`)
}

func TestSuspendedPmprofHoldsNoThread(t *testing.T) {
	t.Parallel()
	for _, engine := range engines() {
		p, pid := startTarget(t, "victim.c", "threads", "usr1")
		b := startSampling(t, "-p", pid, "--engine", engine, "--max-pause", "100%", "-F", "1000")
		_ = b.Process.Signal(syscall.SIGTSTP)
		testproc.Eventually(t, "pmprof is stopped", func() bool { return processState(b.Process.Pid) == "T" })
		if err := testproc.Harm(p.PID); err != nil {
			t.Error(err)
		}
		_ = b.Process.Signal(syscall.SIGCONT)
		_ = b.Process.Signal(syscall.SIGINT)
		expectRun(t, b.result(), 0, `;start;`, `SIGINT`)
	}
}

func TestFrozenPmprofLosesItsGDB(t *testing.T) {
	p, pid := startTarget(t, "victim.c", "threads", "spin")
	b := startSampling(t, "-p", pid, "--engine", "gdb", "--max-pause", "100%")
	_ = b.Process.Signal(syscall.SIGSTOP)
	// A thread that gdb holds just then stays held for the second that the guard waits.
	testproc.Eventually(t, "the guard has freed the process", func() bool { return testproc.Harm(p.PID) == nil })
	_ = b.Process.Signal(syscall.SIGCONT)
	expectRun(t, b.result(), 1, `;start;`, `gdb ended`)
}

func TestFailingRulesKeepTheSamples(t *testing.T) {
	testproc.SkipIfShort(t, "5 seconds")
	_, pid := startTarget(t, "split.c")
	for body, want := range map[string]string{
		`error("boom")`: `rule.lua:3: boom`,
		`local t = {} for i = 1, 1e9 do t[i] = ("x"):rep(1e5) .. i end`: `rule.lua:3: .*more than 64MiB of memory \(--max-memory\)`,
	} {
		rule := writeRulesFile(t, "rule.lua", "n = 0\nfunction stack(s) n = n + 1\nif n > 5 then "+body+" end return 'kept' end")
		expectRun(t, run(t, "record", "-p", pid, "-s", rule, "--max-memory", "64M", "--gdb", "none"), 1, `^kept 5\n$`, want)
	}
	hoarder := writeRulesFile(t, "hoard.lua", `hoard = {} function stack(s) hoard[#hoard + 1] = ("x"):rep(2e6) return "kept" end`)
	for _, engine := range []string{"kernel", "snapshot"} {
		expectRun(t, run(t, "record", "-p", pid, "-d", "1m", "-s", hoarder, "--max-memory", "64M", "--engine", engine, "--gdb", "none"), 1,
			`^kept \d+\n$`, engine+` engine; ended because (memory ran out|of an error)(?s:.*)more than 64MiB of memory`)
	}
}

func TestLaunchedCommand(t *testing.T) {
	t.Parallel()
	const busy = `i=0; while [ $i -lt 300000 ]; do i=$((i+1)); done; `
	for _, engine := range engines() {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			// The command ends once a rule has seen it asleep in its read.
			rule := writeRulesFile(t, "asleep.lua", `function stack(s) if not s.running and not seen then seen = true print("asleep") end return s end`)
			cmd := exec.Command(testproc.Pmprof(t), "record", "--engine", engine, "--processes", "-s", rule, "--",
				"sh", "-c", `read line; echo "got $line"; cat /proc/self/oom_score_adj; exit 7`)
			input, _ := cmd.StdinPipe()
			b := startInBackground(t, cmd)
			_, _ = fmt.Fprintln(input, "input")
			ours, _ := os.ReadFile("/proc/self/oom_score_adj")
			expectRun(t, b.result(), 7, `^(sh.* \d+\n)+$`, `^asleep\ngot input\n`+string(ours)+`(?s:.*)the process exited`)
		})
	}
	output := filepath.Join(t.TempDir(), "out.folded")
	expectRun(t, run(t, "record", "-o", output, "-d", "0.05", "--", "sh", "-c", busy+"sleep 0.5; echo after; kill -TERM $$"), 128+15, `^after\n$`, `the time was up`)
	if profile := reportContent(t, output); !strings.Contains(profile, "[dash]") && !strings.Contains(profile, "_dl_") {
		t.Errorf("profile %q", profile)
	}
	expectRun(t, run(t, "record", "--children", "--processes", "--", "sh", "-c", "sleep 0.5; true"), 0, `(?m)^sleep.*nanosleep`, ``)
	expectRun(t, run(t, "record", "--", "/no/such/program"), statusOwnFailure, `^$`, `start the command: .*no such file`)
	expectRun(t, run(t, "record", "--", "true"), 0, ``, `the process exited`)
}

func TestLaunchedCommandKeepsItsSignals(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(testproc.Pmprof(t), "record", "-o", os.DevNull, "--", "sh", "-c", `trap "echo int" INT; trap "exit 9" TERM; echo ready; while :; do sleep 0.05; done`)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }()
	lines := bufio.NewScanner(stdout)
	lines.Scan()
	testproc.Eventually(t, "pmprof has started its gdb", func() bool { return len(childrenOf(cmd.Process.Pid)) > 1 })
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) // as Ctrl-C does
	if lines.Scan(); lines.Text() != "int" {
		t.Errorf("the command printed %q", lines.Text())
	}
	_ = cmd.Process.Signal(syscall.SIGTERM)
	_ = cmd.Wait()
	if cmd.ProcessState.ExitCode() != 9 {
		t.Errorf("pmprof ended with %v", cmd.ProcessState)
	}
}

func TestDoctorTellsOfEachModule(t *testing.T) {
	t.Parallel()
	for want, flags := range map[string][]string{
		`ok +split +names, inlined frames and lines\n`: nil,
		`warn +split +stripped, (?s:.*)--debug-dir`:    {"-s"},
	} {
		p := testproc.Start(t, testproc.Build(t, testproc.Source("split.c"), flags...))
		expectRun(t, run(t, "doctor", "-p", strconv.Itoa(p.PID)), 0, `^ok +gdb +\d+\.\d(?s:.*)`+want, `^$`)
	}
	musl := testproc.Start(t, testproc.BuildWith(t, "musl-gcc", testproc.Source("split.c")))
	expectRun(t, run(t, "doctor", "-p", strconv.Itoa(musl.PID)), 0, `warn +libc.so .*no CFI`, `^$`)
	expectRun(t, run(t, "doctor", "--gdb", "/no/gdb"), 1, `^FAIL +gdb .*install it`, `^$`)
}

// A sampler that waited its turn would get the CPU mostly when the thread has gone to sleep.
func TestSharesHoldOnPmprofsOwnCPU(t *testing.T) {
	testproc.SkipIfShort(t, "an idle machine")
	p := testproc.Start(t, "taskset", "-c", "0", testproc.Build(t, testproc.Source("turns.c")), "naps")
	cmd := exec.Command("taskset", "-c", "0", testproc.Pmprof(t), "record", "-p", strconv.Itoa(p.PID), "-F", "300", "-n", "1500",
		"--max-pause", "100%", "--from", "^(compute|nap)$", "--depth", "1")
	p.Ask("")
	got := runCommand(t, cmd)
	truth, _ := strconv.ParseFloat(p.Ask(""), 64)
	var computing, napping float64
	_, _ = fmt.Sscanf(got.stdout, "compute %f\nnap %f", &computing, &napping)
	if t.Logf("%q, and it computed %.3f of the time", got.stdout, truth); !(math.Abs(computing/(computing+napping)-truth) < 0.1) {
		t.Error(got.stderr)
	}
}
