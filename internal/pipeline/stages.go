package pipeline

import (
	"regexp"
	"slices"
	"strings"

	"pmprof/internal/message"
	"pmprof/scripts"
	"pmprof/stacks"
	"pmprof/stacks/waiting"
)

// StageOptions say how stacks are labelled, filtered and passed through rules. Each field is the
// flag of that name, as the user wrote it.
type StageOptions struct {
	Threads, Processes, Lines, FullNames, Addresses, KernelFrames, InterpreterFrames, Waits bool

	Focus, Ignore, From, Upto, Hide string
	Depth                           int
	Reverse                         bool

	Scripts, Args, Captures []string
}

// Stages is all that happens to a round between its source and a sink.
type Stages struct {
	cachingStages
	// fresh is those stages before their first round, with nothing cached.
	fresh cachingStages
	// unmatched are the filter's patterns that are not yet known to have matched a frame.
	unmatched []filterPattern
	filters   bool
	waits     bool
	rules     *scripts.Rules // nil without -s
	captures  []stacks.Capture
	// ruleValues names the values that only rules have asked for. They go no further than the rules.
	ruleValues []string
	// resolver is nil unless the output or a rule asks for holders.
	resolver *waiting.Resolver
	// summer is nil unless equal samples may be joined.
	summer *summer
	marker waiting.Marker
	// starting is set from Begin until the first round.
	starting func() stacks.Info

	// How many samples came in, passed the filters, and passed the rules.
	taken, filtered, kept int
	sawKernel             bool
}

type cachingStages struct {
	labeler     stacks.Labeler
	classifier  waiting.Classifier
	filter      stacks.Filter
	waitLabeler waiting.Labeler
	arranger    stacks.Arranger
}

type filterPattern struct {
	flag    string
	pattern *regexp.Regexp
}

// ruleFiles returns the paths of the rules that are not built in.
func (o *StageOptions) ruleFiles() []string {
	return slices.DeleteFunc(slices.Clone(o.Scripts), func(name string) bool { return !scripts.IsFile(name) })
}

// Open checks the options and loads the rules.
func (o *StageOptions) Open() (*Stages, error) {
	s := &Stages{waits: o.Waits}
	s.labeler = stacks.Labeler{
		FullNames: o.FullNames, Lines: o.Lines, Addresses: o.Addresses,
		KernelFrames: o.KernelFrames, InterpreterFrames: o.InterpreterFrames,
	}
	s.arranger = stacks.Arranger{Processes: o.Processes, Threads: o.Threads, Reverse: o.Reverse}
	for _, step := range []func(*Stages) error{o.openFilter, o.openCaptures, o.openRules} {
		if err := step(s); err != nil {
			s.Close()
			return nil, err
		}
	}
	s.fresh = s.cachingStages
	return s, nil
}

func (o *StageOptions) openFilter(s *Stages) error {
	if o.Depth < 0 {
		return message.Misuse("--depth %d: give a number of frames, or 0 for all", o.Depth)
	}
	s.filter.Depth = o.Depth
	for _, part := range []struct {
		flag, text string
		field      **regexp.Regexp
	}{
		{"--focus", o.Focus, &s.filter.Focus}, {"--ignore", o.Ignore, &s.filter.Ignore},
		{"--from", o.From, &s.filter.From}, {"--upto", o.Upto, &s.filter.Upto}, {"--hide", o.Hide, &s.filter.Hide},
	} {
		pattern, err := Pattern(part.flag, part.text)
		if err != nil {
			return err
		}
		*part.field = pattern
		if pattern != nil {
			s.filters = true
			s.unmatched = append(s.unmatched, filterPattern{part.flag, pattern})
		}
	}
	return nil
}

func (o *StageOptions) openCaptures(s *Stages) error {
	for _, text := range o.Captures {
		capture, err := parseCapture(text)
		if err == nil {
			err = s.addCaptures(capture)
		}
		if err != nil {
			return err
		}
		s.arranger.Vars = append(s.arranger.Vars, capture.Name)
	}
	return nil
}

