package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"pmprof/scripts"
	"pmprof/stacks"
)

// stageFlags say how stacks are labelled, filtered and passed through rules.
type stageFlags struct {
	threads, processes, lines, fullNames, addresses bool

	focus, ignore, from, upto, hide string
	depth                           int
	reverse                         bool

	scripts, args, captures []string
}

func (f *stageFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.threads, "threads", false, "put each thread under a root frame of its own")
	flags.BoolVar(&f.processes, "processes", false, "put each process under a root frame of its own")
	flags.BoolVar(&f.lines, "lines", false, "add the file and line to each name")
	flags.BoolVar(&f.fullNames, "full-names", false, "keep parameter lists, symbol versions and clone suffixes")
	flags.BoolVar(&f.addresses, "addresses", false, "show a function without a name as module+offset")
	flags.StringVar(&f.focus, "focus", "", "keep only the samples with a frame that matches `REGEX`")
	flags.StringVar(&f.ignore, "ignore", "", "drop the samples with a frame that matches `REGEX`")
	flags.StringVar(&f.from, "from", "", "start stacks at the frame that matches `REGEX`, and drop the others")
	flags.StringVar(&f.upto, "upto", "", "end stacks at the frame that matches `REGEX`")
	flags.StringVar(&f.hide, "hide", "", "remove the frames that match `REGEX`")
	flags.IntVar(&f.depth, "depth", 0, "keep `N` frames of each stack, from the root")
	flags.BoolVar(&f.reverse, "reverse", false, "turn each stack over, leaf first")
	flags.StringArrayVarP(&f.scripts, "script", "s", nil, "apply a Lua `RULE`: a file, or a built-in one (see 'pmprof rules'); repeatable")
	_ = cmd.RegisterFlagCompletionFunc("script", func(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		return completeRuleNames(prefix), cobra.ShellCompDirectiveDefault
	})
	flags.StringArrayVar(&f.args, "arg", nil, "give the rules a `KEY=VALUE`; repeatable")
	flags.StringArrayVar(&f.captures, "capture", nil,
		"add an expression's value in a function as a root frame: `NAME=FUNCTION:EXPRESSION`; repeatable")
}

// stages is all that happens to a round between its source and a writer.
type stages struct {
	labeler  stacks.Labeler
	filter   stacks.Filter
	patterns []filterPattern
	rules    *scripts.Rules // nil without -s
	arranger stacks.Arranger
	captures []stacks.Capture

	// How many samples came in, passed the filters, and passed the rules.
	taken, filtered, kept int
}

type filterPattern struct {
	flag    string
	pattern *regexp.Regexp
}

