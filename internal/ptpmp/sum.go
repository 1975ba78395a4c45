// Package ptpmp sums stacks as Percona Toolkit's pt-pmp does.
package ptpmp

import (
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"pmprof/internal/message"
	"pmprof/internal/pipeline"
	"pmprof/stacks"
	"pmprof/stacks/report"
)

// A comma, or a repetition that may hold one.
var commaOrRepetition = regexp.MustCompile(`\{\d*,\d*\}|\s*,\s*`)

// alternatives turns "^21$,^3\d{1,2}$" into "^21$|^3\d{1,2}$".
func alternatives(list string) string {
	return commaOrRepetition.ReplaceAllStringFunc(strings.Trim(list, ", "), func(match string) string {
		if match[0] == '{' {
			return match
		}
		return "|"
	})
}

// Sum counts the stacks of the threads that --tids selects.
type Sum struct {
	tids        *regexp.Regexp // nil for all
	labeler     stacks.Labeler
	arranger    stacks.Arranger // gives a name to the empty stack of a kernel thread
	writer      report.PtPmp
	taken, kept int
}

// NewSum takes the values of --tids and --lines.
func NewSum(tids string, frames int) (*Sum, error) {
	if strings.TrimSpace(tids) == "*" { // pt-pmp's default, which is no regular expression
		tids = ""
	}
	pattern, err := pipeline.Pattern("--tids", alternatives(tids))
	return &Sum{tids: pattern, writer: report.PtPmp{Frames: frames}}, err
}

// Add counts a round. It never fails.
func (s *Sum) Add(round stacks.Round) error {
	s.taken += len(round.Samples)
	if s.tids != nil {
		round.Samples = slices.DeleteFunc(round.Samples, func(sample stacks.Sample) bool {
			return !s.tids.MatchString(strconv.Itoa(sample.Thread.TID))
		})
	}
	s.kept += len(round.Samples)
	s.labeler.Apply(&round)
	s.arranger.Apply(&round)
	s.writer.Add(round)
	return nil
}

// Write writes the sum in pt-pmp's layout.
func (s *Sum) Write(w io.Writer) error {
	if s.taken > 0 && s.kept == 0 {
		message.Warnf("the profile is empty: --tids matched no thread")
	}
	return s.writer.Write(w, stacks.Info{})
}
