package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fatih/color"

	"pmprof/stacks"
	"pmprof/stacks/stall"
	"pmprof/stacks/waiting"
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
	clock := func(t time.Time) string { return t.In(info.Start.Location()).Format("15:04:05.000") }
	trigger := story.Triggers[0]
	s.heading("Incident at %s: %s", clock(trigger.Time), stacks.Printable(trigger.Reason))
	if len(story.Causes) == 0 {
		s.printf("At that moment no thread was seen waiting for a lock or for another thread.\n")
	} else {
		began, lasted := "at", "lasted"
		if story.BeganEarlier {
			began = "before"
		}
		if story.Unended {
			lasted = "had not ended after"
		} else if story.BeganEarlier {
			lasted = "lasted more than"
		}
		s.printf("The stall began %s %s, and %s %.1f s.\n\n", began, clock(story.Began), lasted, story.Lasted.Seconds())
		s.writeCauses(story.Causes)
	}
	for _, each := range story.Triggers {
		if each.Exec != nil {
			s.printf("\n")
			s.heading("== The output of --exec at %s%s", clock(each.Time), optional(": ", stacks.Printable(each.Exec.Failure)))
			writeOutput(s.page, "", each.Exec.Output)
		}
	}
}

// writeOutput keeps the lines and the tabs of a command's output, and nothing else that a terminal would act on.
func writeOutput(p page, indent, output string) {
	for line := range strings.Lines(output) {
		cells := strings.Split(strings.TrimRight(line, "\r\n"), "\t")
		for i, cell := range cells {
			cells[i] = stacks.Printable(cell)
		}
		p.printf("%s%s\n", indent, strings.Join(cells, "\t"))
	}
}

// writeCauses sums up the first few causes.
func (s summary) writeCauses(causes []*stall.Cause) {
	for i, cause := range causes[:min(len(causes), maxCausesSummed)] {
		if i > 0 {
			s.printf("\n")
		}
		s.heading("== %s holds up %s", causeName(cause), counted(cause.MostWaiters, unitOf(cause.Waiters.Threads())))
		s.writeCause(cause)
	}
	if more := len(causes) - maxCausesSummed; more > 0 {
		s.printf("\nAnd %s.\n", counted(float64(more), "smaller cause"))
	}
}

func causeName(c *stall.Cause) string {
	switch {
	case c.Kind == stall.Deadlock:
		return "A deadlock"
	case c.Kind == stall.Held:
		return stacks.Printable(waiting.Holder{ID: c.HolderID, Name: c.HolderName}.String())
	case c.Kind == stall.Handover:
		return "The handover of " + cmp.Or(optional("lock ", stacks.Printable(c.Lock)), "a lock")
	case c.Lock != "":
		return "The unknown holder of lock " + stacks.Printable(c.Lock)
	}
	return "A lock with no known holder"
}

// writeCause writes what follows the heading of a cause.
func (s summary) writeCause(c *stall.Cause) {
	switch c.Kind {
	case stall.Deadlock:
		s.writeCycle(c.Doing)
	case stall.Held:
		s.writeHolder(c)
	default:
		s.row("Holder", s.whyUnknown(c))
	}
	s.writeWaiters(c.Waiters)
	if len(c.Suspects) > 0 {
		s.writeSuspects(c.Suspects)
	}
}

func (s summary) whyUnknown(c *stall.Cause) string {
	switch {
	case unitOf(c.Waiters.Threads()) == "goroutine":
		return "Go's locks store no owner."
	case c.Kind == stall.Unended:
		return "No owner is stored, and the waits have not ended, so there is no waker yet."
	case c.Kind == stall.Handover:
		return "The lock may have changed hands before its waiters were woken, so the waker proves nothing."
	case s.engine != "kernel":
		return "No owner is stored, and only the kernel engine sees who ends a wait."
	}
	return "No owner is stored, and no thread was seen to end the waits, as when they time out."
}

var evidenceTexts = map[waiting.Evidence]string{
	waiting.ByOwner: "the owner: the lock or the kernel names it",
	waiting.ByWaker: "the waker: it ended the waits",
	waiting.ByPeer:  "the peer: the process at the other end",
}

func (s summary) writeHolder(c *stall.Cause) {
	var evidence []string
	for _, each := range slices.Sorted(slices.Values(c.Evidence)) {
		evidence = append(evidence, evidenceTexts[each])
	}
	s.row("Holder", "It is "+strings.Join(evidence, ", and ")+".")
	activities := c.Doing.ByActivity()
	if len(activities) == 0 {
		s.row("", "No sample shows what it was doing. For another process, add it with -p or --children.")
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
		who := counted(max(1, float64(len(g.Threads))), unitOf(g.Threads))
		if g.Queued {
			who += " behind those"
		}
		g.Title = ""
		s.writeActivity(title, who, g, g.Statement == "")
		title = ""
	}
	s.writeRest(len(groups) - maxActivities)
}

func (s summary) writeSuspects(suspects stall.Sightings) {
	s.row("Suspects", "These sessions have a transaction open. That proves nothing.")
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
	place := optional("in ", g.Place)
	if withWait && len(g.Waits) > 0 && g.Waits[0].Count > g.Count/2 {
		place += "; " + g.Waits[0].Text
	}
	lines := []string{s.paint(shortened(g.Statement), color.Bold), shortened(g.Title), stacks.Printable(strings.TrimPrefix(place, "; "))}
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
