package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/stall"
)

// Info writes what was recorded, where, and at what cost. It leaves out what is not known. Its zero
// value is ready.
type Info struct {
	total, running, waiting float64
	threads                 map[*stacks.Thread]bool
	seen                    map[*stacks.Stack]bool
	modules                 map[string]bool
}

// Add counts a labelled round.
func (r *Info) Add(round stacks.Round) {
	if r.seen == nil {
		r.threads, r.seen, r.modules = map[*stacks.Thread]bool{}, map[*stacks.Stack]bool{nil: true}, map[string]bool{}
	}
	for _, sample := range round.Samples {
		r.total += sample.Count
		switch sample.State() {
		case stacks.Running:
			r.running += sample.Count
		case stacks.Waiting:
			r.waiting += sample.Count
		}
		r.threads[sample.Thread] = true
		for s := sample.Stack; !r.seen[s]; s = s.Parent() {
			r.seen[s] = true
			if f := s.Leaf(); f.Module != "" {
				r.modules[f.Module+optional(", build id ", f.BuildID)] = true
			}
		}
	}
}

// Write writes all that was added so far.
func (r *Info) Write(w io.Writer, info stacks.Info) error {
	p := newPage(w, false)
	field := func(name, value string) {
		if value != "" {
			p.printf("%-9s %s\n", name+":", stacks.Printable(value))
		}
	}
	field("host", info.Host)
	field("command", commandText(info.Command))
	for _, process := range info.Processes {
		field("process", fmt.Sprintf("%s (%d)%s", process.Name, process.PID, optional(": ", commandText(process.Command))))
	}
	field("engine", info.Engine)
	if !info.Start.IsZero() {
		field("start", info.Start.Format("2006-01-02 15:04:05 -07:00"))
	}
	if info.Duration > 0 {
		field("duration", info.Duration.Round(time.Millisecond).String())
	}
	for _, incident := range info.Incidents {
		field("incident", incident.Reason+", at "+stall.Clock(incident.Time, info.Start.Location()))
		if result := incident.Exec; result != nil {
			field("exec", cmp.Or(result.Failure, "exit status 0"))
			writeOutput(p, "          ", result.Output)
		}
	}
	field("ended", info.Ended)
	field("rounds", roundsText(info))
	field("samples", r.samplesText(info))
	field("threads", r.threadsText())
	field("pauses", pausesText(info.Pause))
	for _, c := range info.Captures {
		field("capture", c.Text())
	}
	for _, module := range slices.Sorted(maps.Keys(r.modules)) {
		field("module", module)
	}
	for _, note := range info.Notes {
		field("note", note)
	}
	return p.flush()
}

func optional(prefix, value string) string {
	if value == "" {
		return ""
	}
	return prefix + value
}

func commandText(words []string) string {
	words = slices.Clone(words)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n\"'") {
			words[i] = strconv.Quote(word)
		}
	}
	return strings.Join(words, " ")
}

func roundsText(info stacks.Info) string {
	if info.Rounds == 0 {
		return ""
	}
	text := strconv.Itoa(info.Rounds)
	if info.Rate > 0 && info.Duration > 0 {
		text += fmt.Sprintf(", at %.1f Hz (%g asked for)", float64(info.Rounds)/info.Duration.Seconds(), info.Rate)
	}
	return text
}

func (r *Info) samplesText(info stacks.Info) string {
	text := stacks.FormatCount(r.total)
	if float64(info.Samples) >= r.total+1 {
		text += fmt.Sprintf(" of the %d taken", info.Samples)
	}
	if r.running+r.waiting > 0 {
		text += fmt.Sprintf(", %s running and %s waiting", percent(r.running, r.total), percent(r.waiting, r.total))
	}
	if info.Truncated > 0 {
		text += ", " + stacks.CountOf(info.Truncated, "incomplete stack")
	}
	return text
}

// threadsText counts a thread once, whatever names it had.
func (r *Info) threadsText() string {
	ids := map[[2]int]bool{}
	for thread := range r.threads {
		if thread.TID != 0 {
			ids[[2]int{thread.PID, thread.TID}] = true
		}
	}
	if len(ids) == 0 {
		return ""
	}
	return strconv.Itoa(len(ids))
}

func pausesText(p stacks.Pause) string {
	if p.Stops == 0 {
		return ""
	}
	return fmt.Sprintf("%d (%d in a system call), median %v, longest %v; the most paused thread lost %.2f%% of its time",
		p.Stops, p.Interrupted, p.Median.Round(time.Microsecond), p.Max.Round(time.Microsecond), 100*p.Share)
}
