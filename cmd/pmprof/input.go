package main

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/flate"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"pmprof/stacks"
	"pmprof/stacks/backtrace"
	"pmprof/stacks/folded"
	"pmprof/stacks/recording"
)

const (
	// A file's kind is judged by its first firstHead bytes, or failing that by up to maxHead.
	firstHead = 64 << 10
	maxHead   = 16 << 20
	// maxUnpacked limits what a gzipped file may unpack to.
	maxUnpacked = 2 << 30
)

// inputKind is a kind of file that pmprof reads.
type inputKind struct {
	name string
	// matches is given the start of a file, after gunzip.
	matches func(head []byte) bool
	// read stops at the first error of each, and returns it with the Info that it has by then.
	// It may return a stacks.ReadWarning.
	read func(r io.Reader, each func(stacks.Round) error) (stacks.Info, error)
}

// inputKinds holds the binary kinds of file; other files add theirs from init.
var inputKinds = []inputKind{{"recording", recording.Matches, recording.Read}}

// textKinds are tried after inputKinds, since a binary file can hold any line of text.
var textKinds = []inputKind{{"backtrace", backtrace.Matches, backtrace.Read}, {"folded", folded.Matches, folded.Read}}

// readFiles hands the rounds of the files to each as one run. The path "-" is stdin.
func readFiles(paths []string, each func(stacks.Round) error) error {
	in, err := openInputs(paths)
	if err == nil {
		_, err = in.read(each)
	}
	return err
}

// inputs are files of known kinds, the earliest first.
type inputs []*input

type input struct {
	path string
	// info is whole once the file is read. Before, it is what the file says by its first round.
	info stacks.Info
	// replay is set for a pipe, which cannot be opened again: what was read of it, then the rest.
	replay io.Reader
}

// openInputs checks that every file can be read, and learns when each starts and what it captured.
func openInputs(paths []string) (inputs, error) {
	var in inputs
	if i := slices.Index(paths, "-"); i >= 0 && slices.Contains(paths[i+1:], "-") {
		return nil, misuse("stdin (-) can be read only once")
	}
	for _, path := range paths {
		file := &input{path: path}
		if err := file.peek(); err != nil {
			return nil, file.failure(err)
		}
		in = append(in, file)
	}
	if !in.info().Start.IsZero() {
		slices.SortStableFunc(in, func(a, b *input) int { return a.info.Start.Compare(b.info.Start) })
	}
	return in, nil
}

// info is that of the files together. Until they are read, only Start and Captures can be trusted.
func (in inputs) info() stacks.Info {
	infos := make([]stacks.Info, len(in))
	for i, file := range in {
		infos[i] = file.info
	}
	return stacks.MergeInfo(infos...)
}

func (in inputs) read(each func(stacks.Round) error) (stacks.Info, error) {
	start := in.info().Start
	var merger stacks.Merger
	for _, file := range in {
		var eachErr error
		merger.NextFile()
		info, err := file.read(func(round stacks.Round) error {
			if len(in) > 1 {
				merger.Merge(round)
			}
			round.Time = shift(round.Time, file.info.Start, start)
			eachErr = each(round)
			return eachErr
		})
		file.info = info
		if warning, ok := errors.AsType[stacks.ReadWarning](err); ok {
			warnf("%s: %v", file.name(), warning)
		} else if err != nil {
			return in.info(), cmp.Or(eachErr, file.failure(err))
		}
	}
	return in.info(), nil
}

// shift turns a time since a file's start into one since the start of all, if that is known.
func shift(since time.Duration, file, all time.Time) time.Duration {
	if all.IsZero() {
		return 0
	}
	return since + file.Sub(all)
}

var errPeeked = errors.New("the first round was reached")

func (f *input) peek() error {
	file := os.Stdin
	if f.path != "-" {
		var err error
		if file, err = os.Open(f.path); err != nil {
			return err
		}
	}
	source := io.Reader(file)
	if stat, err := file.Stat(); err == nil && stat.Mode().IsRegular() && f.path != "-" {
		defer file.Close()
	} else {
		seen := new(bytes.Buffer)
		source, f.replay = io.TeeReader(file, seen), io.MultiReader(seen, file)
	}
	var err error
	f.info, err = readContent(source, func(stacks.Round) error { return errPeeked })
	if _, warned := errors.AsType[stacks.ReadWarning](err); warned || errors.Is(err, errPeeked) {
		return nil
	}
	return err
}

func (f *input) read(each func(stacks.Round) error) (stacks.Info, error) {
	if f.replay != nil {
		return readContent(f.replay, each)
	}
	file, err := os.Open(f.path)
	if err != nil {
		return stacks.Info{}, err
	}
	defer file.Close()
	return readContent(file, each)
}

func (f *input) name() string {
	if f.path == "-" {
		return "stdin"
	}
	return f.path
}

func (f *input) failure(err error) error {
	if _, corrupt := errors.AsType[flate.CorruptInputError](err); corrupt || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader) {
		return fmt.Errorf("read %s: the file is damaged (%w)", f.name(), err)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("read %s: the file is cut short", f.name())
	}
	return fmt.Errorf("read %s: %w", f.name(), withoutPath(err))
}

// readContent unpacks a file, recognises its kind and reads it.
func readContent(r io.Reader, each func(stacks.Round) error) (stacks.Info, error) {
	r, err := unpack(r)
	if err != nil {
		return stacks.Info{}, err
	}
	r = transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	var head bytes.Buffer
	for size := firstHead; size <= maxHead; size *= 16 {
		_, err := io.CopyN(&head, r, int64(size-head.Len()))
		for _, kind := range slices.Concat(inputKinds, textKinds) {
			if kind.matches(head.Bytes()) {
				return kind.read(io.MultiReader(&head, r), each) // r repeats its error
			}
		}
		switch {
		case errors.Is(err, io.EOF) && len(bytes.TrimSpace(head.Bytes())) == 0:
			return stacks.Info{}, errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return stacks.Info{}, errors.New("it holds no stacks; " + readable)
		case err != nil:
			return stacks.Info{}, err
		}
	}
	return stacks.Info{}, fmt.Errorf("its first %d MiB hold no stacks; %s", maxHead>>20, readable)
}

const readable = "pmprof reads its recordings, folded stacks, pprof files, and the backtraces of gdb, pstack and eu-stack"

// unpack undoes gzip, twice for a recording that someone has gzipped again.
func unpack(r io.Reader) (io.Reader, error) {
	for range 2 {
		buffered := bufio.NewReaderSize(r, firstHead)
		if start, _ := buffered.Peek(2); string(start) != "\x1f\x8b" { // the next read repeats an error
			return buffered, nil
		}
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		r = &boundedReader{unzipped, maxUnpacked}
	}
	return r, nil
}

// boundedReader fails once more than it has left is read.
type boundedReader struct {
	r    io.Reader
	left int64
}

func (b *boundedReader) Read(p []byte) (int, error) {
	n, err := b.r.Read(p)
	if b.left -= int64(n); b.left < 0 {
		return 0, fmt.Errorf("it unpacks to more than the limit of %d GiB; if that is right, pipe it through zcat", maxUnpacked>>30)
	}
	return n, err
}
