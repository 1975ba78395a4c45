package driver_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// bothVersions runs a test in a hierarchy of each version of control groups that is mounted.
func bothVersions(t *testing.T, test func(t *testing.T, hierarchy string)) {
	for _, hierarchy := range []string{"pids", "unified"} {
		t.Run(hierarchy, func(t *testing.T) { test(t, hierarchy) })
	}
}

func TestGroupIsFollowedAsProcessesComeAndGo(t *testing.T) {
	bothVersions(t, func(t *testing.T, hierarchy string) {
		group, other := testproc.NewGroup(t, hierarchy), testproc.NewGroup(t, hierarchy)
		mover, stranger := start(t, "tenant.c", "mover"), start(t, "tenant.c", "pileup")
		group.Add(mover.PID)
		other.Add(stranger.PID)
		r := begin(t, driver.Options{Cgroup: group.Folder, GDB: "none"})
		r.await(10, "^mover: .*;move;inside$")

		// A move within the group changes nothing, and a shell that joins it is followed into its children.
		group.Below("inner").Add(mover.PID)
		shell := testproc.Start(t, "sh", "-c", `echo ready; read line; "$0" hog; :`, build(t, "tenant.c"))
		group.Add(shell.PID)
		shell.Ask("go")
		r.await(10, "^hog: .*;main;spin$")
		r.await(10, "^mover: .*;move;inside$")

		other.Add(mover.PID)
		mover.Ask("go")
		// This one is gone before pmprof next looks at the group.
		brief := testproc.Start(t, "sh", "-c", `echo ready; read line; echo $$ >"$1/cgroup.procs"; exec "$0" capped`, build(t, "tenant.c"), other.Folder)
		group.Add(brief.PID)
		r.await(20, "^hog: ")
		brief.Ask("go")
		brief.Ends()
		_ = syscall.Kill(brief.PID, syscall.SIGKILL)
		r.await(50, "^hog: ")
		if got := r.soFar(); got.count("outside|^pileup|^capped") > 0 {
			t.Errorf("samples from outside the group:\n%v", got)
		}

		group.Add(mover.PID)
		r.await(10, "^mover: .*;move;outside$")
	})
}

func TestUnitIsAwaitedAndItsEndIsTold(t *testing.T) {
	slice := testproc.NewGroup(t, "systemd")
	name := fmt.Sprint("pmprof-test-", os.Getpid())
	if _, err := driver.Open(driver.Options{Unit: name}); err == nil || !strings.Contains(err.Error(), "no such control group") {
		t.Errorf("Open gave %v", err)
	}
	exits := make(chan stacks.Process, 4)
	r := begin(t, driver.Options{Unit: name, AwaitGroup: true, GDB: "none", Exited: func(p stacks.Process) { exits <- p }})
	unit := slice.Below(name + ".service")
	for range 2 {
		p := start(t, "tenant.c", "pileup")
		unit.Add(p.PID)
		r.await(10, "^pileup: .*;queue_up")
		p.Ends()
		_ = syscall.Kill(p.PID, syscall.SIGKILL)
		testproc.Eventually(t, "its end is told", func() bool { return len(exits) > 0 })
		if exited := <-exits; exited.PID != p.PID {
			t.Errorf("%+v has exited", exited)
		}
	}
}

func TestGroupNeedsTheKernelEngine(t *testing.T) {
	if _, err := driver.Open(driver.Options{All: true, Engine: driver.Snapshot}); err == nil || !strings.Contains(err.Error(), "only the kernel engine") {
		t.Errorf("Open gave %v", err)
	}
}

func TestRunnableThreadsOfAGroupWithoutQuotaLeftAreThrottled(t *testing.T) {
	all := testproc.NewGroup(t, "cpu")
	if all.Read("cgroup.controllers") != "" {
		if err := os.WriteFile(all.Folder+"/cgroup.subtree_control", []byte("+cpu"), 0); err != nil {
			t.Fatal(err)
		}
	}
	// Each group has two threads on one CPU, so one of them is runnable whatever the quota.
	for role, cpus := range map[string]float64{"capped": 0.02, "hog": 100} {
		group := all.Below(role)
		group.Limit(cpus)
		for range 2 {
			p := testproc.StartCommand(t, exec.Command("taskset", "1", build(t, "tenant.c"), role))
			p.Line()
			group.Add(p.PID)
		}
	}
	r := begin(t, driver.Options{Cgroup: all.Folder, GDB: "none"})
	count := func(role string, activity stacks.Activity) int {
		samples := r.soFar().matching("^" + role + ": .*;spin$").samples
		return len(slices.DeleteFunc(samples, func(s stacks.Sample) bool { return s.Activity != activity }))
	}
	r.await(200, "^capped: ")
	r.stop()
	t.Logf("capped: %d throttled, %d runnable, %d on a CPU", count("capped", stacks.Throttled), count("capped", stacks.Runnable), count("capped", stacks.OnCPU))
	if count("capped", stacks.Throttled) == 0 || count("hog", stacks.Throttled) != 0 || count("hog", stacks.Runnable) == 0 {
		t.Errorf("hog: %d throttled, %d runnable", count("hog", stacks.Throttled), count("hog", stacks.Runnable))
	}
}
