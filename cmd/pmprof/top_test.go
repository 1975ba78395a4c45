package main

import (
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

// topTerminal is a tmux server of the test's own. Its shell is sh, which unlike bash does not
// mend the terminal's modes after a command.
type topTerminal struct {
	t      *testing.T
	folder string
	modes  string
}

func newTopTerminal(t *testing.T) *topTerminal {
	t.Helper()
	testproc.SkipIfShort(t, "tmux")
	folder, err := os.MkdirTemp("", "top") // t.TempDir can be too long for a socket's name
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	term := &topTerminal{t: t, folder: folder}
	term.tmux("new-session", "-d", "-x", "100", "-y", "30", "-c", folder, "env", "PS1=prompt>", "ENV=", "sh", "-i")
	t.Cleanup(func() { term.tmux("kill-server") })
	term.await(`prompt>`)
	term.modes = term.state()
	return term
}

func (term *topTerminal) tmux(args ...string) string {
	term.t.Helper()
	got := runCommand(term.t, exec.Command("tmux", append([]string{"-u", "-f", os.DevNull, "-S", filepath.Join(term.folder, "socket")}, args...)...))
	if got.status != 0 {
		term.t.Fatalf("tmux %v: %s", args, got.stderr)
	}
	return strings.TrimSpace(got.stdout)
}

func (term *topTerminal) press(keys ...string) { term.tmux(append([]string{"send-keys"}, keys...)...) }

// await waits until the screen matches, and returns the submatches.
func (term *topTerminal) await(pattern string) (match []string) {
	term.t.Helper()
	var screen string
	defer func() {
		if match == nil {
			term.t.Logf("the screen:\n%s", screen)
		}
	}()
	wanted := regexp.MustCompile("(?m)" + pattern)
	testproc.Eventually(term.t, "the screen shows "+pattern, func() bool {
		screen = term.tmux("capture-pane", "-p", "-J")
		match = wanted.FindStringSubmatch(screen)
		return match != nil
	})
	return match
}

// state returns the terminal's modes, which screen it shows, and whether the cursor is visible.
func (term *topTerminal) state() string {
	modes := runCommand(term.t, exec.Command("stty", "-g", "-F", term.tmux("display", "-p", "#{pane_tty}")))
	if modes.status != 0 {
		term.t.Fatal(modes.stderr)
	}
	return modes.stdout + term.tmux("display", "-p", "#{alternate_on} #{cursor_flag}")
}

func (term *topTerminal) assertRestored() {
	term.t.Helper()
	term.await(`prompt> *\z`)
	if got := term.state(); got != term.modes {
		term.t.Errorf("the terminal is left as\n%s\nand was\n%s", got, term.modes)
	}
}

// start runs pmprof top on a new target, waits for its first samples, and returns pmprof's pid.
func (term *topTerminal) start(flags string) (target *testproc.Process, pid int) {
	term.t.Helper()
	target = testproc.Start(term.t, "nice", testproc.Build(term.t, "testdata/top.c"))
	term.press(fmt.Sprintf(`sh -c 'echo $$ >pid; exec "$@"' - %q top -p %d --gdb %q %s`,
		testproc.Pmprof(term.t), target.PID, testproc.GDB(), flags), "Enter")
	term.await(`%.* crunch\b`)
	text, _ := os.ReadFile(filepath.Join(term.folder, "pid"))
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		term.t.Fatal(err)
	}
	return target, pid
}

func (term *topTerminal) assertEnded(status int) {
	term.t.Helper()
	term.assertRestored()
	term.await(`%.* crunch\b`) // the last table stays
	term.press("echo status=$?", "Enter")
	if got := term.await(`^status=(\d+)`)[1]; got != strconv.Itoa(status) {
		term.t.Errorf("the exit status is %s:\n%s", got, term.tmux("capture-pane", "-p"))
	}
}

func (term *topTerminal) write(name, text string) {
	if err := os.WriteFile(filepath.Join(term.folder, name), []byte(text), 0o600); err != nil {
		term.t.Fatal(err)
	}
}

