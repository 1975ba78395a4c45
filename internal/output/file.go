// Package output opens the files that results go to, so that a Failure loses nothing that they held.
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
	"syscall"

	"pmprof/internal/message"

	"golang.org/x/term"
)

// File is a place for a result. It is opened before the work starts, so that a wrong path
// costs nothing, but a file keeps its contents until there is a result.
type File struct {
	name string
	file *os.File
	// created says that Open made the file, so that Abort removes it.
	created bool
	// begun says that the old contents are gone.
	begun bool
}

// NamesStdout reports whether a path stands for stdout.
func NamesStdout(path string) bool {
	return path == "" || path == "-" || path == "/dev/stdout" || path == "/dev/fd/1" || path == "/proc/self/fd/1"
}

// Open opens a file, a device, a FIFO or, for "" and "-", stdout. A new file gets the mode.
func Open(path string, mode fs.FileMode) (*File, error) {
	if NamesStdout(path) {
		// Unless SIGPIPE is caught, a closed stdout kills a Go program in mid-write. Ignoring it
		// would do too, but a launched command would inherit that.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		return &File{name: "the output", file: os.Stdout}, nil
	}
	o := &File{name: path}
	var err error
	o.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	o.created = err == nil
	if errors.Is(err, fs.ErrExist) {
		o.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|syscall.O_NOCTTY, mode)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; choose a file that you can write, in a folder that exists", o.Failure(err))
	}
	return o, nil
}

// IsTerminal reports whether the output goes to a terminal.
func (o *File) IsTerminal() bool { return term.IsTerminal(int(o.file.Fd())) }

// WantsColor follows no-color.org.
func (o *File) WantsColor() bool {
	return o.IsTerminal() && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// IsFile reports whether the output is the regular file at path.
func (o *File) IsFile(path string) bool {
	ours, err := o.file.Stat()
	if err != nil || !ours.Mode().IsRegular() {
		return false
	}
	other, err := os.Stat(path)
	return err == nil && os.SameFile(ours, other)
}

// Replaces reports whether the output would overwrite a file that was at path before.
func (o *File) Replaces(path string) bool { return !o.created && o.IsFile(path) }

// IsOwnRegularFile reports whether the output is a regular file that was opened by its name.
func (o *File) IsOwnRegularFile() bool { return o.file != os.Stdout && o.IsFile(o.name) }

// Replace replaces the file's contents with what produce writes, and closes it. If produce fails
// before it has written anything, the path is left as it was.
func (o *File) Replace(produce func(io.Writer) error) error {
	buffer := bufio.NewWriterSize(o, 64<<10)
	err := produce(buffer)
	if err != nil && !o.begun && buffer.Buffered() == 0 {
		o.Abort()
		return err
	}
	if writeErr := cmp.Or(buffer.Flush(), o.begin()); writeErr != nil {
		err = o.Failure(writeErr)
	}
	return o.Close(err)
}

// Write adds to the file. The first call empties it.
func (o *File) Write(p []byte) (int, error) {
	if err := o.begin(); err != nil {
		return 0, err
	}
	return o.file.Write(p)
}

func (o *File) begin() error {
	if !o.begun && o.IsOwnRegularFile() {
		if err := o.file.Truncate(0); err != nil {
			return err
		}
	}
	o.begun = true
	return nil
}

// Append makes writes go after what the file holds, and keeps the file from then on.
func (o *File) Append() error {
	o.created, o.begun = false, true
	_, err := o.file.Seek(0, io.SeekEnd)
	return err
}

// MakePrivate lets only the owner read a file that existed before.
func (o *File) MakePrivate() error {
	if o.created || !o.IsOwnRegularFile() {
		return nil
	}
	return o.file.Chmod(0o600)
}

// Close closes the file, and returns the earlier error or else its own.
func (o *File) Close(earlier error) error {
	if o.file != os.Stdout {
		err := o.file.Close()
		if earlier == nil {
			return o.Failure(err)
		}
	}
	return earlier
}

// Abort leaves the path as Open found it.
func (o *File) Abort() {
	_ = o.Close(nil)
	if o.created {
		_ = os.Remove(o.name)
	}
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
