package main

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"pmprof/stacks"
	"pmprof/stacks/backtrace"
)

// sample is a live run of record, with pt-pmp's output.
func (f *ptPmpFlags) sample(sum *ptPmpSum) error {
	var sampling samplingFlags
	sampling.register(new(cobra.Command)) // for its defaults
	sampling.options.Rounds = f.iterations
	if f.interval > 0 && f.iterations > 1 {
		sampling.options.Rate = 1 / f.interval
	}
	if f.pid != 0 {
		sampling.options.PIDs = []int{f.pid}
	} else {
		sampling.name = filepath.Base(f.binary)
	}
	live := &ptPmpLive{sum: sum}
	if f.save != "" {
		if err := live.openSaved(f.save); err != nil {
			return err
		}
		defer live.saved.abort()
	}
	own := format{name: "pt-pmp", open: func(formatOptions) (stacks.Writer, error) { return live, nil }}
	return sampleInto(&sampling, &pipelineFlags{ownFormat: &own})
}

// ptPmpLive is the writer of a live run. With --save-samples its rounds go to that file, and the
// file into the sum.
type ptPmpLive struct {
	sum     *ptPmpSum
	saved   *outputFile
	unsaved []stacks.Round
}

func (l *ptPmpLive) openSaved(path string) (err error) {
	if l.saved, err = openOutput(path, 0o666); err == nil && !l.saved.isOwnRegularFile() {
		l.saved.abort()
		return misuse("--save-samples %s: give a regular file, since it is read back", path)
	}
	return err
}

func (l *ptPmpLive) Add(round stacks.Round) {
	if l.saved == nil {
		_ = l.sum.add(round) // labelling never fails
		return
	}
	l.unsaved = append(l.unsaved, stacks.Round{Time: round.Time, Samples: slices.Clone(round.Samples)})
}

func (l *ptPmpLive) Write(w io.Writer, info stacks.Info) error {
	if info.Rounds == 0 {
		return nil
	}
	var err error
	if l.saved != nil {
		if err = l.save(info.Start); err == nil {
			err = readFiles([]string{l.saved.name}, l.sum.add)
		}
	}
	if err != nil && l.sum.taken == 0 { // this run's samples are still worth showing
		for _, round := range l.unsaved {
			_ = l.sum.add(round)
		}
	}
	fmt.Fprintln(w, info.Start.Format(time.UnixDate))
	return errors.Join(err, l.sum.write(w))
}

func (l *ptPmpLive) save(start time.Time) error {
	l.saved.created = false // from here on it is kept
	_, err := l.saved.file.Seek(0, io.SeekEnd)
	for _, round := range l.unsaved {
		if err == nil {
			err = backtrace.WriteRound(l.saved.file, round, start.Add(round.Time))
		}
	}
	return l.saved.close(l.saved.failure(err))
}
