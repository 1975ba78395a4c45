package driver_test

import (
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
