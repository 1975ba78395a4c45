package report

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/fatih/color"

	"pmprof/stacks"
	"pmprof/stacks/stall"
)

// These bounds make a summary fit the first screen.
const (
	maxCausesSummed   = 3
	maxActivities     = 3
	maxThreadsSummed  = 6
	maxStatementWidth = 140
)

// summary writes causes in a few lines each, without stacks.
//
//	== postgres (4711) holds up 8 threads
//	Holder   It is the waker: it ended the waits.
//	         100.0%: client backend; [idle in transaction] UPDATE stock SET amount = ?
//	           in pq_getbyte > secure_read > WaitEventSetWait; waits in epoll_wait
//	Held up  8 threads: client backend; UPDATE stock SET amount = amount - ?
//	           in ExecUpdate > heap_update > XactLockTableWait
type summary struct {
	page
	engine string
	// oneRound says that counts are of threads, and not of samples.
	oneRound bool
}

// writeStall tells the story of an incident.
func (s summary) writeStall(story *stall.Stall, info stacks.Info) {
	zone, trigger := info.Start.Location(), story.Triggers[0]
	s.heading("Incident at %s: %s", stall.Clock(trigger.Time, zone), stacks.Printable(trigger.Reason))
	s.printf("%s\n", story.When())
	if len(story.Causes) > 0 {
		s.printf("\n")
		s.writeCauses(story.Causes)
	}
	for _, each := range story.Triggers {
		if each.Exec != nil {
			s.printf("\n")
			s.heading("== The output of --exec at %s%s", stall.Clock(each.Time, zone), optional(": ", stacks.Printable(each.Exec.Failure)))
			writeOutput(s.page, "", each.Exec.Output)
		}
	}
}

// writeOutput keeps the lines and the tabs of a command's output, and nothing else that a terminal would act on.
func writeOutput(p page, indent, output string) {
	for line := range strings.Lines(output) {
		p.printf("%s%s\n", indent, stacks.PrintableLines(strings.TrimRight(line, "\r\n")))
	}
}

// writeCauses sums up the first few causes.
func (s summary) writeCauses(causes []*stall.Cause) {
	for i, cause := range causes[:min(len(causes), maxCausesSummed)] {
		if i > 0 {
			s.printf("\n")
		}
		s.heading("== %s", stacks.Printable(cause.Headline()))
		s.writeCause(cause)
	}
	if more := len(causes) - maxCausesSummed; more > 0 {
		s.printf("\nAnd %s.\n", stacks.CountOf(more, "smaller cause"))
	}
}

// writeCause writes what follows the heading of a cause.
func (s summary) writeCause(c *stall.Cause) {
	switch c.Kind {
	case stall.Deadlock:
		s.writeCycle(c.Doing)
	case stall.Held:
		s.writeHolder(c)
	default:
		s.row("Holder", c.HowKnown(s.engine))
	}
	s.writeWaiters(c.Waiters)
	if len(c.Suspects) > 0 {
		s.writeSuspects(c.Suspects)
	}
}

func (s summary) writeHolder(c *stall.Cause) {
	s.row("Holder", c.HowKnown(s.engine))
	activities := c.Doing.ByActivity()
	if len(activities) == 0 {
		s.row("", stall.HolderNotSampled)
	}
	for _, g := range activities[:min(len(activities), maxActivities)] {
		share := ""
		if !s.oneRound {
			share = percent(g.Count, c.Count)
		}
		s.writeActivity("", share, g, true)
	}
}

func (s summary) writeCycle(threads stall.Sightings) {
	members, title := threads.ByThread(), "In cycle"
	for _, g := range members[:min(len(members), maxThreadsSummed)] {
		s.writeActivity(title, s.threadName(g), g, true)
		title = ""
	}
	s.writeRest(len(members) - maxThreadsSummed)
}

func (s summary) writeWaiters(waiters stall.Sightings) {
	groups, title := waiters.ByActivity(), "Held up"
	for _, g := range groups[:min(len(groups), maxActivities)] {
		g.Title = ""
		s.writeActivity(title, g.HowMany(), g, g.Statement == "")
		title = ""
	}
	s.writeRest(len(groups) - maxActivities)
}

func (s summary) writeSuspects(suspects stall.Sightings) {
	s.row("Suspects", stall.AboutSuspects)
	sessions := suspects.ByThread()
	for _, g := range sessions[:min(len(sessions), maxThreadsSummed)] {
		s.row("", s.threadName(g)+": "+shortened(cmp.Or(g.Statement, g.Title, g.Place)))
	}
	s.writeRest(len(sessions) - maxThreadsSummed)
}

func (s summary) threadName(g stall.Group) string {
	return strings.TrimPrefix(threadsText(s.page, g.Threads, 1), ": ")
}

func (s summary) writeRest(more int) {
	if more > 0 {
		s.row("", fmt.Sprintf("and %d more", more))
	}
}

// writeActivity writes a group's statement, its title and its place, each on a line. The first starts with lead.
func (s summary) writeActivity(title, lead string, g stall.Group, withWait bool) {
	lines := []string{s.paint(shortened(g.Statement), color.Bold), shortened(g.Title), stacks.Printable(g.Where(withWait))}
	if lead != "" {
		lead += ": "
	}
	for _, line := range lines {
		if line != "" {
			s.row(title, lead+line)
			title, lead = "", "  "
		}
	}
}

func (s summary) row(title, text string) {
	s.printf("%s %s\n", s.paint(fmt.Sprintf("%-8s", title), color.Bold), text)
}

func shortened(text string) string {
	runes := []rune(strings.Join(strings.Fields(stacks.Printable(text)), " "))
	if len(runes) > maxStatementWidth {
		return string(runes[:maxStatementWidth-3]) + "..."
	}
	return string(runes)
}
