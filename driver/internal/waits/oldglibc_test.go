package waits_test

import (
	"path/filepath"
	"strings"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// oldGlibc returns the flags that link a program against an old glibc, and have it run with that.
func oldGlibc(t *testing.T, version string) []string {
	root := filepath.Join(testproc.Conda(t, "sysroot_linux-64="+version), "x86_64-conda-linux-gnu", "sysroot")
	libraries := filepath.Join(root, "lib64")
	return []string{
		"--sysroot=" + root, "-B" + filepath.Join(root, "usr", "lib64"), "-L" + libraries, "-L" + filepath.Join(root, "usr", "lib64"),
		"-Wl,-rpath," + libraries, "-Wl,--dynamic-linker," + filepath.Join(libraries, "ld-linux-x86-64.so.2"),
	}
}

func TestOldGlibc(t *testing.T) {
	for _, version := range []string{"2.17", "2.28"} {
		t.Run(version, func(t *testing.T) {
			program := testproc.Build(t, "testdata/waits.c", oldGlibc(t, version)...)
			p := startTarget(t, program)
			p.expectDump(t, driver.Snapshot, glibcWaits)
			p.expectIdlePool(t)
		})
	}
}

// expectIdlePool checks the threads of a pool, some of which expect the same value in their futex as a mutex's waiter.
func (p target) expectIdlePool(t *testing.T) {
	var classifier waiting.Classifier
	idle := 0
	eachRound(t, driver.Options{PIDs: []int{p.pid}, Rounds: 1}, func(round stacks.Round) {
		for _, s := range round.Samples {
			if strings.HasPrefix(s.Thread.Name, "pool") && describe(s.Wait) == "condition futex work" && classifier.Class(&s) == waiting.Idle {
				idle++
			}
		}
	})
	if idle != 3 {
		t.Errorf("%d of the pool's 3 threads are idle", idle)
	}
}
