package driver_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pmprof/driver"
	"pmprof/internal/testproc"
)

func TestAnOldNameLeadsToTheNewOne(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "mariadbd")
	if err := os.Symlink(testproc.Build(t, "testdata/values.c"), program); err != nil {
		t.Fatal(err)
	}
	testproc.Start(t, program, "sleep")
	// The machine may run a mysqld of its own.
	if pid, err := driver.FindProcess("mysqld", true); pid == 0 && !strings.Contains(err.Error(), "use --name mariadbd") {
		t.Error(err)
	}
}

func TestFollowTakesTheParentOfProcessesWithOneName(t *testing.T) {
	t.Parallel()
	name := fmt.Sprint("forks", os.Getpid())
	shell := filepath.Join(t.TempDir(), name)
	if err := os.Symlink("/bin/sh", shell); err != nil {
		t.Fatal(err)
	}
	p := testproc.Start(t, shell, "-c", "(echo ready; read line); :")
	got := sample(t, driver.Options{Follow: name, Engine: driver.Snapshot, Rounds: 1})
	if len(got.samples) != 1 || got.samples[0].Thread.PID != p.PID {
		t.Errorf("samples:\n%v", got)
	}
}
