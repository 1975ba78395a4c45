package testproc

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// check ends the test at an error.
func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run runs a command to its end, and fails the test with its output if it fails.
func run(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
}

// stripped returns a copy of a conda environment's program, without debug info or a symbol table. It lies as deep in
// the environment as the original, and so finds the same libraries.
func stripped(t testing.TB, prefix, name string) string {
	t.Helper()
	folder := createOnce(t, filepath.Join(prefix, "stripped-"+name), func(path string) {
		run(t, exec.Command("strip", "-o", filepath.Join(path, name), filepath.Join(prefix, "bin", name)))
	})
	return filepath.Join(folder, name)
}

// createOnce has fill make the content of a folder, unless that exists. The tests of several packages may ask at once.
func createOnce(t testing.TB, folder string, fill func(path string)) string {
	t.Helper()
	if _, err := os.Stat(folder); err == nil {
		return folder
	}
	draft, err := os.MkdirTemp(filepath.Dir(folder), "draft-")
	check(t, err)
	defer os.RemoveAll(draft)
	fill(draft)
	check(t, os.Chmod(draft, 0o755))
	_ = os.Rename(draft, folder) // If that fails, another test was quicker.
	return folder
}
