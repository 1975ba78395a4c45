// Package output writes results to files, so that no failure loses what a file held before.
package output

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/term"

	"pmprof/internal/message"
)

// File is a place for a result. It is opened before the work starts, so that a wrong path costs
// nothing. A regular file is written as a draft, which takes its place once there is a result.
type File struct {
	name string
	// Private gives the file mode 0600. Set it before Publish or Replace.
	Private bool

	// file takes the writes. For a regular file it is the draft, and nil before the first write.
	file *os.File
	// target is nil unless the output is a regular file.
	target *target
	// writeErr is the first error of Write.
	writeErr error
}

// NamesStdout reports whether a path stands for stdout.
func NamesStdout(path string) bool {
	return path == "" || path == "-" || path == "/dev/stdout" || path == "/dev/fd/1" || path == "/proc/self/fd/1"
}

// Open opens a file, a device, a FIFO or, for "" and "-", stdout. It refuses to overwrite one of the
// inputs, which are the paths that the command reads, with "-" for stdin.
func Open(path string, inputs ...string) (*File, error) {
	o := &File{name: path}
	if NamesStdout(path) {
		// Unless SIGPIPE is caught, a closed stdout kills a Go program in mid-write. Ignoring it
		// would do too, but a launched command would inherit that.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		o.name, o.file = "the output", os.Stdout
	} else if err := o.open(); err != nil {
		return nil, fmt.Errorf("%w; choose a file that you can write, in a folder that exists", o.Failure(err))
	}
	for _, input := range inputs {
		stat, err := os.Stat(input)
		if input == "-" {
			stat, err = os.Stdin.Stat()
			input = "the file on stdin"
		}
		if err == nil && o.overwrites(stat) {
			o.Abort()
			return nil, message.Misuse("%s is both an input and the output, which would replace it; give the output another name", input)
		}
	}
	return o, nil
}

// open lets the kernel follow links and judge the permissions. A file that it creates for that is removed again.
func (o *File) open() error {
	_, missing := os.Stat(o.name)
	file, err := os.OpenFile(o.name, os.O_WRONLY|os.O_CREATE|syscall.O_NOCTTY, 0o666)
	if err != nil {
		return err
	}
	stat, err := file.Stat()
	if err != nil || !stat.Mode().IsRegular() {
		o.file = file
		return err
	}
	// Whoever passed a descriptor, as in /dev/fd/3, expects the result in the file that is open.
	descriptor := strings.HasPrefix(o.name, "/dev/fd/") || strings.HasPrefix(o.name, "/proc/") || o.name == "/dev/stderr"
	o.target = &target{stat: stat, old: file, keepInode: descriptor}
	if o.target.path, err = filepath.EvalSymlinks(o.name); err != nil && !descriptor {
		return errors.Join(err, file.Close())
	}
	o.target.path, _ = filepath.Abs(o.target.path)
	if errors.Is(missing, fs.ErrNotExist) {
		o.target.old = nil
		return errors.Join(file.Close(), os.Remove(o.target.path))
	}
	return nil
}

// overwrites reports whether the output goes to a regular file that exists, and is the one described.
func (o *File) overwrites(other fs.FileInfo) bool {
	file := o.file
	if o.target != nil {
		file = o.target.old
	}
	ours, err := file.Stat() // a nil file gives an error
	return err == nil && ours.Mode().IsRegular() && os.SameFile(ours, other)
}

// SameAs reports whether two outputs go to one regular file.
func (o *File) SameAs(other *File) bool {
	if other.target == nil {
		return false
	}
	return o.target != nil && o.target.path == other.target.path || other.target.old != nil && o.overwrites(other.target.stat)
}

// IsRegular reports whether the output is a regular file that was opened by its name.
func (o *File) IsRegular() bool { return o.target != nil }

// IsTerminal reports whether the output goes to a terminal.
func (o *File) IsTerminal() bool { return o.target == nil && term.IsTerminal(int(o.file.Fd())) }

// WantsColor follows no-color.org.
func (o *File) WantsColor() bool {
	return o.IsTerminal() && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// Replace gives the file the contents that produce writes, and closes it. After an error, a regular
// file is left as it was.
func (o *File) Replace(produce func(io.Writer) error) error {
	buffer := bufio.NewWriterSize(o, 64<<10)
	err := produce(buffer)
	if err != nil && o.writeErr == nil && o.target != nil {
		o.Abort()
		return err
	}
	_ = buffer.Flush() // Close returns any error of Write.
	return cmp.Or(o.Close(), err)
}

// Write adds to the result. After an error it writes nothing more.
func (o *File) Write(p []byte) (n int, err error) {
	if o.file == nil && o.writeErr == nil {
		o.file, o.writeErr = o.target.newDraft()
	}
	if o.writeErr == nil {
		n, o.writeErr = o.file.Write(p)
	}
	return n, o.writeErr
}

// Publish puts what was written so far at the path, where later writes then go too. That is for a live
// run, whose file must be readable meanwhile and after a crash. Further calls do nothing.
func (o *File) Publish() error {
	if o.target == nil || o.target.published {
		return o.writeErr
	}
	if _, err := o.Write(nil); err == nil {
		o.file, o.writeErr = o.target.publish(o.file, o.Private)
	}
	return o.writeErr
}

// Close publishes the result, and returns the first error of writing it. After such an error the
// path holds the file that was there before, if there was one.
func (o *File) Close() error {
	if o.target == nil {
		return o.Failure(cmp.Or(o.writeErr, o.closeStream()))
	}
	if _, err := o.Write(nil); err == nil {
		o.writeErr = o.file.Sync() // Some file systems tell of a full disk only now.
	}
	err := o.Failure(o.Publish())
	if partial := o.target.finish(o.file, err == nil); partial != "" {
		return fmt.Errorf("%w; that file is as it was before, and what was written is in %s", err, partial)
	}
	return err
}

// Abort leaves the path as Open found it, unless a result has been published there.
func (o *File) Abort() {
	if o.target == nil {
		_ = o.closeStream()
	} else {
		o.target.finish(o.file, o.writeErr == nil)
	}
}

func (o *File) closeStream() error {
	if o.file == os.Stdout {
		return nil
	}
	return o.file.Close()
}

// Append adds data to the end of a regular file, either all of it or none, and closes the file.
func (o *File) Append(data []byte) error {
	defer o.Abort()
	file, err := os.OpenFile(o.name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return o.Failure(err)
	}
	size, _ := file.Seek(0, io.SeekEnd)
	if _, err = file.Write(data); err != nil {
		_ = file.Truncate(size)
	}
	return o.Failure(cmp.Or(err, file.Close()))
}

// Failure words an error of writing to the file. It returns nil for nil.
func (o *File) Failure(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, syscall.EPIPE) {
		return fmt.Errorf("write %s: its reader has closed it", o.name)
	}
	return fmt.Errorf("write %s: %w", o.name, message.WithoutPath(err))
}
