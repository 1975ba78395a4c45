package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"pmprof/internal/testproc"
)

// service is the systemd unit of watch, with pmprof at a path that any user can run.
type service struct {
	t    *testing.T
	text string
	dir  string
}

func newService(t *testing.T) service {
	dir, err := os.MkdirTemp("", "service")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	program := filepath.Join(dir, "pmprof")
	if err := errors.Join(os.Chmod(dir, 0o755), os.WriteFile(program, []byte(reportContent(t, testproc.Pmprof(t))), 0o755)); err != nil {
		t.Fatal(err)
	}
	text := reportContent(t, filepath.Join(testproc.Root(), "packaging", "pmprof-watch@.service"))
	return service{t, strings.ReplaceAll(text, "/usr/bin/pmprof", program), dir}
}

func (s service) setting(start string) string {
	return regexp.MustCompile(`(?m)^` + start + `(.*?)"?$`).FindStringSubmatch(s.text)[1]
}

// serviceUser has no account, like systemd's dynamic users.
const serviceUser = 61234

var capabilityNumbers = map[string]uintptr{
	"CAP_SYS_PTRACE": unix.CAP_SYS_PTRACE, "CAP_DAC_READ_SEARCH": unix.CAP_DAC_READ_SEARCH, "CAP_SYS_ADMIN": unix.CAP_SYS_ADMIN,
	"CAP_SYS_NICE": unix.CAP_SYS_NICE, "CAP_SYSLOG": unix.CAP_SYSLOG, "CAP_BPF": unix.CAP_BPF, "CAP_PERFMON": unix.CAP_PERFMON,
}

// asService runs a command as a user who has only the given capabilities. memlock is as in LimitMEMLOCK=.
func asService(t *testing.T, capabilities, memlock string, args ...string) *exec.Cmd {
	// Only a guest has a kernel that minds the limit, and is sure to let us raise it.
	if os.Getenv("PMPROF_GUEST") != "" {
		limit, _ := strconv.ParseUint(memlock, 10, 64)
		if memlock == "infinity" {
			limit = unix.RLIM_INFINITY
		}
		if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: serviceUser, Gid: serviceUser}}
	for name := range strings.FieldsSeq(capabilities) {
		cmd.SysProcAttr.AmbientCaps = append(cmd.SysProcAttr.AmbientCaps, capabilityNumbers[name])
	}
	return cmd
}

// command is the unit's own, with its capabilities and its limit.
func (s service) command(instance string) (cmd *exec.Cmd, stateDir string) {
	stateDir, err := os.MkdirTemp(s.dir, "state")
	if err = errors.Join(err, os.Chown(stateDir, serviceUser, serviceUser)); err != nil {
		s.t.Fatal(err)
	}
	var args []string
	words := strings.NewReplacer("%i", instance, "${STATE_DIRECTORY}", stateDir, "${WHEN}", s.setting(`Environment="WHEN=`))
	lists := strings.NewReplacer("$TARGET", s.setting(`Environment="TARGET=`), "$FLAGS", s.setting(`Environment="FLAGS=`))
	for _, word := range strings.Fields(lists.Replace(s.setting("ExecStart="))) {
		args = append(args, words.Replace(word))
	}
	return asService(s.t, s.setting("AmbientCapabilities="), s.setting("LimitMEMLOCK="), args...), stateDir
}

// sees returns the engine and the stacks, with the kernel's frames, of the sleepers in a short watch.
func sees(t *testing.T, cmd *exec.Cmd, dir string) string {
	t.Helper()
	w := startLogged(t, cmd)
	w.awaitLines(1, "watching")
	w.signal(syscall.SIGUSR1)
	w.awaitLines(1, "incident saved")
	log := w.terminate()
	folded := run(t, "report", incidentsIn(dir)[0], "--kernel-frames", "--focus", "await_work", "--off-cpu").stdout
	commonest, most := "", 0
	for line := range strings.Lines(folded) {
		at := strings.LastIndexByte(line, ' ')
		if count, _ := strconv.Atoi(strings.TrimSpace(line[at:])); count > most {
			commonest, most = line[:at], count
		}
	}
	return regexp.MustCompile(`\w+ engine;`).FindString(log) + " " + commonest
}

func TestTheServicePassesSystemdsCheck(t *testing.T) {
	testproc.SkipIfShort(t, "systemd-analyze")
	t.Parallel()
	unit := reportFile(t, "pmprof-watch@redis-server.service", newService(t).text)
	if got := runCommand(t, exec.Command("systemd-analyze", "verify", unit)); got.status != 0 || strings.Contains(got.stderr, "pmprof") {
		t.Errorf("got %+v", got)
	}
}

func TestTheServiceSeesWhatRootSees(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	t.Parallel()
	s, server, rootsDir := newService(t), newUpgradedServer(t), t.TempDir()
	server.upgrade()
	if err := os.Remove(server.path); err != nil { // as an upgrade does before the restart
		t.Fatal(err)
	}
	want := sees(t, exec.Command(testproc.Pmprof(t), "watch", "--name", server.name(), "--dir", rootsDir, "--after", "0.3"), rootsDir)
	cmd, dir := s.command(server.name())
	cmd.Args = append(cmd.Args, "--after", "0.3")
	if got := sees(t, cmd, dir); got != want || !strings.Contains(got, "await_work_v1") || !strings.HasPrefix(got, "kernel engine") {
		t.Errorf("the service sees %s\nand root sees %s", got, want)
	}
	if s.setting("AmbientCapabilities=") != s.setting("CapabilityBoundingSet=") {
		t.Error("the unit's two sets of capabilities differ")
	}
}

func TestWhatDebiansKernelsRefuse(t *testing.T) {
	if os.Getenv("PMPROF_GUEST") == "" {
		t.Skip("needs Debian's kernel, in .ci/guest/run")
	}
	const capabilities = "CAP_SYS_PTRACE CAP_DAC_READ_SEARCH CAP_BPF CAP_PERFMON"
	pmprof := testproc.Pmprof(t)
	sleeper := strconv.Itoa(testproc.Start(t, "sh", "-c", "echo; read line").PID)
	expectCause := func(memlock, cause string) {
		expectRun(t, runCommand(t, asService(t, capabilities, memlock, pmprof, "doctor", "--gdb", "none")), 0, `warn +this host .*`+cause, `^$`)
		dump := asService(t, capabilities, memlock, pmprof, "dump", "-p", sleeper, "--gdb", "none")
		expectRun(t, runCommand(t, dump), 0, `1 thread`, `^pmprof: .*using the snapshot engine, which stops threads, because .*`+cause)
	}
	expectCause("infinity", `kernel.perf_event_paranoid is 3, at which this kernel asks for CAP_SYS_ADMIN`)
	if release, _ := os.ReadFile("/proc/sys/kernel/osrelease"); strings.HasPrefix(string(release), "5.10.") {
		expectCause("65536", `RLIMIT_MEMLOCK, which is 64 KiB`)
	}
}
