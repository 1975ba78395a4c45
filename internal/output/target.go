package output

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const draftPattern = ".pmprof-*.part"

// target is the regular file that a draft is to replace.
type target struct {
	// path is absolute, and has no symbolic links.
	path string
	// stat has the mode and owner that the result gets.
	stat fs.FileInfo
	// old is the file that was there before, or nil.
	old *os.File
	// keepInode says that others have the old file open, so that it must be overwritten and not replaced.
	keepInode bool

	published bool
	// backup is the name of the old file from the time that the draft takes its place until the result is whole.
	backup string
}

// newDraft makes a hidden file with mode 0600. A user may be allowed to write a file but not its folder, and
// then the draft lies elsewhere.
func (t *target) newDraft() (*os.File, error) {
	draft, err := os.CreateTemp(filepath.Dir(t.path), draftPattern)
	if err != nil && t.old != nil {
		t.keepInode = true
		return os.CreateTemp("", draftPattern)
	}
	return draft, err
}

// publish puts the draft's contents at the path, and returns the file that takes further writes.
func (t *target) publish(draft *os.File, private bool) (*os.File, error) {
	mode := t.stat.Mode().Perm()
	if private {
		mode = 0o600
	}
	if t.old == nil {
		_ = draft.Chmod(mode) // Some file systems have no modes.
		err := os.Rename(draft.Name(), t.path)
		t.published = err == nil
		return draft, err
	}
	if t.swapIn(draft, mode) {
		t.published = true
		return draft, nil
	}
	if private {
		if err := t.old.Chmod(mode); err != nil {
			return draft, err
		}
	}
	if err := overwrite(t.old, draft); err != nil {
		return draft, err
	}
	discard(draft)
	t.published = true
	return t.old, nil
}

// swapIn renames the old file to the backup, and the draft to the path. It declines if the file would lose its
// owner or its other names, or if it cannot be renamed, as when it is mounted into a container.
func (t *target) swapIn(draft *os.File, mode fs.FileMode) bool {
	old := t.stat.Sys().(*syscall.Stat_t)
	if t.keepInode || old.Nlink > 1 || cmp.Or(draft.Chown(int(old.Uid), int(old.Gid)), draft.Chmod(mode)) != nil {
		return false
	}
	backup := strings.TrimSuffix(draft.Name(), ".part") + ".old"
	// With a second link, the path is never without a file. Not all file systems have links.
	if os.Link(t.path, backup) != nil && os.Rename(t.path, backup) != nil {
		return false
	}
	if os.Rename(draft.Name(), t.path) != nil {
		_ = os.Rename(backup, t.path)
		_ = os.Remove(backup) // Renaming one link of a file onto another leaves both.
		return false
	}
	t.backup = backup
	return true
}

// overwrite copies a draft into a file. It first writes the part that makes the file longer, so that a
// full disk shows while the old contents are still whole.
func overwrite(file, draft *os.File) error {
	oldSize, oldErr := file.Seek(0, io.SeekEnd)
	size, err := draft.Seek(0, io.SeekEnd)
	if err := cmp.Or(oldErr, err); err != nil {
		return err
	}
	copyRange := func(from, to int64) error {
		_, err := io.Copy(io.NewOffsetWriter(file, from), io.NewSectionReader(draft, from, to-from))
		return err
	}
	shared := min(oldSize, size)
	if err := copyRange(shared, size); err != nil {
		_ = file.Truncate(oldSize)
		return err
	}
	_, err = file.Seek(size, io.SeekStart)
	return cmp.Or(err, copyRange(0, shared), file.Truncate(size))
}

// finish closes the files, and removes a draft that was never published. If a published result is not whole,
// the old file gets its place back, and finish returns the name under which it keeps the result.
func (t *target) finish(written *os.File, whole bool) (partial string) {
	defer t.old.Close() // Closing a nil file does nothing.
	if !t.published && written != nil {
		discard(written)
		return ""
	}
	_ = written.Close()
	backup := t.backup
	t.backup = ""
	switch {
	case backup == "":
	case whole:
		_ = os.Remove(backup)
	default:
		partial = t.path + strings.TrimSuffix(filepath.Base(backup), ".old") + ".partial"
		if os.Rename(t.path, partial) != nil || os.Rename(backup, t.path) != nil {
			return ""
		}
	}
	return partial
}

func discard(draft *os.File) {
	_ = draft.Close()
	_ = os.Remove(draft.Name())
}
