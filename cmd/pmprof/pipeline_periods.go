package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"pmprof/stacks"
)

// periods divides a run for --every. A nil *periods is one period, the whole run.
type periods struct {
	flags   *pipelineFlags
	current span
	named   time.Time  // the time in the newest names
	files   [][]string // of the periods that are kept, oldest first
	written chan error // of the period before, which is written while sampling goes on
	failed  bool
}

func newPeriods(f *pipelineFlags) (*periods, error) {
	for _, path := range []string{f.output, f.save} {
		if stat, err := os.Stat(path); !namesStdout(path) && err == nil && !stat.Mode().IsRegular() {
			return nil, misuse("--every makes a file for each period, and %s is not a file's name", path)
		}
	}
	return &periods{flags: f}, nil
}

// paths names the files of a period that starts at a time: app.folded gives app-20260131T120000Z.folded.
func (p *periods) paths(start time.Time) (output, save string) {
	if start = start.Truncate(time.Second); !start.After(p.named) {
		start = p.named.Add(time.Second)
	}
	p.named = start
	var files []string
	stamp := func(path string) string {
		if namesStdout(path) {
			return path
		}
		_, ending := formatOfPath(path)
		at := len(path) - len(cmp.Or(ending, filepath.Ext(path)))
		files = append(files, path[:at]+start.UTC().Format("-20060102T150405Z")+path[at:])
		return files[len(files)-1]
	}
	output, save = stamp(p.flags.output), stamp(p.flags.save)
	p.files = append(p.files, files)
	return output, save
}

func (p *periods) isOver(now time.Duration) bool {
	return p != nil && !p.failed && now >= p.current.start+time.Duration(p.flags.every)
}

func (p *periods) count(round stacks.Round) {
	if p != nil {
		p.current.count(round)
	}
}

func (p *periods) clip(info stacks.Info) stacks.Info {
	if p == nil {
		return info
	}
	return p.current.clip(info)
}

// view is clip for another goroutine, which sees no counts that change after the call.
func (p *periods) view(info func() stacks.Info) func() stacks.Info {
	if p == nil {
		return info
	}
	current := p.current
	return func() stacks.Info { return current.clip(info()) }
}

func (p *periods) rebase(round stacks.Round) stacks.Round {
	if p != nil {
		round.Time -= p.current.start
	}
	return round
}

// wait returns when the periods that are over have been written.
func (p *periods) wait() error {
	if p == nil || p.written == nil {
		return nil
	}
	err := <-p.written
	p.written = nil
	return err
}

// nextPeriod moves the pipeline on to the files of the period that holds now. If they cannot be
// opened, it stays with the old ones.
func (p *pipeline) nextPeriod(now time.Duration) error {
	every, run := time.Duration(p.flags.every), p.info()
	start := now.Truncate(every)
	result, saver, err := p.openPeriod(run.Start.Add(start))
	if err != nil {
		p.periods.failed = true
		return err
	}
	over := p.periods.clip(run)
	over.Duration, over.Ended = every, "the period ended"
	var chores []func() error
	if old := p.saver; old != nil {
		chores = append(chores, func() error { return old.close(over) })
	}
	if !p.flags.toStdout() {
		chores = append(chores, p.result.finish(over))
	}
	expired := p.periods.expire()
	chores = append(chores, func() error { return removeExpired(expired) })
	p.result, p.saver, p.periods.current = result, saver, span{start: start, before: run.Pause}
	return p.periods.inBackground(chores)
}

// inBackground does the chores of a period that is over while sampling goes on. It returns the
// errors of the period before.
func (p *periods) inBackground(chores []func() error) error {
	earlier, written := p.wait(), make(chan error, 1)
	p.written = written
	go func() {
		var err error
		for _, chore := range chores {
			err = errors.Join(err, chore())
		}
		written <- err
	}()
	return earlier
}

func (p *pipeline) openPeriod(start time.Time) (result formatted, s *saver, err error) {
	output, save := p.periods.paths(start)
	if save != "" {
		if s, err = openSaver(save); err != nil {
			return result, nil, err
		}
	}
	if p.flags.toStdout() {
		return p.result, s, nil
	}
	if result, err = p.openResult(output); err != nil && s != nil {
		s.abort()
	}
	return result, s, err
}

// expire returns the files that --keep no longer allows. They are all of this run's making.
func (p *periods) expire() []string {
	if p.flags.keep == 0 {
		p.files = nil
		return nil
	}
	excess := max(0, len(p.files)-p.flags.keep)
	expired := slices.Concat(p.files[:excess]...)
	p.files = p.files[excess:]
	return expired
}

func removeExpired(paths []string) error {
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("--keep: %w", err)
		}
	}
	return nil
}
