package pipeline

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"pmprof/internal/formats"
	"pmprof/internal/message"
	"pmprof/stacks"
)

// The function ends at the first colon that is neither part of a :: nor in an [abi:tag]. A global has none.
var captureSyntax = regexp.MustCompile(`(?s)^([^=:]+)=((?:::|\[[^\]]*\]|[^:\[])*?):((?:::|[^:]).*)$`)

func parseCapture(text string) (stacks.Capture, error) {
	var c stacks.Capture
	if part := captureSyntax.FindStringSubmatch(text); part != nil {
		c = stacks.Capture{Name: strings.TrimSpace(part[1]), Function: strings.TrimSpace(part[2]), Expression: strings.TrimSpace(part[3])}
	}
	if c.Name == "" || c.Expression == "" {
		return c, message.Misuse("--capture %q: write it as NAME=FUNCTION:EXPRESSION, such as 'url=Server::handle:request->url', or for a global as NAME=:EXPRESSION", text)
	}
	return c, nil
}

// addCaptures refuses a name that was taken before. Among themselves, captures of one name are alternatives.
func (s *Stages) addCaptures(added ...stacks.Capture) error {
	before := s.captures
	for _, c := range added {
		i := slices.IndexFunc(before, func(other stacks.Capture) bool { return other.Name == c.Name })
		switch {
		case i < 0:
			s.captures = append(s.captures, c)
		case before[i] != c:
			return message.Misuse("two captures are called %s: %s and %s; rename one", c.Name, before[i].Text(), c.Text())
		}
	}
	return nil
}

// Captures returns what --capture and the rules ask for.
func (s *Stages) Captures() []stacks.Capture { return s.captures }

// dropRuleValues takes the rules' own values out of the samples. A rule may have captured a statement in order
// to return it without its literals, and formats such as pprof write every value that a sample has.
func (s *Stages) dropRuleValues(round *stacks.Round) {
	if len(s.ruleValues) == 0 {
		return
	}
	for i, sample := range round.Samples {
		var kept map[string]string // The sample's own map is shared, and must not change.
		for name, value := range sample.Vars {
			if slices.Contains(s.ruleValues, name) {
				continue
			}
			if kept == nil {
				kept = map[string]string{}
			}
			kept[name] = value
		}
		round.Samples[i].Vars = kept
	}
}

// holdsRawValues reports whether a round, once it is written in the chosen format, shows values as the process had them.
func (p *Pipeline) holdsRawValues(round stacks.Round) bool {
	hasValue := func(sample stacks.Sample) bool {
		return len(sample.Vars) > 0 || p.format.ShowsValues && sample.Call != nil && sample.Call.Value != ""
	}
	return (p.format.ShowsValues || len(p.options.Captures) > 0) && slices.ContainsFunc(round.Samples, hasValue)
}

// checkRecorded returns an error if the file lacks a capture that is needed.
func (s *Stages) checkRecorded(file *formats.Input) error {
	info := file.Info
	for _, c := range s.captures {
		if slices.Contains(info.Captures, c) || s.rules != nil && s.rules.CanDoWith(info.Captures, c) {
			continue
		}
		var recorded string
		for _, other := range info.Captures {
			recorded += fmt.Sprintf(" ('%s' was)", other.Text())
		}
		return fmt.Errorf("%s: the capture '%s' was not recorded%s; give the same rule or --capture to 'pmprof record --save'",
			file.Name(), c.Text(), recorded)
	}
	return nil
}
