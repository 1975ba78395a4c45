package main

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

func TestDoctorGivesTheQuotaOfTheProcess(t *testing.T) {
	t.Parallel()
	p, pid := startTarget(t, "split.c")
	group := testproc.NewGroup(t, "cpu")
	group.Limit(0.05)
	group.Add(p.PID)
	testproc.Eventually(t, "it has been throttled", func() bool { return !strings.Contains(group.Read("cpu.stat"), "nr_throttled 0") })
	want := `warn +CPU quota +process ` + pid + ` may use 0.05 CPUs, with the rest of ` + group.Folder + `, which has run out in \d+ of \d+ periods`
	expectRun(t, run(t, "doctor", "-p", pid, "--gdb", "none"), 0, want, `^$`)
}

func TestDoctorSumsUpStrippedModules(t *testing.T) {
	testproc.SkipIfShort(t, "3 seconds")
	t.Parallel()
	var libraries []string
	for i := range 12 {
		libraries = append(libraries, testproc.Build(t, testproc.Source("plugin.c"), "-shared", "-fPIC", "-s", fmt.Sprint("-DNAME=plugin", i)))
	}
	cmd := exec.Command(testproc.Build(t, testproc.Source("split.c")))
	cmd.Env = []string{"LD_PRELOAD=" + strings.Join(libraries, " ")}
	p := testproc.StartCommand(t, cmd)
	p.Line()
	got := run(t, "doctor", "-p", strconv.Itoa(p.PID), "--gdb", "none")
	expectRun(t, got, 0, `warn +(9|10|11) more +stripped too: .*plugin.*, and others\n`, `^$`)
	if lines := strings.Count(got.stdout, "stripped, so"); lines != 3 {
		t.Errorf("%d modules have lines of their own", lines)
	}
}
