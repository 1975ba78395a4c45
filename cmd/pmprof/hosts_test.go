package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"pmprof/internal/testproc"
)

// runAfter runs pmprof after a shell script that has changed its mounts, and nobody else's.
func runAfter(t *testing.T, script string, args ...string) result {
	t.Helper()
	return runCommand(t, exec.Command("unshare", slices.Concat([]string{"--mount", "sh", "-ec", script + ` "$@"`, "sh", testproc.Pmprof(t)}, args)...))
}

func TestHostsThatLackASystemCall(t *testing.T) {
	testproc.SkipIfShort(t, "several seconds")
	t.Parallel()
	p, pid := startTarget(t, "hazards.c", "restless")
	deny := testproc.Build(t, "testdata/deny.c")
	for call, want := range map[string]string{"waitid": `waitid .*Linux 4\.7`, "process_vm_readv": `process_vm_readv fails here`} {
		expectRun(t, runCommand(t, exec.Command(deny, call, testproc.Pmprof(t), "dump", "-p", pid, "--engine", "snapshot")), 1, `^$`, want)
		expectRun(t, runCommand(t, exec.Command(deny, call, testproc.Pmprof(t), "doctor")), 0, `warn +kernel .*`+want, `^$`)
	}
	if stops := testproc.ParseCounts(p.Ask(""))["switches"]; stops != 0 {
		t.Errorf("it was stopped %d times", stops)
	}
}

func TestHostsThatLackOrHideFiles(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	t.Parallel()
	_, pid := startTarget(t, "hazards.c", "poller")
	const bare = `mount -t tmpfs none /proc/$$/task/$$; exec`
	expectRun(t, runAfter(t, bare, "dump", "-p", pid, "--engine", "snapshot"), 1, `^$`, `has no /proc/PID/task/TID/syscall`)
	expectRun(t, runAfter(t, bare, "dump", "-p", pid, "--children"), 1, `^$`, `has no /proc/PID/task/TID/children; .*CONFIG_PROC_CHILDREN`)
	expectRun(t, runAfter(t, bare, "doctor"), 1, `warn +kernel .*TID/syscall(?s:.*)warn +kernel .*TID/children`, ``)

	const asNobody = `exec setpriv --reuid 65534 --regid 65534 --clear-groups`
	expectRun(t, runAfter(t, `mount -t proc -o hidepid=2 proc /proc; `+asNobody, "dump", "-p", pid), 1, `^$`, `it exists, but /proc is mounted with hidepid`)
	expectRun(t, runAfter(t, asNobody+` --inh-caps +sys_ptrace --ambient-caps +sys_ptrace`, "dump", "-p", pid), 1, `^$`, `also grant CAP_DAC_READ_SEARCH`)

	const frozen = `top=$(findmnt -nf -t cgroup2 -o TARGET); mount -t tmpfs none $top; echo 1 >$top/cgroup.freeze; exec`
	expectRun(t, runAfter(t, frozen, "dump", "-p", pid, "--engine", "gdb"), 1, `^$`, `its control group /sys/fs/cgroup\S* is frozen`)

	const hiddenSymbols = `mount --bind /dev/null /proc/kallsyms; exec`
	expectRun(t, runAfter(t, hiddenSymbols, "dump", "-p", pid, "--kernel-frames"), 0, `do_epoll_wait_\[k\]`, ``) // /proc names a sleeper's.
	_, pid = startTarget(t, "hazards.c", "restless")
	expectRun(t, runAfter(t, hiddenSymbols, "record", "-n", "20", "-p", pid, "--kernel-frames"), 0, `restless`, `no kernel frames: the kernel hides its symbols`)
}

