package stacks

import (
	"slices"
	"strings"
)

// Merger makes the rounds of several files look like those of one: equal stacks and threads become
// the same pointers, so that later caches grow with the distinct stacks and not with the files.
// Its zero value is ready.
type Merger struct {
	table   Table
	threads Cache[Thread, *Thread]

	fileStacks  Cache[*Stack, *Stack]
	fileThreads Cache[*Thread, *Thread]
}

// NextFile lets go of the stacks and threads of the file before.
func (m *Merger) NextFile() { m.fileStacks, m.fileThreads = nil, nil }

// Merge replaces the round's stacks and threads in place.
func (m *Merger) Merge(round Round) {
	for i := range round.Samples {
		sample := &round.Samples[i]
		sample.Stack = m.stack(sample.Stack)
		sample.Kernel = m.stack(sample.Kernel)
		sample.Thread = m.fileThreads.Load(sample.Thread, m.thread, maxCached)
	}
}

func (m *Merger) thread(t *Thread) *Thread {
	return m.threads.Load(*t, func(Thread) *Thread { return t }, maxCached)
}

func (m *Merger) stack(s *Stack) *Stack {
	if s == nil {
		return nil
	}
	return m.fileStacks.Load(s, func(s *Stack) *Stack {
		return m.table.Push(m.stack(s.parent), m.table.Frame(*s.frame))
	}, maxCached)
}

// MergeInfo returns the info of several runs taken as one. Durations and counts add up. Start is
// the earliest, or zero if any run has none; Captures are those that all runs have; the median,
// longest and share of the pauses are the worst.
func MergeInfo(infos ...Info) Info {
	if len(infos) == 0 {
		return Info{}
	}
	all := infos[0]
	all.Processes = slices.Clone(all.Processes)
	all.Captures = slices.Clone(all.Captures)
	all.Notes = slices.Clone(all.Notes)
	all.Incidents = slices.Clone(all.Incidents)
	hosts := []string{all.Host}
	for _, info := range infos[1:] {
		if info.Host != "" && !slices.Contains(hosts, info.Host) {
			hosts = append(hosts, info.Host)
		}
		all.add(info)
	}
	all.Host = strings.TrimPrefix(strings.Join(hosts, ", "), ", ") // The first may be unknown.
	return all
}

func (all *Info) add(info Info) {
	if info.Start.Before(all.Start) { // the zero time is before any other
		all.Start = info.Start
	}
	if !slices.Equal(all.Command, info.Command) {
		all.Command = nil
	}
	if all.Engine != info.Engine {
		all.Engine = ""
	}
	if all.Rate != info.Rate {
		all.Rate = 0
	}
	all.Ended = info.Ended
	all.Duration += info.Duration
	all.Rounds += info.Rounds
	all.Samples += info.Samples
	all.Truncated += info.Truncated
	all.Pause.Stops += info.Pause.Stops
	all.Pause.Interrupted += info.Pause.Interrupted
	all.Pause.Median = max(all.Pause.Median, info.Pause.Median)
	all.Pause.Max = max(all.Pause.Max, info.Pause.Max)
	all.Pause.Share = max(all.Pause.Share, info.Pause.Share)
	all.Captures = slices.DeleteFunc(all.Captures, func(c Capture) bool { return !slices.Contains(info.Captures, c) })
	for _, process := range info.Processes {
		if !slices.ContainsFunc(all.Processes, func(p Process) bool { return p.PID == process.PID && p.Name == process.Name }) {
			all.Processes = append(all.Processes, process)
		}
	}
	for _, incident := range info.Incidents {
		if !slices.ContainsFunc(all.Incidents, func(i Incident) bool { return i.Time.Equal(incident.Time) && i.Reason == incident.Reason }) {
			all.Incidents = append(all.Incidents, incident)
		}
	}
	for _, note := range info.Notes {
		if !slices.Contains(all.Notes, note) {
			all.Notes = append(all.Notes, note)
		}
	}
}
