package pipeline

import (
	"cmp"
	"fmt"
	"io"
	"sync"
	"time"

	"pmprof/internal/formats"
	"pmprof/internal/message"
	"pmprof/internal/output"
	"pmprof/stacks"
)

// Ongoing holds the labelled samples since its last Reset, for top, which saves them while the run
// goes on. Any goroutine may use it.
type Ongoing struct {
	// path is "" when each save gets a name of its own.
	path    string
	format  formats.Format
	options formats.Options
	info    func() stacks.Info

	mu     sync.Mutex
	writer stacks.Writer
	// before is the run as it was at the last reset.
	before stacks.Info
}

// OpenOngoing checks that the file can be written, and leaves it as it is.
func OpenOngoing(path string, stages *Stages) (p *Ongoing, err error) {
	p = &Ongoing{path: path, options: formats.Options{Focus: stages.filter.Focus}}
	name := "html"
	if path != "" {
		if output.NamesStdout(path) {
			return nil, message.Misuse("-o %s: top needs stdout for its screen; name a file", path)
		}
		if name, err = formats.Asked("", path); err != nil {
			return nil, err
		}
		file, err := output.Open(path, 0o666)
		if err != nil {
			return nil, err
		}
		file.Abort()
	}
	if p.format, err = formats.Named(cmp.Or(name, "folded")); err != nil {
		return nil, err
	}
	if p.format.Open == nil {
		return nil, message.Misuse("-o %s: top cannot write %s; use 'pmprof record'", path, name)
	}
	p.writer, err = p.format.Open(p.options)
	return p, err
}

// Begin gives the run's info so far. Call it before the first Add.
func (p *Ongoing) Begin(run func() stacks.Info) { p.info = run }

// Add takes a labelled round.
func (p *Ongoing) Add(round stacks.Round) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writer.Add(round)
}

// Reset forgets the samples so far.
func (p *Ongoing) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writer, _ = p.format.Open(p.options) // it opened before, with the same options
	p.before = p.info()
}

// Save writes the samples, and returns the name of the file.
func (p *Ongoing) Save() (path string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	info := p.info()
	info.Duration -= p.before.Duration
	info.Rounds -= p.before.Rounds
	info.Samples -= p.before.Samples
	info.Truncated -= p.before.Truncated
	path = p.path
	if path == "" {
		pid := 0
		if len(info.Processes) > 0 {
			pid = info.Processes[0].PID
		}
		path = fmt.Sprintf("pmprof-%d-%s.html", pid, time.Now().Format("20060102-150405"))
	}
	file, err := output.Open(path, 0o666)
	if err != nil {
		return "", err
	}
	return path, file.Replace(func(w io.Writer) error { return p.writer.Write(w, info) })
}
