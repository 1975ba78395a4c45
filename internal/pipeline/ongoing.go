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

// Ongoing is the sink of top. It holds the samples since its last Reset, and can save them while the
// run goes on. Any goroutine may use it.
type Ongoing struct {
	// Show is given each round too. Set it before the first.
	Show func(stacks.Round) error

	pipeline *Pipeline
	mu       sync.Mutex
	writer   stacks.Writer
	private  bool
	// before is the run as it was at the last reset.
	before stacks.Info
}

// openOngoing checks that the file of -o can be written, if there is one, and leaves it as it is.
func (p *Pipeline) openOngoing(sink *Ongoing) (err error) {
	if path := p.options.Output; path != "" {
		if output.NamesStdout(path) {
			return message.Misuse("-o %s: top needs stdout for its screen; name a file", path)
		}
		if p.format.Open == nil {
			return message.Misuse("-o %s: top cannot write %s; use 'pmprof record'", path, p.format.Name)
		}
		file, err := p.openFile(path)
		if err != nil {
			return err
		}
		file.Abort()
	}
	p.ruleReports = false
	p.results = append(p.results, &periods{sink: sink, gathers: true})
	sink.pipeline = p
	sink.writer, err = p.format.Open(formats.Options{})
	return err
}

// Add takes a round that has passed the stages.
func (o *Ongoing) Add(round stacks.Round) error {
	o.mu.Lock()
	o.private = o.private || o.pipeline.holdsRawValues(round)
	o.writer.Add(round)
	o.mu.Unlock()
	return o.Show(round)
}

// Finish saves the samples if -o names a file.
func (o *Ongoing) Finish(stacks.Info) func() error {
	return func() (err error) {
		if o.pipeline.options.Output != "" {
			_, err = o.Save()
		}
		return err
	}
}

// Abort has no file to give up.
func (o *Ongoing) Abort() {}

// Reset forgets the samples so far.
func (o *Ongoing) Reset() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.writer, _ = o.pipeline.format.Open(formats.Options{}) // It has opened before.
	o.before = o.pipeline.info()
}

// Save writes the samples, and returns the name of the file. Without -o, each save gets a name of its own.
func (o *Ongoing) Save() (path string, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	info := o.pipeline.info()
	info.Duration -= o.before.Duration
	info.Rounds -= o.before.Rounds
	info.Samples -= o.before.Samples
	info.Truncated -= o.before.Truncated
	pid := 0
	if len(info.Processes) > 0 {
		pid = info.Processes[0].PID
	}
	path = cmp.Or(o.pipeline.options.Output, fmt.Sprintf("pmprof-%d-%s.html", pid, time.Now().Format("20060102-150405")))
	file, err := o.pipeline.openFile(path)
	if err != nil {
		return "", err
	}
	file.Private = o.private
	return path, file.Replace(func(w io.Writer) error { return o.writer.Write(w, info) })
}
