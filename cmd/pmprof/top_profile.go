package main

import (
	"cmp"
	"fmt"
	"io"
	"sync"
	"time"

	"pmprof/stacks"
)

// topProfile holds the samples since top's last reset, in the format that it saves.
type topProfile struct {
	// path is "" when each save gets a name of its own.
	path    string
	format  format
	options formatOptions
	info    func() stacks.Info

	mu     sync.Mutex
	writer stacks.Writer
	// before is the run as it was at the last reset.
	before stacks.Info
}

// newTopProfile checks that the file can be written, and leaves it as it is.
func newTopProfile(path string, options formatOptions) (p *topProfile, err error) {
	p = &topProfile{path: path, options: options}
	name := "html"
	if path != "" {
		if namesStdout(path) {
			return nil, misuse("-o %s: top needs stdout for its screen; name a file", path)
		}
		if name, err = askedFormat("", path); err != nil {
			return nil, err
		}
		file, err := openOutput(path, 0o666)
		if err != nil {
			return nil, err
		}
		file.abort()
	}
	if p.format, err = formatNamed(cmp.Or(name, "folded")); err != nil {
		return nil, err
	}
	p.writer, err = p.format.open(options)
	return p, err
}

func (p *topProfile) add(round stacks.Round) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writer.Add(round)
}

func (p *topProfile) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writer, _ = p.format.open(p.options) // it opened before, with the same options
	p.before = p.info()
}

func (p *topProfile) save() (path string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	info := p.info()
	info.Duration -= p.before.Duration
	info.Rounds -= p.before.Rounds
	info.Samples -= p.before.Samples
	info.Truncated -= p.before.Truncated
	if path = p.path; path == "" {
		pid := 0
		if len(info.Processes) > 0 {
			pid = info.Processes[0].PID
		}
		path = fmt.Sprintf("pmprof-%d-%s.html", pid, time.Now().Format("20060102-150405"))
	}
	file, err := openOutput(path, 0o666)
	if err != nil {
		return "", err
	}
	return path, file.write(func(w io.Writer) error { return p.writer.Write(w, info) })
}
