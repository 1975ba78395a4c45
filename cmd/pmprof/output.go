package main

import (
	"bufio"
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
// costs nothing, but a file keeps its contents until start is called.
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

// start empties the file.
func (o *outputFile) start() error {
	if !o.isOwnRegularFile() {
		return nil
	}
	return o.failure(o.file.Truncate(0))
}

// write replaces the file's contents with what produce writes, and closes it.
func (o *outputFile) write(produce func(io.Writer) error) error {
	if err := o.start(); err != nil {
		return o.close(err)
	}
	buffer := bufio.NewWriterSize(o.file, 64<<10)
	err := produce(buffer)
	if flushErr := buffer.Flush(); flushErr != nil {
		err = o.failure(flushErr)
	}
	return o.close(err)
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
