package python_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"pmprof/internal/testproc"
)

// BenchmarkCost gives pmprof's CPU time with Python's frames, over that without. For the latter it samples a copy of the
// interpreter that lacks the symbol by which it is recognised. gdb is left out, since it would add the same to both.
func BenchmarkCost(b *testing.B) {
	image, err := os.ReadFile(debianPython)
	if err != nil {
		b.Fatal(err)
	}
	disguised := filepath.Join(b.TempDir(), "python3.11")
	if err := os.WriteFile(disguised, bytes.ReplaceAll(image, []byte("Py_GetVersion\x00"), []byte("Py_GetVersioN\x00")), 0o700); err != nil {
		b.Fatal(err)
	}
	for _, engine := range []string{"kernel", "snapshot"} {
		var with, without time.Duration
		b.Run(engine+"/native", func(b *testing.B) { without = cpuTime(b, disguised, engine, false) })
		b.Run(engine+"/python", func(b *testing.B) {
			with = cpuTime(b, debianPython, engine, true)
			b.ReportMetric(float64(with)/float64(without), "times-native")
		})
	}
}

func cpuTime(b *testing.B, python, engine string, wantPython bool) time.Duration {
	b.Setenv("PYTHONHOME", "/usr")
	p := testproc.Start(b, python, "testdata/busy.py")
	cmd := exec.Command(testproc.Pmprof(b), "record", "-p", strconv.Itoa(p.PID), "--engine", engine, "--gdb", "none", "-n", "1000", "--max-pause", "100%")
	var summary strings.Builder
	cmd.Stderr = &summary
	out, err := cmd.Output()
	if err != nil || bytes.Contains(out, []byte(";layer_24;layer_25")) != wantPython {
		b.Fatalf("%v\n%s%s", err, &summary, out)
	}
	b.Log(&summary)
	used := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	b.ReportMetric(used.Seconds()*1000, "cpu-ms")
	return used
}
