package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"pmprof/internal/testproc"
)

// loggedRun is a pmprof that runs beside the test, which can read its messages meanwhile.
type loggedRun struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdout bytes.Buffer
	log    string
}

func startLogged(t *testing.T, cmd *exec.Cmd) *loggedRun {
	t.Helper()
	b := &loggedRun{t: t, cmd: cmd, log: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(b.log)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = &b.stdout, log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("pmprof said:\n%s", reportContent(t, b.log))
		}
	})
	return b
}

func startWatch(t *testing.T, args ...string) *loggedRun {
	t.Helper()
	return startLogged(t, exec.Command(testproc.Pmprof(t), append([]string{"watch"}, args...)...))
}

func (b *loggedRun) awaitLines(count int, text string) {
	b.t.Helper()
	testproc.Eventually(b.t, "pmprof says: "+text, func() bool { return strings.Count(reportContent(b.t, b.log), text) >= count })
}

func (b *loggedRun) signal(signal os.Signal) {
	b.t.Helper()
	if err := b.cmd.Process.Signal(signal); err != nil {
		b.t.Fatal(err)
	}
}

// terminate expects an exit status of 0, and returns what pmprof said.
func (b *loggedRun) terminate() string {
	b.t.Helper()
	b.signal(syscall.SIGTERM)
	if err := b.cmd.Wait(); err != nil {
		b.t.Error(err)
	}
	return reportContent(b.t, b.log)
}

// upgradedServer is testdata/upgraded.c, under a name that no other process has.
type upgradedServer struct {
	t       *testing.T
	path    string
	churn   bool
	version int
	process *testproc.Process
}

func newUpgradedServer(t *testing.T) *upgradedServer {
	return &upgradedServer{t: t, path: filepath.Join(t.TempDir(), fmt.Sprintf("up%012x", rand.Int64N(1<<48)))}
}

func (s *upgradedServer) name() string { return filepath.Base(s.path) }

// upgrade replaces the files while the server runs, as a package manager does, and then restarts it.
func (s *upgradedServer) upgrade() {
	s.t.Helper()
	s.version++
	install := func(path string, flags ...string) string {
		flags = append(flags, "-O2", "-g", "-pthread", fmt.Sprint("-DVERSION=", s.version), "-o", path+".new", "testdata/upgraded.c")
		if out, err := exec.Command("gcc", flags...).CombinedOutput(); err != nil || os.Rename(path+".new", path) != nil {
			s.t.Fatalf("install %s: %v\n%s", path, err, out)
		}
		return path
	}
	install(s.path)
	var libraries []string
	if s.churn {
		for _, level := range []string{"-fomit-frame-pointer", "-fno-omit-frame-pointer"} {
			libraries = append(libraries, install(s.path+level+".so", "-DLIBRARY", "-shared", "-fPIC", level))
		}
	}
	if s.process != nil {
		s.kill()
	}
	s.process = testproc.Start(s.t, s.path, libraries...)
}

func (s *upgradedServer) kill() {
	s.process.AssertUnharmed()
	s.process.Ends()
	_ = syscall.Kill(s.process.PID, syscall.SIGKILL)
}

func incidentsIn(dir string) []string {
	paths, _ := filepath.Glob(dir + "/*.pmprof")
	return paths
}

func expectInReport(t *testing.T, path, format string, texts ...string) {
	t.Helper()
	got := run(t, "report", path, "-f", format)
	for _, text := range texts {
		if got.status != 0 || got.stderr != "" || !strings.Contains(got.stdout, text) {
			t.Errorf("-f %s lacks %q: %+v", format, text, got)
		}
	}
}

func TestWatchSavesAtSIGUSR1AndFinishesAtSIGTERM(t *testing.T) {
	t.Parallel()
	var pushes atomic.Int32
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { pushes.Add(1) }))
	defer receiver.Close()
	server, dir := newUpgradedServer(t), filepath.Join(t.TempDir(), "new")
	server.upgrade()
	w := startWatch(t, "-p", strconv.Itoa(server.process.PID), "--dir", dir, "--after", "1h", "--every", "1s",
		"--push", strings.Replace(receiver.URL, "//", "//me:hush@", 1))
	w.awaitLines(1, "watching")
	w.signal(syscall.SIGUSR1)
	testproc.Eventually(t, "a period was pushed", func() bool { return pushes.Load() > 0 })
	if early, _ := os.ReadDir(dir); len(early) > 0 {
		t.Errorf("before the incident was over, there was %v", early)
	}
	log := w.terminate()
	if len(incidentsIn(dir)) != 1 || strings.Count(log, "incident saved") != 1 || strings.Contains(log, "hush") || w.stdout.Len() > 0 {
		t.Fatalf("got %v and the output %q", incidentsIn(dir), &w.stdout)
	}
	expectInReport(t, incidentsIn(dir)[0], "info", "incident: pmprof got SIGUSR1", "--push "+receiver.URL+"\n")
	expectInReport(t, incidentsIn(dir)[0], "folded", "await_work_v1")
}

