package main

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pmprof/internal/testproc"
)

var (
	faultScale = flag.Bool("kills", false, "make 200 kills under the gdb engine and 1,000 under the snapshot engine")
	soakTime   = flag.Duration("soak", time.Second, "how long TestSoak mixes faults; each comes at least once")
)

func childrenOf(pid int) (children []int) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, file := range files {
		text, _ := os.ReadFile(file)
		for _, field := range strings.Fields(string(text)) {
			child, _ := strconv.Atoi(field)
			children = append(children, child)
		}
	}
	return children
}

// campaign strikes runs of pmprof at random moments, and checks the process after each.
type campaign struct {
	t      *testing.T
	random *rand.Rand
	engine string
	victim *testproc.Process
	// seen holds the victim's counts after the last fault, and tally what the campaign has met.
	seen, tally map[string]int
}

// strike is one run that is about to meet its fault.
type strike struct {
	pmprof *os.Process
	// helpers are its gdb and its guard, held by pidfd so that no other process is hit.
	gdb, helpers []*os.Process
	output       *os.File
	// sampling is closed at the first sample.
	sampling chan struct{}
}

func (s strike) signalGDB(signal syscall.Signal) {
	for _, gdb := range s.gdb {
		_ = gdb.Signal(signal)
	}
}

var faults = map[string]func(c *campaign, s strike){
	"kill pmprof":  func(_ *campaign, s strike) { _ = s.pmprof.Kill() },
	"SIGINT":       func(_ *campaign, s strike) { _ = s.pmprof.Signal(syscall.SIGINT) },
	"SIGHUP":       func(_ *campaign, s strike) { _ = s.pmprof.Signal(syscall.SIGHUP) },
	"close stdout": func(_ *campaign, s strike) { _ = s.output.Close() },
	"kill both": func(_ *campaign, s strike) {
		s.signalGDB(syscall.SIGKILL)
		_ = s.pmprof.Kill()
	},
	"kill gdb": func(c *campaign, s strike) {
		s.signalGDB(syscall.SIGKILL)
		c.pause(20 * time.Millisecond)
		_ = s.pmprof.Signal(syscall.SIGTERM)
	},
	"hang gdb": func(_ *campaign, s strike) {
		s.signalGDB(syscall.SIGSTOP)
		_ = s.pmprof.Signal(syscall.SIGTERM)
	},
	"Ctrl-Z": func(c *campaign, s strike) {
		_ = s.pmprof.Signal(syscall.SIGTSTP)
		testproc.Eventually(c.t, "pmprof is stopped", func() bool { return processState(s.pmprof.Pid) == "T" })
		c.victim.AssertUnharmed()
		_ = s.pmprof.Kill()
	},
	"stop the process": func(c *campaign, s strike) {
		<-s.sampling // gdb can swallow a SIGSTOP while it attaches
		_ = syscall.Kill(c.victim.PID, syscall.SIGSTOP)
		stopped := func() bool { return processState(c.victim.PID) == "T" }
		testproc.Eventually(c.t, "the process is stopped", stopped)
		c.pause(100 * time.Millisecond)
		_ = s.pmprof.Kill()
		c.awaitEnd(s)
		testproc.Eventually(c.t, "the process is still stopped", stopped)
		_ = syscall.Kill(c.victim.PID, syscall.SIGCONT)
	},
}

func newCampaign(t *testing.T, engine, flag string, jobs ...string) *campaign {
	victim := testproc.Start(t, testproc.Build(t, testproc.Source("victim.c"), flag), jobs...)
	c := &campaign{t, rand.New(rand.NewPCG(7, 8)), engine, victim, victim.Counts(), map[string]int{}}
	t.Cleanup(func() { t.Logf("%s engine: %v; the process counted %v", engine, c.tally, c.seen) })
	return c
}

func (c *campaign) pause(most time.Duration) { time.Sleep(time.Duration(c.random.Int64N(int64(most)))) }