// open checks the flags and loads the rules.
func (f *stageFlags) open() (*stages, error) {
	s := &stages{
		labeler:  stacks.Labeler{FullNames: f.fullNames, Lines: f.lines, Addresses: f.addresses},
		arranger: stacks.Arranger{Processes: f.processes, Threads: f.threads, Reverse: f.reverse},
	}
	for _, step := range []func(*stages) error{f.openFilter, f.openCaptures, f.openRules} {
		if err := step(s); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (f *stageFlags) openFilter(s *stages) error {
	if f.depth < 0 {
		return misuse("--depth %d: give a number of frames, or 0 for all", f.depth)
	}
	s.filter.Depth = f.depth
	for _, part := range []struct {
		flag, text string
		field      **regexp.Regexp
	}{
		{"--focus", f.focus, &s.filter.Focus}, {"--ignore", f.ignore, &s.filter.Ignore},
		{"--from", f.from, &s.filter.From}, {"--upto", f.upto, &s.filter.Upto}, {"--hide", f.hide, &s.filter.Hide},
	} {
		pattern, err := flagPattern(part.flag, part.text)
		if err != nil {
			return err
		}
		if *part.field = pattern; pattern != nil {
			s.patterns = append(s.patterns, filterPattern{part.flag, pattern})
		}
	}
	return nil
}

func (f *stageFlags) openCaptures(s *stages) error {
	for _, text := range f.captures {
		capture, err := parseCapture(text)
		if err == nil {
			err = s.addCapture(capture)
		}
		if err != nil {
			return err
		}
		s.arranger.Vars = append(s.arranger.Vars, capture.Name)
	}
	return nil
}

func (f *stageFlags) openRules(s *stages) error {
	args := map[string]string{}
	for _, pair := range f.args {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			return misuse("--arg %q: write it as KEY=VALUE", pair)
		}
		args[key] = value
	}
	if len(f.scripts) == 0 {
		if len(args) > 0 {
			return misuse("--arg has no rule to go to; name one with -s")
		}
		return nil
	}
	rules, err := scripts.Load(f.scripts, args)
	if err != nil {
		return err
	}
	s.rules = rules
	for _, capture := range rules.Captures() {
		if err := s.addCapture(capture); err != nil {
			return err
		}
	}
	return nil
}

// The function ends at the first colon that is neither part of a :: nor in an [abi:tag].
var captureSyntax = regexp.MustCompile(`(?s)^([^=:]+)=((?:::|\[[^\]]*\]|[^:\[])+?):((?:::|[^:]).*)$`)

func parseCapture(text string) (stacks.Capture, error) {
	var c stacks.Capture
	if part := captureSyntax.FindStringSubmatch(text); part != nil {
		c = stacks.Capture{Name: strings.TrimSpace(part[1]), Function: strings.TrimSpace(part[2]), Expression: strings.TrimSpace(part[3])}
	}
	if c.Name == "" || c.Function == "" || c.Expression == "" {
		return c, misuse("--capture %q: write it as NAME=FUNCTION:EXPRESSION, such as 'url=Server::handle:request->url'", text)
	}
	return c, nil
}

func captureText(c stacks.Capture) string { return c.Name + "=" + c.Function + ":" + c.Expression }

func (s *stages) addCapture(c stacks.Capture) error {
	i := slices.IndexFunc(s.captures, func(other stacks.Capture) bool { return other.Name == c.Name })
	switch {
	case i < 0:
		s.captures = append(s.captures, c)
	case s.captures[i] != c:
		return misuse("two captures are called %s: %s and %s; rename one", c.Name, captureText(s.captures[i]), captureText(c))
	}
	return nil
}

// Captures returns what --capture and the rules ask for.
func (s *stages) Captures() []stacks.Capture { return s.captures }

// checkRecorded returns an error if files with this info lack a capture that is needed.
func (s *stages) checkRecorded(info stacks.Info) error {
	for _, c := range s.captures {
		if slices.Contains(info.Captures, c) {
			continue
		}
		var recorded string
		for _, other := range info.Captures {
			recorded += fmt.Sprintf(" ('%s' was)", captureText(other))
		}
		return fmt.Errorf("the capture '%s' was not recorded%s; give the same rule or --capture to 'pmprof record --save'",
			captureText(c), recorded)
	}
	return nil
}

// Apply is a stacks.Stage. When a rule fails, the samples that it had finished are still arranged.
func (s *stages) Apply(round *stacks.Round) (err error) {
	s.taken += len(round.Samples)
	_ = s.labeler.Apply(round) // only rules can fail
	if len(s.patterns) > 0 || s.filter.Depth > 0 {
		_ = s.filter.Apply(round)
	}
	s.filtered += len(round.Samples)
	if s.rules != nil {
		err = s.rules.Apply(round)
	}
	s.kept += len(round.Samples)
	_ = s.arranger.Apply(round)
	return err
}

// Interrupt makes a rule that is running, or the next to run, fail with the cause. Any goroutine may call it.
func (s *stages) Interrupt(cause error) {
	if s.rules != nil {
		s.rules.Interrupt(cause)
	}
}

// reporter returns the writer that runs a rule's report hook, or nil.
func (s *stages) reporter() stacks.Writer {
	if s.rules == nil {
		return nil
	}
	return s.rules.Reporter()
}

// Close frees the rules, and warns of the filters that matched nothing.
func (s *stages) Close() {
	for _, p := range s.patterns {
		if s.taken > 0 && !s.filter.Matched(p.pattern) {
			warnf("%s '%s' matched no frame", p.flag, p.pattern)
		}
	}
	if s.rules != nil {
		s.rules.Close()
	}
}
