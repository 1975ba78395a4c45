package page

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"pmprof/stacks"
	"pmprof/stacks/internal/timeline"
	"pmprof/stacks/stall"
)

// These bounds make a story fit the first screen.
const (
	maxCauses = 3
	maxGroups = 3
	// minShare is the part of the waiting that a holder must have caused for its lane to be marked.
	minShare = 0.05
)

// storyData is the lines that an incident's page opens on. It leaves out the titles of processes, which
// are their command lines.
type storyData struct {
	Trigger string      `json:"trigger"`
	When    string      `json:"when"`
	Causes  []causeData `json:"causes"`
	// More counts the causes that are left out.
	More    int          `json:"more"`
	Outputs []outputData `json:"outputs"`
}

type causeData struct {
	Headline string     `json:"headline"`
	Lines    []lineData `json:"lines"`
	// Holder is the title of the holder's thread, or "" if no sample shows it.
	Holder string `json:"holder"`
	// First and Last are the times of the first and the last round with a waiter, as the ticks have them.
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

// lineData reads as "Held up | 8 threads: | update stock … | in LockTuple > ProcSleep". Any part may be "".
type lineData struct {
	Term      string `json:"term"`
	Lead      string `json:"lead"`
	Statement string `json:"statement"`
	Detail    string `json:"detail"`
}

// outputData is what watch --exec gave at a trigger.
type outputData struct {
	Heading string `json:"heading"`
	Text    string `json:"text"`
}

func (d *data) setStory(story *stall.Stall, info stacks.Info, tracks []*timeline.Track) {
	zone, trigger := info.Start.Location(), story.Triggers[0]
	d.Story = &storyData{
		Trigger: fmt.Sprintf("Incident at %s: %s", stall.Clock(trigger.Time, zone), trigger.Reason),
		When:    story.When(), More: max(0, len(story.Causes)-maxCauses), Causes: []causeData{}, Outputs: []outputData{},
	}
	for _, cause := range story.Causes[:min(len(story.Causes), maxCauses)] {
		told := causeData{
			Headline: cause.Headline(), Lines: linesOf(cause, info.Engine),
			First: d.microseconds(info.Start, cause.First), Last: d.microseconds(info.Start, cause.Last),
		}
		at := slices.IndexFunc(tracks, func(t *timeline.Track) bool { return t.Thread.TID == cause.HolderID })
		if cause.Kind == stall.Held && len(cause.Doing) > 0 && at >= 0 {
			told.Holder = timeline.Title(tracks[at].Thread)
		}
		d.Story.Causes = append(d.Story.Causes, told)
	}
	for _, each := range story.Triggers {
		if each.Exec != nil {
			heading := "The output of --exec at " + stall.Clock(each.Time, zone)
			if each.Exec.Failure != "" {
				heading += ": " + each.Exec.Failure
			}
			d.Story.Outputs = append(d.Story.Outputs, outputData{heading, each.Exec.Output})
		}
	}
}

func linesOf(c *stall.Cause, engine string) []lineData {
	byName := func(g stall.Group) lineData {
		line := lineData{Statement: g.Statement, Detail: g.Where(c.Kind == stall.Deadlock)}
		if len(g.Threads) > 0 {
			line.Lead = timeline.Title(&g.Threads[0])
		}
		return line
	}
	lines := underTerm("Held up", groupLines(c.Waiters.ByActivity(), func(g stall.Group) lineData {
		return lineData{Lead: g.HowMany(), Statement: g.Statement, Detail: g.Where(g.Statement == "")}
	}))
	if c.Kind == stall.Deadlock {
		return append(underTerm("In cycle", groupLines(c.Doing.ByThread(), byName)), lines...)
	}
	lines = append(lines, underTerm("Holder", append(holderLines(c), lineData{Detail: c.HowKnown(engine)}))...)
	if len(c.Suspects) > 0 {
		suspects := groupLines(c.Suspects.ByThread(), byName)
		lines = append(lines, underTerm("Suspects", append(suspects, lineData{Detail: stall.AboutSuspects}))...)
	}
	return lines
}

func holderLines(c *stall.Cause) []lineData {
	activities := c.Doing.ByActivity()
	if c.Kind == stall.Held && len(activities) == 0 {
		return []lineData{{Detail: stall.HolderNotSampled}}
	}
	return groupLines(activities, func(g stall.Group) lineData {
		return lineData{Lead: fmt.Sprintf("%.1f%%", 100*g.Count/c.Count), Statement: g.Statement, Detail: g.Where(true)}
	})
}

// groupLines gives a line for each of the first few groups, and one that counts the rest.
func groupLines(groups []stall.Group, lineOf func(stall.Group) lineData) (lines []lineData) {
	for i, g := range groups {
		if i == maxGroups {
			return append(lines, lineData{Detail: fmt.Sprintf("and %d more", len(groups)-i)})
		}
		lines = append(lines, lineOf(g))
	}
	return lines
}

func underTerm(term string, lines []lineData) []lineData {
	if len(lines) > 0 {
		lines[0].Term = term
	}
	return lines
}

// mainHolders returns the ids of the threads whose lanes are marked: the holders in the story, which may be
// nil, and then the others by the waiting that they caused.
func mainHolders(story *stall.Stall, blamer *stall.Blamer) (ids []int) {
	if story != nil {
		for _, cause := range story.Causes {
			if blamer.HeldUp[cause.HolderID] > 0 {
				ids = append(ids, cause.HolderID)
			}
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(blamer.HeldUp), func(a, b int) int {
		return cmp.Or(cmp.Compare(blamer.HeldUp[b], blamer.HeldUp[a]), cmp.Compare(a, b))
	}) {
		if blamer.HeldUp[id] >= minShare*blamer.Total && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// holdersFirst moves the tracks of the holders to the front, in their order.
func holdersFirst(tracks []*timeline.Track, holders []int) {
	rank := func(t *timeline.Track) int {
		if at := slices.Index(holders, t.Thread.TID); at >= 0 {
			return at
		}
		return len(holders)
	}
	slices.SortStableFunc(tracks, func(a, b *timeline.Track) int { return cmp.Compare(rank(a), rank(b)) })
}
