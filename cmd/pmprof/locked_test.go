package main

import (
	"bytes"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"pmprof/internal/testproc"
)

// The stall lasts until the test ends, so a command that waited for it would never return.
func TestCommandsAnswerWhileTheAddressSpaceIsLocked(t *testing.T) {
	t.Parallel()
	testproc.SkipIfShort(t, "root")
	// The program is static, since a uprobe in a library that it shared would block every fork on the host.
	p := testproc.Start(t, testproc.Build(t, testproc.Source("hungmap.c"), "-static"), t.TempDir(), "65534")
	pid := strconv.Itoa(p.PID)
	p.Ask("stall")
	testproc.Eventually(t, "a thread holds the lock", func() bool {
		stack, _ := exec.Command("sh", "-c", "cat /proc/"+pid+"/task/*/stack").Output()
		return bytes.Contains(stack, []byte("fuse_file_mmap"))
	})
	pmprof := testproc.Pmprof(t)
	const mapper = `(?s)disk\): [^\n]*mapper.*waits in mmap[^\n]*\n +\[address space locked\]\n`
	for name, c := range map[string]struct {
		cmd    *exec.Cmd
		stdout string
	}{
		"kernel":   {exec.Command(pmprof, "dump", "-p", pid), mapper + `.*fuse_file_mmap_\[k\]`},
		"snapshot": {exec.Command(pmprof, "dump", "-p", pid, "--engine", "snapshot"), mapper + `.*fuse_file_mmap_\[k\]`},
		"gdb":      {exec.Command(pmprof, "dump", "-p", pid, "--engine", "gdb"), mapper + `.*fuse_file_mmap_\[k\]`},
		"no root":  {asNobody(pmprof, "dump", "-p", pid), mapper + ` +\w+_\[k\]`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			began := time.Now()
			expectRun(t, runCommand(t, c.cmd), 0, c.stdout, "its address space is locked")
			t.Log("answered in", time.Since(began))
		})
	}
	t.Run("doctor", func(t *testing.T) {
		t.Parallel()
		expectRun(t, run(t, "doctor", "-p", pid), 0, "its address space is locked", "")
	})
}
