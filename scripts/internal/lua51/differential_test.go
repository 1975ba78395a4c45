package lua51

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pmprof/internal/testproc"
)

// execute runs a script and returns what it printed.
func execute(name, source string, limit time.Duration) (string, error) {
	watch := NewWatch()
	defer watch.Close()
	var out strings.Builder
	vm := New(watch)
	vm.Print = func(line string) error {
		_, err := out.WriteString(line + "\n")
		return err
	}
	fn, err := vm.Compile(name, source)
	if err == nil {
		_, err = vm.Call(fn, limit)
	}
	return out.String(), err
}

// compareWithLua fails the test unless the script prints the same here as in the real Lua 5.1.
func compareWithLua(t *testing.T, source string) {
	t.Helper()
	testproc.SkipIfShort(t, "lua5.1")
	var stderr strings.Builder
	cmd := exec.Command("lua5.1", "-")
	cmd.Stdin, cmd.Stderr = strings.NewReader(source), &stderr
	printed, err := cmd.Output()
	if err != nil || len(printed) == 0 {
		t.Fatalf("lua5.1 printed %d bytes: %v: %s", len(printed), err, &stderr)
	}
	out, err := execute("stdin", source, time.Minute)
	if err != nil {
		t.Error(err)
	}
	got, want := strings.Split(out, "\n"), strings.Split(string(printed), "\n")
	for i, wrong := 0, 0; i < min(len(got), len(want)) && wrong < 10; i++ {
		if got[i] != want[i] {
			wrong++
			t.Errorf("line %d of the output:\n got %q\nwant %q", i+1, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Errorf("printed %d lines, want %d", len(got), len(want))
	}
}

func TestOrdinaryLuaGivesTheResultsOfLua51(t *testing.T) {
	for _, name := range []string{"language", "errors", "numbers", "strings", "tables"} {
		t.Run(name, func(t *testing.T) {
			source, err := os.ReadFile(filepath.Join("testdata", name+".lua"))
			if err != nil {
				t.Fatal(err)
			}
			compareWithLua(t, string(source))
		})
	}
}
