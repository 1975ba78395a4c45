package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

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

// command is the unit's own, as a user without an account who has only the given capabilities.
func (s service) command(instance string, capabilities []string) (cmd *exec.Cmd, stateDir string) {
	const user = 61234
	stateDir, err := os.MkdirTemp(s.dir, "state")
	if err = errors.Join(err, os.Chown(stateDir, user, user)); err != nil {
		s.t.Fatal(err)
	}
	set := strings.ToLower(strings.ReplaceAll(strings.Join(append([]string{"-all"}, capabilities...), ","), "CAP_", "+"))
	args := strings.Fields(fmt.Sprintf("--reuid %d --regid %[1]d --clear-groups --no-new-privs --bounding-set %s --inh-caps %[2]s --ambient-caps %[2]s", user, set))
	words := strings.NewReplacer("%i", instance, "${STATE_DIRECTORY}", stateDir, "${WHEN}", s.setting(`Environment="WHEN=`))
	for _, word := range strings.Fields(strings.Replace(s.setting("ExecStart="), "$FLAGS", s.setting(`Environment="FLAGS=`), 1)) {
		args = append(args, words.Replace(word))
	}
	return exec.Command("setpriv", args...), stateDir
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
	cmd, dir := s.command(server.name(), strings.Fields(s.setting("AmbientCapabilities=")))
	cmd.Args = append(cmd.Args, "--after", "0.3")
	if got := sees(t, cmd, dir); got != want || !strings.Contains(got, "await_work_v1") {
		t.Errorf("the service sees %s\nand root sees %s", got, want)
	}
	if s.setting("AmbientCapabilities=") != s.setting("CapabilityBoundingSet=") {
		t.Error("the unit's two sets of capabilities differ")
	}
}
