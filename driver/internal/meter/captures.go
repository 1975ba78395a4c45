package meter

import (
	"fmt"
	"maps"
	"slices"

	"pmprof/stacks"
)

// NullText is why a capture of text has no value when its pointer is null.
const NullText = "it is a null pointer"

// maxReasons bounds the reasons of a capture that are told apart, since one may hold an address.
const maxReasons = 4

// captures holds what became of each capture, by name.
type captures map[string]*outcomes

type outcomes struct {
	hadValue bool
	// misses counts the reads without a value, by reason. One read of a sleeper can stand for many samples.
	misses map[string]int
}

func (c *captures) of(name string) *outcomes {
	if *c == nil {
		*c = captures{}
	}
	if (*c)[name] == nil {
		(*c)[name] = &outcomes{misses: map[string]int{}}
	}
	return (*c)[name]
}

// Captured records the outcome of the captures that apply to a sample: by name, their values, or why
// they have none.
func (m *Meter) Captured(values, reasons map[string]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range values {
		m.captures.of(name).hadValue = true
	}
	for name, reason := range reasons {
		misses := m.captures.of(name).misses
		if misses[reason] == 0 && len(misses) >= maxReasons {
			reason = "other reasons"
		}
		misses[reason]++
	}
}

// sentences says which of a run's captures lacked values, and why.
func (c captures) sentences(asked []stacks.Capture, samples int) (all []string) {
	for _, capture := range asked {
		if c[capture.Name] == nil && samples > 0 && capture.Function != "" {
			all = append(all, fmt.Sprintf("capture %s had no value, because %s was on no stack; name a function as the profile does", capture.Name, capture.Function))
		}
	}
	all = slices.Compact(all) // A capture's alternatives say the same.
	for _, name := range slices.Sorted(maps.Keys(c)) {
		for _, reason := range slices.Sorted(maps.Keys(c[name].misses)) {
			// A pointer that is null at times is how a program says that there is no text.
			if reason != NullText || !c[name].hadValue {
				all = append(all, fmt.Sprintf("capture %s had no value in %d of its reads: %s", name, c[name].misses[reason], reason))
			}
		}
	}
	return all
}
