package formats

import (
	"bytes"
	"cmp"
	"compress/flate"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"pmprof/internal/message"
	"pmprof/stacks"
)

// ReadFiles hands the rounds of the files to each as one run. The path "-" is stdin.
func ReadFiles(paths []string, each func(stacks.Round) error) error {
	in, err := OpenInputs(paths)
	if err == nil {
		_, err = in.Read(each)
	}
	return err
}

// Inputs are files of known kinds, the earliest first.
type Inputs []*Input

// Input is one file of stacks.
type Input struct {
	path string
	// Info is whole once the file is read. Before, it is what the file says by its first round.
	Info stacks.Info
	// replay is set for a pipe, which cannot be opened again: what was read of it, then the rest.
	replay io.Reader
}

// OpenInputs checks that every file can be read, and learns when each starts and what it captured.
func OpenInputs(paths []string) (Inputs, error) {
	var in Inputs
	if i := slices.Index(paths, "-"); i >= 0 && slices.Contains(paths[i+1:], "-") {
		return nil, message.Misuse("stdin (-) can be read only once")
	}
	for _, path := range paths {
		file := &Input{path: path}
		if err := file.peek(); err != nil {
			return nil, file.failure(err)
		}
		in = append(in, file)
	}
	if !in.Info().Start.IsZero() {
		slices.SortStableFunc(in, func(a, b *Input) int { return a.Info.Start.Compare(b.Info.Start) })
	}
	return in, nil
}

// Info is that of the files together. Until they are read, only Start and Captures can be trusted.
func (in Inputs) Info() stacks.Info {
	infos := make([]stacks.Info, len(in))
	for i, file := range in {
		infos[i] = file.Info
	}
	return stacks.MergeInfo(infos...)
}

// Read hands the rounds of all files to each, with times that count from the earliest start.
func (in Inputs) Read(each func(stacks.Round) error) (stacks.Info, error) {
	start := in.Info().Start
	var merger stacks.Merger
	for source, file := range in {
		var eachErr error
		merger.NextFile()
		info, err := file.read(func(round stacks.Round) error {
			if len(in) > 1 {
				merger.Merge(round)
			}
			round.Source = source
			round.Shift(shift(round.Time, file.Info.Start, start) - round.Time)
			eachErr = each(round)
			return eachErr
		})
		file.Info = info
		if warning, ok := errors.AsType[stacks.ReadWarning](err); ok {
			message.Warnf("%s: %v", file.Name(), warning)
		} else if err != nil {
			return in.Info(), cmp.Or(eachErr, file.failure(err))
		}
	}
	return in.Info(), nil
}

// shift turns a time since a file's start into one since the start of all, if that is known.
func shift(since time.Duration, file, all time.Time) time.Duration {
	if all.IsZero() {
		return 0
	}
	return since + file.Sub(all)
}

var errPeeked = errors.New("the first round was reached")

func (f *Input) peek() error {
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
	f.Info, err = readContent(source, func(stacks.Round) error { return errPeeked })
	if _, warned := errors.AsType[stacks.ReadWarning](err); warned || errors.Is(err, errPeeked) {
		return nil
	}
	return err
}

func (f *Input) read(each func(stacks.Round) error) (stacks.Info, error) {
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

// Name is what messages call the file.
func (f *Input) Name() string {
	if f.path == "-" {
		return "stdin"
	}
	return f.path
}

func (f *Input) failure(err error) error {
	if _, corrupt := errors.AsType[flate.CorruptInputError](err); corrupt || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader) {
		return fmt.Errorf("read %s: the file is damaged (%w)", f.Name(), err)
	}
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return fmt.Errorf("read %s: it unpacks to more than the limit of %d GiB; if that is right, pipe it through zcat", f.Name(), maxUnpacked>>30)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("read %s: the file is cut short", f.Name())
	}
	return fmt.Errorf("read %s: %w", f.Name(), message.WithoutPath(err))
}
