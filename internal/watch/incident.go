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
	run    stacks.Info
	rounds excerpt
	// commands has the run of --exec for each trigger, or nil.
	commands []*command
	replay   pipeline.Replayer
	// again says that the incident has been saved before, and goesOn that it will be saved once more.
	again, goesOn bool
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
	what := "lost"
	if i.again {
		what = "not completed"
	}
	message.Warnf("incident %s (%s): %v", what, i.reasons(), cause)
}

// awaitCommands adds the results of --exec to the triggers.
func (i incident) awaitCommands() {
	for n, c := range i.commands {
		i.run.Incidents[n].Exec = c.wait()
	}
}

// logLine tells where the incident has been saved, and how far it has got.
func (i incident) logLine(recording string) string {
	verb := "saved"
	if i.again && i.goesOn {
		verb = "updated"
	} else if i.again {
		verb = "completed"
	}
	line := fmt.Sprintf("incident %s (%s): %s", verb, i.reasons(), recording)
	if i.goesOn {
		line += "; it will be completed when its waits end"
	}
	for _, trigger := range i.run.Incidents {
		if result := trigger.Exec; !i.again && result != nil && result.Failure != "" {
			return line + "; --exec: " + result.Failure
		}
	}
	return line
}

// writeRecording returns the info of the incident, whose counts it learns on the way.
func (i incident) writeRecording(out io.Writer) (stacks.Info, error) {
	span := pipeline.Span{Start: i.rounds.from}
	if len(i.rounds.segments) > 0 {
		span.Before = i.rounds.segments[0].pause
	}
	if i.rounds.shortened {
		note := fmt.Sprintf("the incident begins later than --before asks, since watch keeps at most %d MiB of samples", maxPastBytes>>20)
		i.run.Notes = append(slices.Clip(i.run.Notes), note)
	}
	w, err := recording.NewWriter(out, span.Clip(i.run))
	if err != nil {
		return stacks.Info{}, err
	}
	sampled := map[int]bool{}
	err = i.rounds.read(func(round stacks.Round) error {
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

// writePage writes the page that 'pmprof report' would make of the recording, with the same filters and rules.
func (i incident) writePage(out io.Writer, info stacks.Info) error {
	w := page.NewWriter()
	if err := i.replay(i.rounds.read, info, w); err != nil {
		return err
	}
	return w.Write(out, info)
}
