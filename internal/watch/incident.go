package watch

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"pmprof/internal/message"
	"pmprof/internal/pipeline"
	"pmprof/stacks"
	"pmprof/stacks/page"
	"pmprof/stacks/recording"
)

// incident is all that is needed to write the files of one incident.
type incident struct {
	// run is the info of the run up to the incident's end, with the triggers as its Incidents.
	run            stacks.Info
	sampled, shown excerpt
}

func (i incident) trigger() stacks.Incident { return i.run.Incidents[0] }

func (i incident) reasons() string {
	var reasons []string
	for _, trigger := range i.run.Incidents {
		if !slices.Contains(reasons, trigger.Reason) {
			reasons = append(reasons, trigger.Reason)
		}
	}
	return stacks.Printable(strings.Join(reasons, "; "))
}

func (i incident) lost(cause error) {
	message.Warnf("incident lost (%s): %v", i.reasons(), cause)
}

// writeRecording returns the info of the incident, whose counts it learns on the way.
func (i incident) writeRecording(out io.Writer) (stacks.Info, error) {
	span := pipeline.Span{Start: i.sampled.from}
	if len(i.sampled.segments) > 0 {
		span.Before = i.sampled.segments[0].pause
	}
	if i.sampled.shortened {
		note := fmt.Sprintf("the incident begins later than --before asks, since watch keeps at most %d MiB of samples", maxPastBytes>>20)
		i.run.Notes = append(slices.Clip(i.run.Notes), note)
	}
	w, err := recording.NewWriter(out, span.Clip(i.run))
	if err != nil {
		return stacks.Info{}, err
	}
	sampled := map[int]bool{}
	err = i.sampled.read(span.Start, func(round stacks.Round) error {
		span.Count(round)
		for _, sample := range round.Samples {
			sampled[sample.Thread.PID] = true
		}
		return w.Add(round)
	})
	info := span.Clip(i.run)
	if len(sampled) > 0 { // the run may have seen many restarts
		info.Processes = slices.DeleteFunc(slices.Clone(info.Processes), func(p stacks.Process) bool { return !sampled[p.PID] })
	}
	return info, cmp.Or(err, w.Close(info))
}

func (i incident) writePage(out io.Writer, info stacks.Info) error {
	w := page.NewWriter()
	err := i.shown.read(i.sampled.from, func(round stacks.Round) error {
		w.Add(round)
		return nil
	})
	if err != nil {
		return err
	}
	return w.Write(out, info)
}