func TestTopInATerminal(t *testing.T) {
	t.Parallel()
	term := newTopTerminal(t)
	term.write("rename.lua", `function frame(f) return (f.label:gsub("^cruncher_main$", "renamed")) end`)
	target, _ := term.start("-s rename.lua")
	term.await(fmt.Sprintf(`top \(%d\), 2 threads seen.*\n[\d.]+ of 99 Hz; pause median \S+s, max \S+s, [\d.]+%% of the time`, target.PID))

	term.press("a")
	term.await(`running only.*\n.*\n.* crunch +top`)
	term.press("Enter")
	term.await(`Callers of crunch .*\n.*\n +100.0% .* renamed`)
	term.press("a", "t")
	term.await(`Threads.*\n.*\n.* cruncher \(\d+\) +crunch *\n.* top \(\d+\)`)
	term.press("Down", "Enter")
	term.await(`Functions in top \(\d+\)`)
	term.tmux("resize-window", "-x", "50", "-y", "9")
	term.await(`\A(.*\n){8}q quit.* a running\z`)
	term.tmux("resize-window", "-x", "100", "-y", "30")
	term.await(`\A(.*\n){29}q quit.*w save`)

	term.press("t", "t", "p")
	term.await(`Paused`)
	term.press("w")
	page, err := os.ReadFile(filepath.Join(term.folder, term.await(`wrote (pmprof-\S+\.html)`)[1]))
	if err != nil || viewsPageTotal(t, page) == 0 {
		t.Errorf("the saved page is empty: %v", err)
	}
	term.press("r")
	term.await(`: 0 samples`)
	term.press("p")
	term.await(`%.* crunch\b`)
	term.press("q")
	term.assertEnded(0)
}

func TestTopLetsGoWhenSuspended(t *testing.T) {
	t.Parallel()
	term := newTopTerminal(t)
	target, pid := term.start("-F 2000 --max-pause 100%")
	for _, suspend := range []func(){func() { term.press("C-z") }, func() { _ = syscall.Kill(pid, syscall.SIGTSTP) }} {
		suspend()
		term.assertRestored()
		if err := testproc.Harm(target.PID); err != nil {
			t.Error(err)
		}
		term.press("fg", "Enter")
		term.await(`q quit`)
		term.press("t")
		term.await(`Threads`)
		term.press("r", "t")
		term.await(`Functions(.*\n)+.*%.* crunch\b`)
	}
	term.press("C-c")
	term.assertEnded(0)
}

func TestTopRestoresTheTerminalHoweverItEnds(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			term := newTopTerminal(t)
			_, pid := term.start("-o top.folded")
			_ = syscall.Kill(pid, signal)
			term.assertEnded(0)
			if text, _ := os.ReadFile(filepath.Join(term.folder, "top.folded")); !strings.Contains(string(text), "cruncher_main;crunch ") {
				t.Errorf("-o holds %q", text)
			}
		})
	}
	t.Run("the process exits", func(t *testing.T) {
		t.Parallel()
		term := newTopTerminal(t)
		target, _ := term.start("")
		target.Ends()
		target.Ask("")
		term.assertEnded(0)
		term.await(`exited`)
	})
	t.Run("a rule fails", func(t *testing.T) {
		t.Parallel()
		term := newTopTerminal(t)
		term.write("fail.lua", `local n = 0
			function stack(s)
				if s[#s] == "crunch" then n = n + 1 end
				assert(n < 10, "boom")
				return s
			end`)
		term.start("-s fail.lua")
		term.assertEnded(statusFailure)
		term.await(`pmprof: .*boom`)
	})
}

func TestTopRefusesBeforeItSamples(t *testing.T) {
	t.Parallel()
	pid := strconv.Itoa(testproc.Start(t, "nice", testproc.Build(t, "testdata/top.c")).PID)
	reportExpect(t, run(t, "top", "-p", pid), statusMisuse, "", "top needs a terminal")
	reportExpect(t, run(t, "top", "-p", pid, "--reverse"), statusMisuse, "", "unknown flag")
}
