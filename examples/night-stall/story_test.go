package story

import (
	"bufio"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func report(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command(testproc.Pmprof(t), append([]string{"report"}, args...)...).Output()
	if err != nil {
		t.Fatalf("report %v: %v", args, err)
	}
	return string(out)
}

func TestTheStallIsOneIncidentThatNamesTheHolder(t *testing.T) {
	testproc.SkipIfShort(t, "5 seconds")
	ledger, dir := testproc.Start(t, testproc.Build(t, "target/ledger.c")), t.TempDir()
	watch := exec.Command(testproc.Pmprof(t), "watch", "-p", strconv.Itoa(ledger.PID), "--dir", dir, "--when", "locked >= 4", "--after", "3s")
	stderr, err := watch.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	testproc.StartCommand(t, watch).Ends()
	defer time.AfterFunc(time.Minute, func() { _ = watch.Process.Kill() }).Stop()
	var log string
	for lines := bufio.NewScanner(stderr); lines.Scan(); log += lines.Text() + "\n" {
		if strings.Contains(lines.Text(), "watching") {
			ledger.Ask("good night")
		} else if strings.Contains(lines.Text(), "incident saved") {
			_ = watch.Process.Signal(syscall.SIGTERM)
		}
	}
	files, _ := filepath.Glob(dir + "/*")
	if err := watch.Wait(); err != nil || len(files) != 2 || !strings.HasSuffix(files[0], ".html") {
		t.Fatalf("%v, leaving %v\n%s", err, files, log)
	}
	recording := files[1]

	holder, waiters, _ := strings.Cut(report(t, recording, "-f", "blockers"), "Held up")
	if !strings.Contains(holder, "nightly") || !strings.Contains(holder, "upload_archive") || !strings.Contains(waiters, "post_entry") {
		t.Errorf("the holder is\n%s\nand the waiters are\n%s", holder, waiters)
	}
	if calm := report(t, recording, "--until", "0.9s"); !strings.Contains(calm, "serve_customers") || strings.Contains(calm, "archive_ledger") {
		t.Errorf("before the stall there is\n%s", calm)
	}
	if info := report(t, recording, "-f", "info"); strings.Count(info, "incident: locked >= 4") != 1 {
		t.Errorf("the info is\n%s", info)
	}
}
