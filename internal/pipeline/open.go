package pipeline

import (
	"cmp"
	"os"
	"slices"
	"time"

	"pmprof/internal/formats"
	"pmprof/internal/message"
	"pmprof/internal/output"
	"pmprof/internal/push"
	"pmprof/stacks"
)

// Options say what becomes of rounds: the stages, the output, and a recording. Most fields are the
// flag of that name.
type Options struct {
	StageOptions
	Output, Format, Sort string
	MinTime              time.Duration
	// DefaultFormat is used when neither Format nor the extension of Output names one.
	DefaultFormat string
	// Writer, if set, is the one format of a command that has no -f.
	Writer stacks.Writer

	// Inputs are the files that the command reads besides its rules, with "-" for stdin. No output may replace one.
	Inputs []string
	// fromFiles says that the rounds are read from files. The command can be repeated, so no partial result is published.
	fromFiles bool

	Save  string
	Every time.Duration
	Keep  int

	Push   string
	Labels []string
	// OnCPU says that only running threads are sampled, so that a push is a CPU profile.
	OnCPU bool
	// Watcher or Ongoing, if set, takes the place of the output and the recording.
	Watcher Watcher
	Ongoing *Ongoing
}

// ToStdout reports whether the output goes to stdout.
func (o *Options) ToStdout() bool { return output.NamesStdout(o.Output) }

// OnlyToStdout reports whether the run has no purpose once nobody reads stdout.
func (o *Options) OnlyToStdout() bool {
	return o.ToStdout() && o.Save == "" && o.Push == "" && o.Watcher == nil
}

func (o *Options) check() error {
	switch {
	case !slices.Contains([]string{"", "self", "total"}, o.Sort):
		return message.Misuse("--sort %s: choose self or total", o.Sort)
	case o.Save != "" && output.NamesStdout(o.Save):
		return message.Misuse("--save needs a file of its own; stdout is for the output")
	case o.Every > 0 && o.Every < time.Second: // files are named by the second
		return message.Misuse("--every %v: give a period of a second or more, such as 60s or 1h", o.Every)
	case o.Every > 0 && o.OnlyToStdout():
		return message.Misuse("--every starts new files, so it needs -o or --save, unless it is the period of --push")
	case len(o.Labels) > 0 && o.Push == "":
		return message.Misuse("--label goes with the profiles of --push; give that too")
	case o.Keep < 0:
		return message.Misuse("--keep %d: give a number of periods", o.Keep)
	case o.Keep > 0 && o.Every == 0:
		return message.Misuse("--keep counts the periods of --every; give that too")
	}
	return nil
}

// ChooseFormat returns the format, and whether -f or the extension of -o asked for it.
func (o *Options) ChooseFormat() (chosen formats.Format, asked bool, err error) {
	if o.Writer != nil {
		return formats.Format{Open: func(formats.Options) (stacks.Writer, error) { return o.Writer, nil }}, true, nil
	}
	name, err := formats.Asked(o.Format, o.Output)
	if err == nil {
		chosen, err = formats.Named(cmp.Or(name, o.DefaultFormat, "folded"))
	}
	return chosen, name != "", err
}

// Open checks the options, loads the rules and opens the outputs, leaving what they hold as it is.
// The caller must end the pipeline with Close or Abort.
func (o *Options) Open() (*Pipeline, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	format, asked, err := o.ChooseFormat()
	if err != nil {
		return nil, err
	}
	stages, err := o.StageOptions.Open()
	if err != nil {
		return nil, err
	}
	p := &Pipeline{Stages: stages, options: *o, format: format, ruleReports: !asked && stages.reporter() != nil}
	if asked && o.Format == "" && o.Writer == nil && o.Ongoing == nil && stages.reporter() != nil {
		message.Warnf("the name %s chooses the format %s, which takes the place of the rule's report; for the report, redirect stdout to that file",
			o.Output, format.Name)
	}
	if format.Stream != nil {
		p.ruleValues = nil // jsonl is no profile: it shows each sample as a rule sees it, in a private file.
	}
	p.resolveHolders(format.ShowsHolders && !p.ruleReports || o.Ongoing != nil, p.patience())
	if p.canSum() {
		p.summer = &summer{}
	}
	p.run = func() stacks.Info { return stacks.Info{} }
	if err := p.openSinks(); err != nil {
		p.Abort()
		return nil, err
	}
	return p, nil
}

