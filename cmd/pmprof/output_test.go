package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"pmprof/internal/testproc"
)

func TestOutputFiles(t *testing.T) {
	t.Parallel()
	dump := reportFile(t, "dump", reportDump)
	for name, start := range map[string]string{"a.folded": "main 1\n", "a.txt": "main 1\n", "a.HTML": "<!", "a.pb.gz": "\x1f\x8b"} {
		path := reportFile(t, name, strings.Repeat("stale", 1<<18))
		reportExpect(t, run(t, "report", dump, "-o", path), 0, "", "")
		if got := reportContent(t, path); !strings.HasPrefix(got, start) || strings.HasSuffix(got, "stale") {
			t.Errorf("%s starts %.20q", name, got)
		}
	}
	reportExpect(t, run(t, "report", dump, "-o", "/dev/stdout"), 0, reportDumpFolded, "")
	reportExpect(t, run(t, "report", dump, "-o", "/dev/null"), 0, "", "")
	reportExpect(t, run(t, "report", dump, "-o", "/dev/full"), 1, "", "write /dev/full: no space left")
	reportExpect(t, run(t, "report", "/unread", "-o", "/nowhere/a"), 1, "", "write /nowhere/a: no such file")
}

func TestAFailureWithoutAResultLeavesTheOutputAlone(t *testing.T) {
	t.Parallel()
	dump := reportFile(t, "dump", reportDump)
	for flags, cause := range map[string]string{
		"-f trace-event": "have no times", "-f callers --focus read --depth 1": "left no frame",
		"-f html -s " + reportFile(t, "bad.lua", "function stack() error('oops') end"): "oops",
	} {
		old, fresh := reportFile(t, "old", "precious"), filepath.Join(t.TempDir(), "new")
		for _, path := range []string{old, fresh} {
			reportExpect(t, run(t, append([]string{"report", dump, "-o", path}, strings.Fields(flags)...)...), 1, "", cause)
		}
		if _, err := os.Stat(fresh); err == nil || reportContent(t, old) != "precious" {
			t.Errorf("%s: an output was touched", flags)
		}
	}
	old := reportFile(t, "old", "stale")
	if got := run(t, "report", dump, "--tid", "99", "-o", old); got.status != 0 || reportContent(t, old) != "" {
		t.Errorf("an empty profile is a result, but: %+v, %q", got, reportContent(t, old))
	}
}

func TestOutputAndInputMayBeFIFOs(t *testing.T) {
	t.Parallel()
	in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	for _, path := range []string{in, out} {
		if err := syscall.Mkfifo(path, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	read := make(chan []byte, 1)
	go func() { _ = os.WriteFile(in, []byte(reportDump), 0) }()
	go func() { content, _ := os.ReadFile(out); read <- content }()
	if got := run(t, "report", in, "-o", out); got.status != 0 || string(<-read) != reportDumpFolded {
		t.Errorf("got %+v", got)
	}
}

// outputTo runs report with its stdout on a file, which it then closes.
func outputTo(t *testing.T, stdout *os.File, env string, args ...string) result {
	t.Helper()
	defer stdout.Close()
	var stderr bytes.Buffer
	cmd := exec.Command(testproc.Pmprof(t), append([]string{"report", reportFile(t, "dump", reportDump)}, args...)...)
	cmd.Stdout, cmd.Stderr, cmd.Env = stdout, &stderr, []string{env}
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{stderr: stderr.String(), status: cmd.ProcessState.ExitCode()}
}

func TestAClosedStdoutIsACleanError(t *testing.T) {
	t.Parallel()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	r.Close()
	if got := outputTo(t, w, "TERM=xterm"); got.status != 1 || got.stderr != "pmprof: write the output: its reader has closed it\n" {
		t.Errorf("got %+v", got)
	}
}

func outputOnTerminal(t *testing.T, env string, args ...string) result {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer screen.Close()
	_ = unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0) // if either fails, so does the open
	number, _ := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	got := outputTo(t, terminal, env, args...)
	shown, _ := io.ReadAll(screen) // ends in EIO
	got.stdout = string(shown)
	return got
}

func TestOnlyATerminalGetsColourAndNeverBinary(t *testing.T) {
	t.Parallel()
	for env, want := range map[string]bool{"TERM=xterm": true, "NO_COLOR=1": false, "TERM=dumb": false} {
		if got := outputOnTerminal(t, env, "-f", "text"); strings.Contains(got.stdout, "\x1b[") != want || !strings.Contains(got.stdout, "a.c:9") {
			t.Errorf("%s: %+v", env, got)
		}
	}
	if got := run(t, "report", reportFile(t, "dump", reportDump), "-f", "text"); strings.Contains(got.stdout, "\x1b") {
		t.Errorf("colour in a pipe: %q", got.stdout)
	}
	reportExpect(t, outputOnTerminal(t, "TERM=xterm", "-f", "pprof"), 2, "", "would garble the terminal")
}
