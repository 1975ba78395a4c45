package top

import (
	"slices"
	"time"

	tea "charm.land/bubbletea/v2"

	"pmprof/stacks"
)

const (
	refreshEvery = 500 * time.Millisecond
	// messageLasts is the number of refreshes for which a message stays on the screen.
	messageLasts = 16
)

type (
	refreshMsg struct{}
	suspendMsg struct{}
	resumedMsg struct{}
	savedMsg   string
)

// visit is a place that was opened, and the key of its chosen row. Until a row is chosen, the
// cursor stays at the top.
type visit struct {
	place
	chosen string
}

// screen is the state of the live view: a tea.Model.
type screen struct {
	session Session
	tally   *tally
	hold    *hold
	// canSuspend says that something is there to resume pmprof.
	canSuspend bool

	width, height int
	counts        counts
	info          stacks.Info
	table         table
	// visits holds the tables that were opened one from another. The last is shown, and Esc drops it.
	visits               []visit
	runningOnly, byTotal bool
	paused               bool
	message              string
	messageAge           int
	cursor, scroll       int
}

func newScreen(session Session) *screen {
	first := place{listActivity: session.ManyProcesses || len(session.Sampler.Info().Captures) > 0}
	return &screen{session: session, tally: new(tally), hold: &hold{sampler: session.Sampler}, visits: []visit{{place: first}}}
}

func (s *screen) Init() tea.Cmd { return refreshIn(refreshEvery / 4) }

func refreshIn(wait time.Duration) tea.Cmd {
	return tea.Tick(wait, func(time.Time) tea.Msg { return refreshMsg{} })
}

func (s *screen) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var next tea.Cmd
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		s.width, s.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		next = s.press(msg.String())
	case refreshMsg:
		s.messageAge++
		if s.messageAge > messageLasts {
			s.message = ""
		}
		if !s.paused {
			s.refresh()
		}
		next = refreshIn(refreshEvery)
	case suspendMsg:
		next = s.suspend()
	case resumedMsg:
		s.setPaused(s.paused)
	case savedMsg:
		s.say(string(msg))
	}
	s.placeCursor()
	return s, next
}

func (s *screen) press(key string) tea.Cmd {
	page := s.visibleRows()
	moves := map[string]int{
		"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -page, "pgdown": page, "home": -len(s.table.rows), "end": len(s.table.rows),
	}
	if by, ok := moves[key]; ok && len(s.table.rows) > 0 {
		s.here().chosen = s.table.rows[min(max(s.cursor+by, 0), len(s.table.rows)-1)].key
		return nil
	}
	switch key {
	case "q", "ctrl+c", "ctrl+\\":
		return tea.Quit
	case "ctrl+z":
		return s.suspend()
	case "ctrl+l":
		return tea.ClearScreen
	case "w":
		s.say("saving…")
		return s.save
	case "enter", "right":
		s.open()
	case "esc", "left", "backspace":
		s.visits = s.visits[:max(len(s.visits)-1, 1)]
	case "t":
		s.toggle(place{listThreads: true}, s.here().listThreads)
	case "b":
		s.toggle(place{listWaits: true}, s.here().listWaits)
	case "v":
		s.toggleActivity()
	case "s":
		s.byTotal = !s.byTotal
	case "a":
		s.runningOnly = !s.runningOnly
	case "p", "space":
		// Before the first round, pausing would freeze the screen until gdb has loaded its symbols.
		s.setPaused(!s.paused && s.info.Rounds > 0)
		s.refresh()
	case "r":
		s.tally.reset()
		s.session.Reset()
		s.refresh()
	}
	s.rebuild()
	return nil
}

func (s *screen) here() *visit { return &s.visits[len(s.visits)-1] }

func (s *screen) open() {
	if len(s.table.rows) > 0 && s.table.rows[s.cursor].opens != nil {
		s.here().chosen = s.table.rows[s.cursor].key
		s.visits = append(s.visits, visit{place: *s.table.rows[s.cursor].opens})
	}
}

// toggle opens a list, or goes back to the first table if it is showing.
func (s *screen) toggle(list place, showing bool) {
	s.visits = s.visits[:1]
	if !showing {
		s.visits = append(s.visits, visit{place: list})
	}
}

// toggleActivity switches between the activity table and the functions, one of which is always the first table.
func (s *screen) toggleActivity() {
	s.visits = []visit{{place: place{listActivity: !s.here().listActivity}}}
}

// setPaused stops the sampling too, so that a paused view costs the process nothing.
func (s *screen) setPaused(paused bool) {
	s.paused = paused
	s.hold.set(paused)
	if !paused {
		s.tally.restartRate()
	}
}

func (s *screen) say(message string) {
	s.message = message
	s.messageAge = 0
}

func (s *screen) save() tea.Msg {
	path, err := s.session.Save()
	if err != nil {
		return savedMsg(err.Error())
	}
	return savedMsg("wrote " + path)
}

func (s *screen) refresh() {
	s.counts = s.tally.snapshot()
	info := s.session.Sampler.Info()
	if len(info.Notes) > len(s.info.Notes) {
		s.say(info.Notes[len(info.Notes)-1])
	}
	s.info = info
	s.rebuild()
}

func (s *screen) rebuild() { s.table = s.counts.table(s.here().place, s.runningOnly, s.byTotal) }

// placeCursor finds the chosen row, and scrolls it into sight.
func (s *screen) placeCursor() {
	s.cursor = max(0, slices.IndexFunc(s.table.rows, func(r *row) bool { return r.key == s.here().chosen }))
	visible := s.visibleRows()
	s.scroll = max(0, min(s.scroll, s.cursor, len(s.table.rows)-visible), s.cursor-visible+1)
}
