package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"pmprof/internal/testproc"
)

var (
	idleProcesses = flag.Int("idle", 30, "how many idle processes the tests of --all start")
	testDisk      = flag.String("disk", "", "a block device that the tests of --all may overwrite, in place of a file")
)

// host is a shell in a pid namespace of its own, so that --all sees nothing else. A guest is such a place already.
type host struct {
	t     testing.TB
	shell *testproc.Process
}

func newHost(t testing.TB) host {
	testproc.SkipIfShort(t, "root")
	cmd := exec.Command("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh")
	if os.Getenv("PMPROF_GUEST") != "" {
		cmd = exec.Command("sh")
	}
	cmd.Stderr = os.Stderr
	return host{t, testproc.StartCommand(t, cmd)}
}

func (h host) start(role string, flags ...string) {
	h.shell.Ask(testproc.Build(h.t, testproc.Source("tenant.c"), flags...) + " " + role + " &")
}

// pmprof returns the stdout and stderr of a run.
func (h host) pmprof(args string) string {
	output := filepath.Join(h.t.TempDir(), "output")
	h.shell.Ask(fmt.Sprintf("(%s %s >%s 2>&1; echo status $? >>%[3]s) </dev/null & echo", testproc.Pmprof(h.t), args, output))
	finished := regexp.MustCompile(`status \d+\n$`)
	for deadline := time.Now().Add(5 * time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if text, _ := os.ReadFile(output); finished.Match(text) {
			return string(text)
		}
	}
	h.t.Fatal("pmprof does not end")
	return ""
}

func expectText(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("no %s in:\n%s", pattern, text)
		}
	}
}

func TestAllNamesTheCulpritsOfAHost(t *testing.T) {
	container := testproc.NewGroup(t, "cpu")
	container.Limit(0.05)
	h := newHost(t)
	h.start(fmt.Sprint("idle ", *idleProcesses, " 1"))
	h.start("pileup")
	h.start("writer " + cmp.Or(*testDisk, filepath.Join(t.TempDir(), "data")))
	h.start("hog")
	h.start("capped")
	h.shell.Ask("echo $! >" + container.Folder + "/cgroup.procs; echo")

	activity := h.pmprof("record --all -n 150 --gdb none -f activity")
	t.Log(activity)
	const some, none, either = ` +\d+\.\d+`, ` +-`, ` +\S+`
	expectText(t, strings.Join(strings.SplitN(activity, "\n", 25)[:8], "\n"),
		`^ +total +share +cpu +runnable +throttled +disk +locked +blocked$`,
		some+either+none+none+none+either+`  hog \(`,
		some+none+none+either+`  capped \(`,
		none+some+none+either+`  writer \(`,
		` 8\.00`+either+`  pileup \(`)
	expectText(t, activity, `kernel engine`, `^status 0$`)
	if regexp.MustCompile(`(pmprof|idle|kthreadd) \(`).MatchString(activity) {
		t.Error("the table has pmprof itself, or an idle process")
	}
	dump := h.pmprof("dump --all --gdb none")
	expectText(t, dump, `^8 threads, blocked: pileup`, `held by pileup`, `, idle: idle \(`, `^status 0$`)
	if strings.Contains(dump, ", stopped: ") {
		t.Errorf("no thread is stopped or frozen, but:\n%s", dump)
	}

	saved := filepath.Join(t.TempDir(), "all.pmprof")
	h.pmprof("record --all -n 50 --gdb none --save " + saved)
	folded := run(t, "report", saved, "--waits", "--gdb", "none").stdout
	expectText(t, folded, `;main;spin;\[throttled\] \d+$`)
	if os.Getenv("PMPROF_GUEST") != "" {
		expectText(t, folded, `^\[kernel thread\];.*kthread_\[k\];.*worker_thread_\[k\]`)
	}
}

func TestAllCountsAProcessThatItCannotRead(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("only x86-64 runs 32-bit programs here")
	}
	h := newHost(t)
	h.start("hog", "-m32")
	h.start("pileup")
	expectText(t, h.pmprof("record --all -n 5 --gdb none"), `^\[32-bit process\] 5$`, `;queue_up;.* 40$`, `^status 0$`)
}

func TestGroupsFailWithoutTheKernelEngine(t *testing.T) {
	group := testproc.NewGroup(t, "pids")
	expectRun(t, runCommand(t, asNobody(testproc.Pmprof(t), "dump", "--cgroup", group.Folder)), 1, `^$`, `the kernel engine cannot serve: it needs root`)
	expectRun(t, run(t, "dump", "--cgroup", group.Folder, "-p", "1"), 2, `^$`, `name one thing to sample`)
}

// BenchmarkAllOnAnIdleHost gives the cost of --all once every thread has been read, with one thread that spins.
func BenchmarkAllOnAnIdleHost(b *testing.B) {
	const startUp = 10 * time.Second
	for _, c := range []struct {
		processes int
		flags     string
	}{{200, ""}, {2000, ""}, {2000, " --every 5s"}} {
		b.Run(fmt.Sprint(c.processes, " processes of 10 threads", c.flags), func(b *testing.B) {
			h := newHost(b)
			h.start(fmt.Sprint("idle ", c.processes, " 10"))
			h.start("hog")
			output := filepath.Join(b.TempDir(), "all.folded")
			pid := h.shell.Ask(testproc.Pmprof(b) + " record --all -F 19" + c.flags + " -o " + output + " </dev/null 2>/dev/null & echo $!")
			time.Sleep(startUp)
			ask := func(command string) float64 {
				number, err := strconv.ParseFloat(h.shell.Ask(strings.ReplaceAll(command, "PID", pid)), 64)
				if err != nil {
					b.Fatal("pmprof has ended: ", err)
				}
				return number
			}
			const cpuTime = `cat /proc/PID/task/*/schedstat | awk '{ sum += $1 } END { print sum }'`
			before, began := ask(cpuTime), time.Now()
			time.Sleep(10 * time.Second)
			b.ReportMetric((ask(cpuTime)-before)/float64(time.Since(began)), "cores")
			b.ReportMetric(ask(`awk '/VmHWM/ { print $2 }' /proc/PID/status`)/1000, "MB")
		})
	}
}
