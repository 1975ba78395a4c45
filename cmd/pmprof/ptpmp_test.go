package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"pmprof/internal/testproc"
)

// ptPmpTarget starts a process of three parked threads, under a name that no other process has.
func ptPmpTarget(t *testing.T) (pid, name string) {
	t.Helper()
	program := testproc.Build(t, filepath.Join(testproc.Root(), "stacks/backtrace/testdata/parked.cc"), "-O0")
	link := filepath.Join(t.TempDir(), fmt.Sprint("parked", rand.Uint32N(1e9)))
	if err := os.Symlink(program, link); err != nil {
		t.Fatal(err)
	}
	pid = strconv.Itoa(testproc.Start(t, link).PID)
	threads, _ := filepath.Glob("/proc/" + pid + "/task/*/stat")
	for _, stat := range threads {
		testproc.Eventually(t, "the thread has left the barrier", func() bool { return strings.Contains(reportContent(t, stat), ") S ") })
	}
	return pid, filepath.Base(link)
}

func ptPmpReal(t *testing.T, args ...string) string {
	t.Helper()
	testproc.SkipIfShort(t, "pt-pmp")
	got := runCommand(t, exec.Command("pt-pmp", args...))
	if got.status != 0 {
		t.Fatalf("pt-pmp, from percona-toolkit: %+v", got)
	}
	return got.stdout
}

func TestPtPmpAgreesWithTheRealOne(t *testing.T) {
	t.Parallel()
	const dump = `Thread 2 (Thread 0x7f70 (LWP 18) "worker"):
#0  0x00007f703e4f2532 in pthread_cond_wait@@GLIBC_2.3.2 () from /lib/libpthread.so.0
#1  0x000056060f171211 in Pool<Job>::work(int) () at /src/pool.cc:9
#2  0x00007f703e4f2533 in ?? () from /lib/libstdc++.so.6
Thread 1 (Thread 0x7f71 (LWP 7) "app"):
#0  0x00007f703e4f2534 in poll () from /lib/libc.so.6
#1  0x000056060f171312 in main (argc=1) at a.c:21
`
	path := reportFile(t, "dump", dump+dump+"Thread 1 (LWP 7):\n#0  0x000056060f171312 in main () at a.c:21\n")
	for _, args := range [][]string{{path}, {"-l", "1", path}, {"--lines=2", path, path}} {
		reportExpect(t, run(t, append([]string{"pt-pmp"}, args...)...), 0, ptPmpReal(t, args...), "")
	}
}

func TestPtPmpOnFiles(t *testing.T) {
	t.Parallel()
	dump := reportFile(t, "dump", reportDump)
	const worker = "      1 read(libc.so.6),avoid_lock(a.c:9),main\n"
	link := filepath.Join(t.TempDir(), "pt-pmp")
	if err := os.Symlink(testproc.Pmprof(t), link); err != nil {
		t.Fatal(err)
	}
	reportExpect(t, runCommand(t, exec.Command(link, "-d", "eu", "--readnever", dump)), 0, worker+"      1 main\n", "")
	reportExpect(t, run(t, "pt-pmp", "-t", "^99,^8{1,2}$", dump), 0, worker, "")
	reportExpect(t, run(t, "pt-pmp", "-t", "*", dump), 0, worker+"      1 main\n", "")
	reportExpect(t, run(t, "pt-pmp", "-t", "99", dump), 0, "", "--tids matched no thread")
	reportExpect(t, run(t, "pt-pmp", "/nowhere"), 1, "", "no such file")
	for _, flag := range []string{"-i0", "-s-1", "-sinf", "-l-1", "-dperf", "-t("} {
		if got := run(t, "pt-pmp", flag, dump); got.status != statusMisuse {
			t.Errorf("%s: %+v", flag, got)
		}
	}
}

func TestPtPmpLive(t *testing.T) {
	t.Parallel()
	pid, name := ptPmpTarget(t)
	expect := func(got result, count int) {
		t.Helper()
		date, lines, _ := strings.Cut(got.stdout, "\n")
		stack := regexp.MustCompile(fmt.Sprintf(`(?m)^%7d .*,Map::insert\(parked.cc:22\),avoid_lock\(parked.cc:26\),construct_tree\(`, count))
		if _, err := time.Parse(time.UnixDate, date); got.status != 0 || err != nil || !stack.MatchString(lines) {
			t.Errorf("want a count of %d: %+v", count, got)
		}
	}
	expect(run(t, "pt-pmp", "-b", name, "-i", "3", "-s", "0.01"), 3)

	saved := filepath.Join(t.TempDir(), "samples")
	if got := run(t, "pt-pmp", "-b", name+"x", "-k", saved); got.status != 1 || !os.IsNotExist(os.Remove(saved)) {
		t.Errorf("a run that never began: %+v", got)
	}
	expect(run(t, "pt-pmp", "-p", pid, "-i", "2", "-k", saved), 2)
	expect(run(t, "pt-pmp", "-p", pid, "-k", saved), 3)
	if got := ptPmpReal(t, saved); !regexp.MustCompile(`(?m)^      3 .*handler\(parked.cc:34\)`).MatchString(got) {
		t.Errorf("the real pt-pmp makes this of the saved samples:\n%s", got)
	}
}