func TestWithoutPrivilegeAutoFallsBack(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	t.Parallel()
	p := testproc.StartCommand(t, asNobody(testproc.Build(t, testproc.Source("hazards.c")), "busy-poller"))
	p.Line()
	pid, pmprof := strconv.Itoa(p.PID), testproc.Pmprof(t)
	const cause = `the kernel engine cannot serve: it needs root, or the capabilities CAP_BPF and CAP_PERFMON`
	expectRun(t, runCommand(t, asNobody(pmprof, "dump", "-p", pid, "--engine", "kernel")), 1, `^$`, cause)
	expectRun(t, runCommand(t, asNobody(pmprof, "doctor", "-p", pid)), 0, `warn +process \d+ +the snapshot engine serves it; `+cause, `^$`)

	// A process that bars us has not exited, and what was sampled until then is written.
	b := startInBackground(t, asNobody(pmprof, "record", "-p", pid, "-s", openRule(t)))
	p.Ask("undumpable")
	expectRun(t, b.result(), 1, `busy_poller`, `snapshot engine; ended because of an error(?s:.*)process \d+ can no longer be sampled: .*not dumpable`)
}

// openRule is firstSampleRule where any user can read it.
func openRule(t *testing.T) string {
	path := filepath.Join(openFolder(t), "first.lua")
	if err := os.WriteFile(path, []byte(reportContent(t, firstSampleRule(t))), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestKernelEngineInsideAContainer(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	t.Parallel()
	startTarget(t, "hazards.c", "busy-poller")
	const script = `"$1" 1 >/dev/null & exec "$0" record --engine kernel --processes --children -p $! -n 30`
	got := runCommand(t, exec.Command("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script,
		testproc.Pmprof(t), testproc.Build(t, testproc.Source("split.c"))))
	expectRun(t, got, 0, `^((split|sh)\D+2\b.*\n)+$`, `30 rounds`)
	expectRun(t, got, 0, `;main;`, ``)
}

func TestNothingIsLeftInTheKernelAfterAKill(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	t.Parallel()
	_, pid := startTarget(t, "split.c", "300")
	b := startSampling(t, "-p", pid, "--engine", "kernel")
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", b.Process.Pid))
	var held strings.Builder
	for _, file := range files {
		info, _ := os.ReadFile(file)
		held.Write(info)
	}
	objects := regexp.MustCompile(`(prog|map)_id:\s+(\d+)`).FindAllStringSubmatch(held.String(), -1)
	if len(objects) < 9 {
		t.Fatalf("it holds only %v", objects)
	}
	_ = b.Process.Signal(syscall.SIGKILL)
	testproc.Eventually(t, "its programs and maps are gone", func() bool {
		time.Sleep(50 * time.Millisecond)
		return !slices.ContainsFunc(objects, func(object []string) bool {
			id, _ := strconv.Atoi(object[2])
			if object[1] == "prog" {
				next, _ := ebpf.ProgramGetNextID(ebpf.ProgramID(id - 1))
				return int(next) == id
			}
			next, _ := ebpf.MapGetNextID(ebpf.MapID(id - 1))
			return int(next) == id
		})
	})
}

// The run's time passes while it is suspended, before it has taken a round.
func TestRunThatIsSuspendedWhileGDBLoadsEnds(t *testing.T) {
	t.Parallel()
	_, pid := startTarget(t, "hazards.c", "poller")
	b := &background{Cmd: exec.Command(testproc.Pmprof(t), "record", "-p", pid, "--engine", "gdb", "-d", "0.1")}
	b.Stdout, b.Stderr, b.SysProcAttr = &b.stdout, &b.stderr, &syscall.SysProcAttr{Setpgid: true}
	if err := b.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = b.Process.Kill() }()
	testproc.Eventually(t, "gdb starts", func() bool {
		return slices.ContainsFunc(childrenOf(b.Process.Pid), func(child int) bool {
			command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", child))
			return strings.Contains(string(command), "--interpreter")
		})
	})
	_ = b.Process.Signal(syscall.SIGTSTP)
	testproc.Eventually(t, "pmprof is stopped", func() bool { return processState(b.Process.Pid) == "T" })
	time.Sleep(200 * time.Millisecond)
	_ = b.Process.Signal(syscall.SIGCONT)
	testproc.Eventually(t, "pmprof ends", func() bool { return processState(b.Process.Pid) == "Z" })
	expectRun(t, b.result(), 0, `await_events`, `the time was up`)
}
