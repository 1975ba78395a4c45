package top

import (
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"pmprof/stacks"
)

// otherLines counts the lines that are not rows: the title, the figures, the message, the caption, the columns and the keys.
const otherLines = 6

const barWidth, stateWidth = 10, 10

var (
	bold    = ansi.Style{}.Bold()
	faint   = ansi.Style{}.Faint()
	reverse = ansi.Style{}.Reverse(true)
	warm    = ansi.Style{}.ForegroundColor(ansi.Yellow)
)

func (s *screen) visibleRows() int { return max(s.height-otherLines, 1) }

func (s *screen) View() tea.View {
	lines := []string{
		bold.Styled(s.title()), s.figures(), warm.Styled(stacks.Printable(s.message)), s.caption(), bold.Styled(s.columns()),
	}
	for i := s.scroll; i < s.scroll+s.visibleRows(); i++ {
		switch {
		case i >= len(s.table.rows):
			lines = append(lines, "")
		case i == s.cursor:
			lines = append(lines, reverse.Styled(fit(ansi.Strip(s.line(s.table.rows[i])), s.width)))
		default:
			lines = append(lines, s.line(s.table.rows[i]))
		}
	}
	lines = append(lines, s.keys())
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, s.width, "…")
	}
	view := tea.NewView(strings.Join(lines[:min(len(lines), s.height)], "\n"))
	view.AltScreen = true
	return view
}

// summary is the top of the first table as plain text, to stay on the terminal after the screen.
func (s *screen) summary(rows int) string {
	s.visits = s.visits[:1]
	s.refresh()
	if len(s.table.rows) == 0 {
		return ""
	}
	lines := []string{s.caption(), s.columns()}
	for _, r := range s.table.rows[:min(rows, len(s.table.rows))] {
		lines = append(lines, strings.TrimRight(ansi.Strip(s.line(r)), " "))
	}
	return strings.Join(lines, "\n") + "\n"
}

func (s *screen) title() string {
	title := "pmprof top"
	if all := s.info.Processes; len(all) > 0 {
		title += fmt.Sprintf(": %s (%d)", stacks.Printable(all[0].Name), all[0].PID)
		if len(all) > 1 {
			title += fmt.Sprintf(" and %d more", len(all)-1)
		}
	}
	if s.counts.rounds > 0 {
		title += fmt.Sprintf(", %s seen, %.1f running on average", stacks.CountOf(len(s.counts.latest), "thread"), s.counts.meanRunning())
	}
	return title
}

func (s *screen) figures() string {
	if s.paused {
		return warm.Styled("Paused: nothing is being sampled. Press p to go on.")
	}
	if s.info.Rounds == 0 {
		return "Waiting for gdb to load symbols…"
	}
	pause := s.info.Pause
	return fmt.Sprintf("%s of %g Hz; pause median %v, max %v, %.2f%% of the time",
		rateText(s.counts.rate()), s.info.Rate, brief(pause.Median), brief(pause.Max), 100*pause.Share)
}

func rateText(rate float64) string {
	switch {
	case rate == 0:
		return "…"
	case rate < 10:
		return fmt.Sprintf("%.2g", rate)
	}
	return fmt.Sprintf("%.0f", rate)
}

func brief(d time.Duration) time.Duration {
	if d < time.Millisecond {
		return d.Round(time.Microsecond)
	}
	return d.Round(100 * time.Microsecond)
}

func (s *screen) caption() string {
	at := s.here()
	if at.listThreads {
		if s.runningOnly {
			return "Threads that ran: " + stacks.CountOf(s.table.sum, "round")
		}
		return "Threads: " + stacks.CountOf(s.table.sum, "round")
	}
	if at.listActivity {
		return s.activityCaption()
	}
	what, whose, when := "Functions", "all threads", "running or waiting"
	if at.listWaits {
		what, when = "Waits", "the idle last"
	}
	if at.wait != (waitKey{}) {
		when = at.wait.name()
	}
	if at.owner != "" {
		whose, when = at.owner, "not idle"
	}
	if len(at.callees) > 0 {
		chain := slices.Clone(at.callees)
		slices.Reverse(chain)
		what = "Callers of " + strings.Join(chain, " > ")
	}
	if at.thread != (threadID{}) {
		whose = s.counts.threadName(at.thread)
	}
	if s.runningOnly {
		when = "running only"
	}
	return stacks.Printable(fmt.Sprintf("%s in %s, %s: %s", what, whose, when, stacks.CountOf(s.table.sum, "sample")))
}

