package main

import (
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

	"pmprof/stacks"
)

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
