package stacks

import (
	"regexp"
	"slices"
)

// Filter is the stage that drops samples and frames by label. Its parts act in the order of its
// fields, and those left zero do nothing. Each distinct frame and stack is judged once.
type Filter struct {
	// Focus keeps only the samples with a matching frame, and Ignore drops those with one.
	Focus, Ignore *regexp.Regexp
	// From makes the outermost matching frame the root, and drops the samples without one.
	From *regexp.Regexp
	// Upto cuts off what the outermost matching frame calls.
	Upto *regexp.Regexp
	// Hide removes the matching frames.
	Hide *regexp.Regexp
	// Depth keeps that many frames, from the root.
	Depth int

	table   Table
	matches Cache[patternOnFrame, bool]
	matched map[*regexp.Regexp]bool
	stacks  Cache[*Stack, verdict]
}

type patternOnFrame struct {
	pattern *regexp.Regexp
	frame   *Frame
}

type verdict struct {
	stack *Stack
	keep  bool
}

// Apply filters a labelled round.
func (f *Filter) Apply(round *Round) {
	f.table.ForgetIfFull(maxCached)
	if f.matched == nil {
		f.matched = map[*regexp.Regexp]bool{}
	}
	kept := round.Samples[:0]
	for _, sample := range round.Samples {
		if v := f.stacks.Load(sample.Stack, f.judge, maxCached); v.keep {
			sample.Stack = v.stack
			kept = append(kept, sample)
		}
	}
	round.Samples = kept
}

// Matched reports whether one of the filter's patterns has matched any frame, even in a sample
// that another pattern dropped.
func (f *Filter) Matched(pattern *regexp.Regexp) bool { return f.matched[pattern] }

func (f *Filter) judge(s *Stack) verdict {
	frames := s.Frames()
	for _, pattern := range []*regexp.Regexp{f.Focus, f.Ignore, f.From, f.Upto, f.Hide} {
		if !f.matched[pattern] && f.find(pattern, frames) >= 0 {
			f.matched[pattern] = true
		}
	}
	if f.Focus != nil && f.find(f.Focus, frames) < 0 || f.find(f.Ignore, frames) >= 0 {
		return verdict{}
	}
	if f.From != nil {
		root := f.find(f.From, frames)
		if root < 0 {
			return verdict{}
		}
		frames = frames[root:]
	}
	if leaf := f.find(f.Upto, frames); leaf >= 0 {
		frames = frames[:leaf+1]
	}
	frames = slices.DeleteFunc(frames, func(frame *Frame) bool { return f.match(f.Hide, frame) })
	if f.Depth > 0 {
		frames = frames[:min(f.Depth, len(frames))]
	}
	return verdict{f.table.Stack(frames...), true}
}

func (f *Filter) find(pattern *regexp.Regexp, frames []*Frame) int {
	return slices.IndexFunc(frames, func(frame *Frame) bool { return f.match(pattern, frame) })
}

func (f *Filter) match(pattern *regexp.Regexp, frame *Frame) bool {
	return pattern != nil && f.matches.Load(patternOnFrame{pattern, frame}, func(patternOnFrame) bool { return frame.Matches(pattern) }, maxCached)
}

// Matches reports whether the pattern matches the frame's label or its short name, so that
// ^parse$ finds "parse (json.c:120)" and "parse(char const*)" too.
func (f *Frame) Matches(pattern *regexp.Regexp) bool {
	return pattern.MatchString(f.Text()) || f.Name != "" && pattern.MatchString(f.ShortName())
}
