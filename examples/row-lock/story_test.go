package story

import (
	"bufio"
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

func TestMain(m *testing.M) { testproc.Main(m) }

// withoutFigures leaves of a report what is the same in every run and every build of the server.
func withoutFigures(report string) string {
	return regexp.MustCompile(`(?m)^ +(in |postgres: ).*\n|[\d.:]*\d`).ReplaceAllString(report, "")
}

func TestTheIncidentTellsTheStory(t *testing.T) {
	db, dir := testproc.StartPostgres(t, "fsync=off"), t.TempDir()
	watch := exec.Command(testproc.Pmprof(t), "watch", "-p", strconv.Itoa(db.PID), "-s", "postgres", "--dir", dir, "--when", "locked >= 8", "--after", "1s")
	stderr, err := watch.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	testproc.StartCommand(t, watch).Ends()
	log := bufio.NewScanner(stderr)
	for log.Scan() && !strings.Contains(log.Text(), "watching") {
		t.Log(log.Text())
	}
	shop := exec.Command("target/shop.sh")
	shop.Env = db.Command("psql").Env
	if output, err := shop.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	_ = watch.Process.Signal(syscall.SIGTERM)
	for log.Scan() {
		t.Log(log.Text())
	}
	recordings, _ := filepath.Glob(dir + "/*.pmprof")
	if len(recordings) != 1 {
		t.Fatalf("the incidents are %v", recordings)
	}
	report, err := exec.Command(testproc.Pmprof(t), "report", recordings[0], "-s", "postgres", "-f", "blockers").Output()
	got, _, _ := strings.Cut(string(report), "\nIn the whole recording")
	story, _ := os.ReadFile("README.md")
	want := regexp.MustCompile("(?s)Incident at.*?\n```").FindString(string(story))
	// The holder's last moments, in which it commits, may or may not be sampled.
	got = regexp.MustCompile(`(?m)^ +\d\.\d%: .*\n`).ReplaceAllString(got, "")
	if err != nil || withoutFigures(got)+"```" != withoutFigures(want) {
		t.Errorf("%v; the report starts with\n%s", err, got)
	}
}
