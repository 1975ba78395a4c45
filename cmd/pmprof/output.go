package main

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

	"golang.org/x/term"
)

// outputFile is a place for a result. It is opened before the work starts, so that a wrong path
// costs nothing, but a file keeps its contents until there is a result.
type outputFile struct {
	name    string
	file    *os.File
	created bool
}

func namesStdout(path string) bool {
	return path == "" || path == "-" || path == "/dev/stdout" || path == "/dev/fd/1" || path == "/proc/self/fd/1"
}

// openOutput opens a file, a device, a FIFO or, for "" and "-", stdout. A new file gets the mode.
func openOutput(path string, mode fs.FileMode) (*outputFile, error) {
	if namesStdout(path) {
		// Unless SIGPIPE is caught, a closed stdout kills a Go program in mid-write. Ignoring it
		// would do too, but a launched command would inherit that.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		return &outputFile{name: "the output", file: os.Stdout}, nil
	}
	o := &outputFile{name: path}
	var err error
	o.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	o.created = err == nil
	if errors.Is(err, fs.ErrExist) {
		o.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|syscall.O_NOCTTY, mode)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; choose a file that you can write, in a folder that exists", o.failure(err))
	}
	return o, nil
}

func (o *outputFile) isTerminal() bool { return term.IsTerminal(int(o.file.Fd())) }

// wantsColor follows no-color.org.
func (o *outputFile) wantsColor() bool {
	return o.isTerminal() && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// isFile reports whether the output is the regular file at path.
func (o *outputFile) isFile(path string) bool {
	ours, err := o.file.Stat()
	if err != nil || !ours.Mode().IsRegular() {
		return false
	}
	other, err := os.Stat(path)
	return err == nil && os.SameFile(ours, other)
}

func (o *outputFile) isOwnRegularFile() bool { return o.file != os.Stdout && o.isFile(o.name) }

// write replaces the file's contents with what produce writes, and closes it. If produce fails
// before it has written anything, the path is left as it was.
func (o *outputFile) write(produce func(io.Writer) error) error {
	content := &replacer{output: o}
	buffer := bufio.NewWriterSize(content, 64<<10)
	err := produce(buffer)
	if err != nil && !content.begun && buffer.Buffered() == 0 {
		o.abort()
		return err
	}
	if writeErr := cmp.Or(buffer.Flush(), content.begin()); writeErr != nil {
		err = o.failure(writeErr)
	}
	return o.close(err)
}

// replacer empties a file just before the first write to it.
type replacer struct {
	output *outputFile
	begun  bool
	err    error
}

func (r *replacer) begin() error {
	if !r.begun && r.output.isOwnRegularFile() {
		r.err = r.output.file.Truncate(0)
	}
	r.begun = true
	return r.err
}

func (r *replacer) Write(p []byte) (int, error) {
	if err := r.begin(); err != nil {
		return 0, err
	}
	return r.output.file.Write(p)
}

// close closes the file, and returns the earlier error or else its own.
func (o *outputFile) close(earlier error) error {
	if o.file != os.Stdout {
		if err := o.file.Close(); earlier == nil {
			return o.failure(err)
		}
	}
	return earlier
}

// abort leaves the path as openOutput found it.
func (o *outputFile) abort() {
	_ = o.close(nil)
	if o.created {
		_ = os.Remove(o.name)
	}
}

func (o *outputFile) failure(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, syscall.EPIPE) {
		return fmt.Errorf("write %s: its reader has closed it", o.name)
	}
	return fmt.Errorf("write %s: %w", o.name, withoutPath(err))
}

// withoutPath returns the bare cause of a file error, for a message that names the file itself.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