// The shell stands for one that has started a watch. Its arguments are only text, so nothing is pushed.
func TestCredentialsOfASampledCommandLineAreNotSaved(t *testing.T) {
	t.Parallel()
	shell := testproc.Start(t, "/bin/sh", "-c", "echo ready; read line", "--push", "http://me:hush@store.invalid")
	path := filepath.Join(t.TempDir(), "shell.pmprof")
	run(t, "record", "-p", strconv.Itoa(shell.PID), "-n", "1", "--save", path)
	for _, format := range []string{"info", "jsonl"} {
		expectInReport(t, path, format, "--push http://store.invalid")
	}
}

func TestWatchRefusesAtTheStart(t *testing.T) {
	t.Parallel()
	server, dir := newUpgradedServer(t), t.TempDir()
	server.upgrade()
	receiver := httptest.NewServer(http.NotFoundHandler())
	defer receiver.Close()
	for _, c := range []struct {
		flags  string
		status int
		cause  string
	}{
		{"--when lockd>3", 2, "nothing is called lockd; choose from threads, cpu"}, {"--when locked", 2, "neither true nor false"},
		{"--when locked=>3", 2, `--when "locked=>3"`}, {"--for 2s", 2, "--when"}, {"--keep -1", 2, "--keep -1"}, {"--after soon", 2, "give a time"},
		{"--follow", 2, "unknown flag"}, {"--reverse", 2, "unknown flag"}, {"--every 5s", 2, "--push"}, {"--label a=b", 2, "--push"}, {"--push " + receiver.Listener.Addr().String(), 2, "needs a URL"},
		{"--push " + receiver.URL + " --label a", 2, "KEY=VALUE"},
		{"--dir " + dir + "/a/b", 1, "no such file"}, {"--dir " + server.path, 1, "not a directory"},
	} {
		args := append([]string{"watch", "-p", strconv.Itoa(server.process.PID), "-n", "1", "--dir", dir}, strings.Fields(c.flags)...)
		reportExpect(t, run(t, args...), c.status, "", c.cause)
	}
}

func TestWatchSavesTheDeathOfItsProcess(t *testing.T) {
	t.Parallel()
	server, dir := newUpgradedServer(t), t.TempDir()
	server.upgrade()
	w := startWatch(t, "-p", strconv.Itoa(server.process.PID), "--dir", dir)
	w.awaitLines(1, "watching")
	server.kill()
	if err := w.cmd.Wait(); err != nil || len(incidentsIn(dir)) != 1 {
		t.Fatalf("got %v and %v", err, incidentsIn(dir))
	}
	expectInReport(t, incidentsIn(dir)[0], "info", fmt.Sprintf("incident: %s (%d) exited", server.name(), server.process.PID))
	expectInReport(t, incidentsIn(dir)[0], "folded", "await_work_v1")
}

func TestWatchAndFollowCarryOnThroughUpgradesAndDeathsOfGDB(t *testing.T) {
	testproc.SkipIfShort(t, "3 seconds")
	t.Parallel()
	server, dir, lines := newUpgradedServer(t), t.TempDir(), filepath.Join(t.TempDir(), "lines")
	seen := reportFile(t, "seen.lua", `function frame(f) print(f.label) return f.label end`)
	w := startWatch(t, "--name", server.name(), "--dir", dir, "--after", "0", "-s", seen)
	follower := startLogged(t, exec.Command(testproc.Pmprof(t), "record", "--name", server.name(), "--follow", "-o", lines, "-s", seen))
	w.awaitLines(1, "waiting for a process")
	for version := 1; version <= 3; version++ {
		server.upgrade()
		w.awaitLines(1, fmt.Sprint("await_work_v", version))
		follower.awaitLines(1, fmt.Sprint("await_work_v", version))
		if version == 1 { // the next version can be named only by a new gdb
			helpers := childrenOf(w.cmd.Process.Pid)
			if len(helpers) != 1 || syscall.Kill(helpers[0], syscall.SIGKILL) != nil {
				t.Fatalf("the watch's gdb is not among %v", helpers)
			}
		}
	}
	w.terminate()
	follower.terminate()
	if len(incidentsIn(dir)) != 2 {
		t.Fatalf("two deaths gave %v", incidentsIn(dir))
	}
	expectInReport(t, incidentsIn(dir)[1], "folded", "await_work_v1", "await_work_v2")
	expectInReport(t, lines, "folded", "await_work_v1", "await_work_v2", "await_work_v3")
}