func (s *screen) columns() string {
	switch at := s.here(); {
	case at.listThreads:
		return s.layOut("RUNNING", "SAMPLES", withState("", "STATE"), "THREAD", "LAST SEEN IN")
	case at.listActivity:
		return s.table.activityHeading()
	case at.listWaits:
		return s.layOut("SHARE", "THREADS", "", "WAITING FOR", "LAST HELD BY")
	case len(at.callees) > 0:
		return s.layOut("SHARE", "SAMPLES", "", "CALLER", "MODULE")
	case s.byTotal:
		return s.layOut("SELF", "▾TOTAL", "", "FUNCTION", "MODULE")
	}
	return s.layOut("▾SELF", "TOTAL", "", "FUNCTION", "MODULE")
}

func (s *screen) line(r *row) string {
	self, total := r.self/s.table.sum, r.total/s.table.sum
	name, detail := stacks.Printable(r.name), faint.Styled(stacks.Printable(r.detail))
	switch at := s.here(); {
	case at.listThreads:
		return s.layOut(percent(self), stacks.FormatCount(r.total), withState(bar(self), r.state), name, detail)
	case at.listActivity:
		return s.table.activityLine(r, s.counts.rounds)
	case at.listWaits:
		return s.layOut(percent(total), fmt.Sprintf("%.1f", r.total/float64(s.counts.rounds)), bar(total), name, detail)
	case len(at.callees) > 0:
		return s.layOut(percent(total), stacks.FormatCount(r.total), bar(total), name, detail)
	case s.byTotal:
		return s.layOut(percent(self), percent(total), bar(total), name, detail)
	}
	return s.layOut(percent(self), percent(total), bar(self), name, detail)
}

// layOut makes a line of the table. A narrow screen has room only for the numbers and the name.
func (s *screen) layOut(first, second, bar, name, detail string) string {
	numbers := fmt.Sprintf("%7s %7s  ", first, second)
	if s.width < 70 {
		return numbers + name
	}
	barRoom := barWidth
	if s.here().listThreads {
		barRoom += stateWidth
	}
	room := s.width - ansi.StringWidth(numbers) - barRoom - 4
	nameWidth := min(room-room/4, 100)
	if s.here().listThreads {
		nameWidth = 25 // A thread's name has at most 15 bytes, and its id follows.
	}
	return numbers + fit(bar, barRoom) + "  " + fit(name, nameWidth) + "  " + fit(detail, room-nameWidth)
}

func withState(bar, state string) string { return fit(bar, barWidth) + "  " + state }

// fit cuts or pads text to a number of cells.
func fit(text string, width int) string {
	text = ansi.Truncate(text, width, "…")
	return text + strings.Repeat(" ", max(0, width-ansi.StringWidth(text)))
}

func bar(share float64) string {
	eighths := int(min(share, 1)*barWidth*8 + 0.5)
	return warm.Styled(strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8])
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

// keys returns the last line of the screen. It has as many of the keys as fit.
func (s *screen) keys() (line string) {
	for _, help := range []string{
		"q quit", "⏎ open", "← up", "t threads", "b waits", "a running", "s sort", "p pause", "r reset", "w save", "v activity",
	} {
		key, action, _ := strings.Cut(help, " ")
		if ansi.StringWidth(line+help) <= s.width {
			line += bold.Styled(key) + " " + faint.Styled(action) + " "
		}
	}
	return strings.TrimSpace(line)
}
