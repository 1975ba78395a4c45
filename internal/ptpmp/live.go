package ptpmp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"pmprof/internal/formats"
	"pmprof/internal/message"
	"pmprof/internal/output"
	"pmprof/stacks"
	"pmprof/stacks/backtrace"
)

// Live is the writer of a live run. With --save-samples its rounds go to that file, and the
// file into the sum.
type Live struct {
	sum     *Sum
	path    string
	saved   *output.File // nil without --save-samples
	unsaved []stacks.Round
}

// NewLive opens the file of --save-samples, unless path is "". Close it afterwards.
func NewLive(sum *Sum, path string) (l *Live, err error) {
	l = &Live{sum: sum, path: path}
	if path == "" {
		return l, nil
	}
	l.saved, err = output.Open(path)
	if err == nil && !l.saved.IsRegular() {
		l.Close()
		return nil, message.Misuse("--save-samples %s: give a regular file, since it is read back", path)
	}
	return l, err
}

// Close closes the file of --save-samples.
func (l *Live) Close() {
	if l.saved != nil {
		l.saved.Abort()
	}
}

// Add takes a round.
func (l *Live) Add(round stacks.Round) {
	if l.saved == nil {
		_ = l.sum.Add(round) // labelling never fails
		return
	}
	l.unsaved = append(l.unsaved, stacks.Round{Time: round.Time, Samples: slices.Clone(round.Samples)})
}

// Write saves the rounds, and writes the date and the sum.
func (l *Live) Write(w io.Writer, info stacks.Info) error {
	if info.Rounds == 0 {
		return nil
	}
	var err error
	if l.saved != nil {
		if err = l.save(info.Start); err == nil {
			err = formats.ReadFiles([]string{l.path}, l.sum.Add)
		}
	}
	if err != nil && l.sum.taken == 0 { // this run's samples are still worth showing
		for _, round := range l.unsaved {
			_ = l.sum.Add(round)
		}
	}
	fmt.Fprintln(w, info.Start.Format(time.UnixDate))
	return errors.Join(err, l.sum.Write(w))
}

func (l *Live) save(start time.Time) error {
	var text bytes.Buffer
	for _, round := range l.unsaved {
		if err := backtrace.WriteRound(&text, round, start.Add(round.Time)); err != nil {
			return err
		}
	}
	return l.saved.Append(text.Bytes())
}