func (c *campaign) run(fault string) {
	t := c.t
	output, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	cmd := exec.Command(testproc.Pmprof(t), "record", "-p", strconv.Itoa(c.victim.PID), "--engine", c.engine, "-F", "2000", "--max-pause", "100%", "-s", firstSampleRule(t))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // an orphaned process group would ignore Ctrl-Z
	first := &firstWrite{new(bytes.Buffer), make(chan struct{})}
	cmd.Stdout, cmd.Stderr = input, first
	if err := cmd.Start(); input.Close() != nil || err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	// One fault in five comes at any time; the others wait until a thread is traced, or sampled.
	if late := c.random.IntN(5) > 0; late && c.engine == "kernel" {
		<-first.seen
	} else if late {
		testproc.Eventually(t, "a thread is traced", func() bool { return testproc.Harm(c.victim.PID) != nil })
	}
	c.pause(300 * time.Millisecond)
	s := strike{pmprof: cmd.Process, output: output, sampling: first.seen}
	for _, pid := range childrenOf(cmd.Process.Pid) {
		helper, _ := os.FindProcess(pid)
		if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.Contains(string(command), "--interpreter") {
			s.gdb = append(s.gdb, helper)
		}
		s.helpers = append(s.helpers, helper)
	}
	defer func() {
		if t.Failed() {
			t.Logf("the fault was %q", fault)
		}
	}()
	faults[fault](c, s)
	c.awaitEnd(s)
	c.check(fault)
}

func (c *campaign) awaitEnd(s strike) {
	for _, process := range append(s.helpers, s.pmprof) {
		testproc.Eventually(c.t, "pmprof and its helpers have ended", func() bool {
			return process.Signal(syscall.Signal(0)) != nil || processState(process.Pid) == "Z"
		})
	}
}

// check allows only the documented harm: an attached gdb that is killed takes along the signals that it
// was handling, and may kill a child that was being born. And a SIGCHLD that comes while the parent thread
// is traced can wake another thread.
func (c *campaign) check(fault string) {
	c.victim.AssertUnharmed()
	counts := testproc.ParseCounts(c.victim.Ask("settle"))
	c.tally[fault]++
	gdbKilled := c.engine == "gdb" && (strings.Contains(fault, "gdb") || fault == "kill both")
	for _, harm := range []string{"lost", "stray", "failed", "continued", "interrupted"} {
		more := counts[harm] - c.seen[harm]
		switch {
		case more == 0, (harm == "continued" || harm == "interrupted") && (c.engine == "gdb" || fault == "stop the process"):
		case gdbKilled && harm != "stray":
			c.tally[harm+" with gdb"] += more
		case harm == "interrupted" && c.engine == "snapshot" && counts["forks"] > 0:
			c.tally["interrupted beside forks"] += more
		default:
			c.t.Errorf("%s: %d %s", fault, more, harm)
		}
	}
	c.seen = counts
	if c.t.Failed() {
		c.t.FailNow()
	}
}

func TestKillsUnderTheGDBEngine(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "10 seconds")
	c := newCampaign(t, "gdb", "-O2", "spin", "spin", "sigwait", "epoll")
	for i := range map[bool]int{false: 10, true: 200}[*faultScale] {
		c.run([]string{"kill pmprof", "kill gdb"}[i%2])
	}
}

func TestKillsUnderTheSnapshotEngine(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "10 seconds")
	c := newCampaign(t, "snapshot", "-O2", "usr1", "trap", "sigwait")
	for range map[bool]int{false: 15, true: 1000}[*faultScale] {
		c.run("kill both")
	}
}

func TestSoak(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root, and 10 seconds")
	storm := []string{"usr1", "sigint", "sigwait", "threads", "forks", "dlopens", "epoll"}
	for name, victim := range map[string]struct {
		engine, flag string
		jobs         []string
	}{
		"kernel":         {"kernel", "-O2", append(storm, "trap", "sandboxed")},
		"snapshot":       {"snapshot", "-O2", append(storm, "trap")},
		"sandboxed":      {"snapshot", "-O2", []string{"sandboxed", "sandboxed", "usr1"}},
		"frame pointers": {"snapshot", "-fno-omit-frame-pointer", []string{"usr1", "epoll", "epoll-alloca", "sigwait", "threads", "dlopens"}},
		"gdb":            {"gdb", "-O2", storm},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCampaign(t, victim.engine, victim.flag, victim.jobs...)
			for end := time.Now().Add(*soakTime); time.Now().Before(end); {
				for fault := range faults {
					// Such a filter kills a process for anybody's stop.
					if fault != "stop the process" || !slices.Contains(victim.jobs, "sandboxed") {
						c.run(fault)
					}
				}
			}
		})
	}
}