func (p *Pipeline) openSinks() error {
	if err := p.openPush(); err != nil {
		return err
	}
	if p.options.Ongoing != nil {
		return p.openOngoing(p.options.Ongoing)
	}
	watcher := p.options.Watcher
	if watcher == nil {
		return p.openOutputs()
	}
	sampled, shown := watcher.Sinks(p.info, p.Replay)
	p.recorders = append(p.recorders, &periods{sink: sampled})
	p.results = append(p.results, &periods{sink: shown})
	if p.rules != nil {
		p.rules.OnTrigger(watcher.RuleTriggered)
	}
	return nil
}

func (p *Pipeline) openPush() (err error) {
	if p.options.Push == "" {
		return nil
	}
	if p.pusher, err = push.Open(p.options.Push, p.options.Labels, p.options.OnCPU); err != nil {
		return err
	}
	open := func(time.Time, func() stacks.Info) (Sink, error) { return p.pusher.NewPeriod(), nil }
	every := cmp.Or(p.options.Every, push.DefaultPeriod)
	p.results = append(p.results, &periods{every: every, open: open, run: p.info, sink: p.pusher.NewPeriod()})
	return nil
}

// openOutputs opens the files of -o and --save.
func (p *Pipeline) openOutputs() error {
	now := time.Now()
	result, err := p.openFiles(p.options.Output, now, func(path string, info func() stacks.Info) (Sink, error) {
		file, err := p.openFile(path)
		if err != nil {
			return nil, err
		}
		p.output = cmp.Or(p.output, file)
		sink, err := p.openResult(file, info)
		if err != nil {
			file.Abort()
		}
		return sink, err
	})
	if err != nil {
		return err
	}
	result.gathers = p.format.Stream == nil
	p.results = append(p.results, result)
	if p.options.Save == "" {
		return nil
	}
	recorder, err := p.openFiles(p.options.Save, now, func(path string, info func() stacks.Info) (Sink, error) {
		file, err := p.openFile(path)
		if err != nil {
			return nil, err
		}
		if p.output.SameAs(file) {
			file.Abort()
			return nil, message.Misuse("the output and --save are the same file, %s; give each its own", path)
		}
		return openSaver(file, info)
	})
	if err == nil {
		p.recorders = append(p.recorders, recorder)
	}
	return err
}

func (p *Pipeline) openFile(path string) (*output.File, error) {
	return output.Open(path, slices.Concat(p.options.Inputs, p.options.ruleFiles())...)
}

// openFiles gives each period of --every a file of its own. Stdout always takes the whole run.
func (p *Pipeline) openFiles(path string, now time.Time, open func(string, func() stacks.Info) (Sink, error)) (*periods, error) {
	if p.options.Every == 0 || output.NamesStdout(path) {
		return openPeriods(0, func(_ time.Time, info func() stacks.Info) (Sink, error) { return open(path, info) }, now, p.info)
	}
	if stat, err := os.Stat(path); err == nil && !stat.Mode().IsRegular() {
		return nil, message.Misuse("--every makes a file for each period, and %s is not a file's name", path)
	}
	files := &series{path: path, keep: p.options.Keep}
	return openPeriods(p.options.Every, func(start time.Time, info func() stacks.Info) (Sink, error) {
		name := files.next(start)
		sink, err := open(name, info)
		if err != nil {
			return nil, err
		}
		return files.include(name, sink), nil
	}, now, p.info)
}