func (o *StageOptions) openRules(s *Stages) error {
	args := map[string]string{}
	for _, pair := range o.Args {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			return message.Misuse("--arg %q: write it as KEY=VALUE", pair)
		}
		args[key] = value
	}
	if len(o.Scripts) == 0 {
		if len(args) > 0 {
			return message.Misuse("--arg has no rule to go to; name one with -s")
		}
		return nil
	}
	rules, err := scripts.Load(o.Scripts, args)
	if err != nil {
		return err
	}
	s.rules = rules
	for _, capture := range rules.Captures() {
		if !slices.Contains(s.arranger.Vars, capture.Name) {
			s.ruleValues = append(s.ruleValues, capture.Name)
		}
	}
	return s.addCaptures(rules.Captures()...)
}

// Begin gives the info of a run, whose start the rules learn at the next round.
func (s *Stages) Begin(run func() stacks.Info) { s.starting = run }

// Apply labels a round, filters it, runs the rules and adds the waits and root frames. Only rules can fail.
// When a rule fails, the samples that it had finished are still arranged.
func (s *Stages) Apply(round *stacks.Round) (err error) {
	s.taken += len(round.Samples)
	if s.labeler.KernelFrames && !s.sawKernel {
		s.sawKernel = slices.ContainsFunc(round.Samples, func(sample stacks.Sample) bool { return sample.Kernel != nil })
	}
	s.labeler.Apply(round)
	s.classifier.Apply(round)
	s.marker.Apply(round)
	for i := range round.Samples {
		round.Samples[i].Unfiltered = round.Samples[i].Stack
	}
	if s.filters || s.filter.Depth > 0 {
		s.filter.Apply(round)
	}
	s.filtered += len(round.Samples)
	if s.rules != nil {
		err = s.applyRules(round)
		s.dropRuleValues(round)
	}
	s.kept += len(round.Samples)
	if s.waits {
		s.waitLabeler.Apply(round)
	}
	s.arranger.Apply(round)
	return err
}

func (s *Stages) applyRules(round *stacks.Round) error {
	if s.starting != nil {
		s.rules.SetStart(s.starting().Start)
		s.starting = nil
	}
	return s.rules.Apply(round)
}

// dropCaches lets go of the stacks and threads seen so far. From then on, equal stacks are new pointers.
func (s *Stages) dropCaches() {
	s.unmatched = slices.DeleteFunc(s.unmatched, func(p filterPattern) bool { return s.filter.Matched(p.pattern) })
	s.cachingStages = s.fresh
}

// Interrupt makes a rule that is running, or the next to run, fail with the cause. Any goroutine may call it.
func (s *Stages) Interrupt(cause error) {
	if s.rules != nil {
		s.rules.Interrupt(cause)
	}
}

// reporter returns the writer that runs a rule's report hook, or nil.
func (s *Stages) reporter() stacks.Writer {
	if s.rules == nil {
		return nil
	}
	return s.rules.Reporter()
}

// Close frees the rules, and warns of the options that had nothing to work on.
func (s *Stages) Close() {
	s.dropCaches()
	if s.taken > 0 {
		for _, p := range s.unmatched {
			message.Warnf("%s '%s' matched no frame", p.flag, p.pattern)
		}
		if s.labeler.KernelFrames && !s.sawKernel {
			message.Warnf("--kernel-frames: no sample has any; the kernel engine records them, and needs root")
		}
	}
	if s.rules != nil {
		s.rules.Close()
	}
}

// Pattern compiles a flag's regular expression. It returns nil for a flag that was not given.
func Pattern(flag, text string) (*regexp.Regexp, error) {
	if text == "" {
		return nil, nil
	}
	pattern, err := regexp.Compile(text)
	if err != nil {
		return nil, message.Misuse("%s: %w; to match the text as it is, write '%s'", flag, err, regexp.QuoteMeta(text))
	}
	return pattern, nil
}
