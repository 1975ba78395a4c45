package output

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pmprof/internal/testproc"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func replace(path, text string, private bool) error {
	file, err := Open(path)
	if err != nil {
		return err
	}
	file.Private = private
	return file.Replace(func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}

// listing returns the names in a folder with their contents.
func listing(dir string) string {
	var files []string
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		content, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		files = append(files, entry.Name()+"="+string(content[:min(len(content), 10)]))
	}
	return strings.Join(files, " ")
}

func TestAReplacedFileKeepsItsLinksAndMode(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	must(t, os.WriteFile("a", []byte("old and long"), 0o640), os.Symlink("a", "soft"), os.Symlink("new", "dangling"))
	must(t, replace("soft", "1", false), replace("dangling", "2", true), os.Link("a", "hard"), replace("hard", "33", false))
	if got := listing(dir); got != "a=33 dangling=2 hard=33 new=2 soft=33" {
		t.Error(got)
	}
	for name, want := range map[string]os.FileMode{"a": 0o640, "new": 0o600} {
		if stat, err := os.Stat(name); err != nil || stat.Mode() != want {
			t.Errorf("%s: %v, %v", name, stat.Mode(), err)
		}
	}
}

func TestAFailedResultLeavesThePathAsItWas(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/old", []byte("old"), 0o600))
	for _, name := range []string{"/old", "/new"} {
		file, err := Open(dir + name)
		must(t, err)
		err = file.Replace(func(w io.Writer) error {
			_, _ = w.Write(make([]byte, 1<<20))
			return io.ErrNoProgress
		})
		if got := listing(dir); !errors.Is(err, io.ErrNoProgress) || got != "old=old" {
			t.Errorf("got %v, and %s", err, got)
		}
	}
}

func TestAFullDiskDestroysNothing(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	dir := t.TempDir()
	must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=64k"))
	defer func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) }()
	path, large := dir+"/a", bytes.Repeat([]byte("x"), 128<<10)
	must(t, os.WriteFile(path, []byte("old"), 0o600))
	expectFull := func(what string, err error) {
		t.Helper()
		if got := listing(dir); !errors.Is(err, syscall.ENOSPC) || strings.TrimSuffix(got, " b=old") != "a=old" {
			t.Errorf("%s: got %v, and %s", what, err, got)
		}
	}
	expectFull("replacing", replace(path, string(large), false))
	expectFull("a new file", replace(dir+"/new", string(large), false))
	file, err := Open(path)
	must(t, err)
	expectFull("appending", file.Append(large))

	file, err = Open(path)
	must(t, err)
	_, err = io.WriteString(file, "live")
	must(t, err, file.Publish())
	if live, _ := os.ReadFile(path); string(live) != "live" {
		t.Errorf("a live run has published %q", live)
	}
	_, _ = file.Write(large)
	err = file.Close()
	partials, _ := filepath.Glob(dir + "/a*.partial")
	if len(partials) != 1 || !strings.Contains(err.Error(), partials[0]) {
		t.Fatalf("got %v, and %s", err, listing(dir))
	}
	must(t, os.Remove(partials[0]))
	expectFull("a live run", err)

	must(t, os.Link(path, dir+"/b")) // Now the draft fits, but its copy does not.
	expectFull("overwriting", replace(path, string(large[:40<<10]), false))
}
