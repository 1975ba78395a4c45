package page

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

// summary stands for the lane above those of the threads.
const summary = -1

// onTimeline returns an expression for the point on the canvas near the bottom of a lane.
func onTimeline(lane int, seconds float64) string {
	return fmt.Sprintf("[Math.ceil(app.timeline.xOf(%v * 1e6)), LANES_TOP + %d * LANE_HEIGHT + 10]", seconds, lane)
}

func (p tab) hoverTimeline(lane int, seconds float64) {
	p.t.Helper()
	p.mouse(p.onCanvas("timeline", onTimeline(lane, seconds)))
}

func (p tab) expectLane(lane int, seconds float64, colour string) {
	p.t.Helper()
	p.expectPixel("timeline", onTimeline(lane, seconds), colour)
}

func (p tab) dragRange(from, to float64) {
	p.t.Helper()
	p.mouse(p.onCanvas("timeline", onTimeline(0, from)), buttonDown)
	end := p.onCanvas("timeline", onTimeline(0, to))
	p.mouse(end)
	p.mouse(end, buttonUp)
}

func testRange(p tab) {
	p.dragRange(0.795, 0.595)
	p.expectGraph("all 100 / main 100 / poll 50, sort 50 / sort 50")
	p.expectText("status", "40 of 200 samples")
	p.press(strings.Repeat(kb.ArrowLeft, 4))
	p.expectGraph("all 100 / main 100 / parse 50, poll 50")
	p.click("#clear-range")
	p.expectGraph(wholeGraph)
}

func testRangeByKeys(p tab) {
	const length = "app.scene.range[1] - app.scene.range[0]"
	p.dragRange(0.5, 0.516) // a sixtieth of the time
	dragged := p.eval("app.view.range")
	draggedLength := p.eval(length)
	p.press(kb.ArrowRight)
	p.expect(fmt.Sprintf("[app.view.range !== %q, %s]", dragged, length), "true,"+draggedLength)
	p.press(kb.ArrowLeft)
	p.expect("app.view.range", dragged)
	p.pressWithShift(kb.ArrowLeft)
	p.expect(length+" < "+draggedLength, "true")
	p.back()
	p.expect("app.view.range", dragged)
}

func testMarksFollowState(p tab) {
	p.search("main")
	p.expectLane(0, 0.5, "match")
	p.expectLane(1, 0.5, "match")
	p.click("#state [value=running]")
	p.expectLane(0, 0.5, "match")
	p.expectLane(1, 0.5, "waiting")
}

// recording returns the rounds of one of several merged files, in which a thread runs for a second.
func recording(source, tid int, stack string, start time.Duration) []stacks.Round {
	var m stacktest.Maker
	var rounds []stacks.Round
	for at := start; at < start+time.Second; at += 10 * time.Millisecond {
		rounds = append(rounds, stacks.Round{Time: at, Source: source, Samples: []stacks.Sample{m.Sample(tid, stacks.Running, stack)}})
	}
	return rounds
}

func overlapPage(t *testing.T) string {
	rounds := append(recording(0, 1, "first", 0), recording(1, 2, "second", 503*time.Millisecond)...)
	return save(t, stacktest.Write(t, NewWriter(), stacktest.Timed, rounds...))
}

func testOverlap(p tab) {
	for lane := range 2 {
		top := fmt.Sprintf("[app.timeline.xOf(750000), LANES_TOP + %d * LANE_HEIGHT + 1]", lane)
		p.expectPixel("timeline", top, "running")
	}
	p.hoverTimeline(summary, 0.75)
	p.expectTip("2 threads running 2")
	p.hoverTimeline(summary, 1.25)
	p.expectTip("2 threads running 1")
	p.hoverTimeline(1, 0.75)
	p.expectTip("worker-2 (2) State running In second")
}

// gapPage has one thread, which therefore has no lane but the summary.
func gapPage(t *testing.T) string {
	rounds := append(recording(0, 1, "first", 0), recording(1, 1, "second", 1100*time.Millisecond)...)
	return save(t, stacktest.Write(t, NewWriter(), stacktest.Timed, rounds...))
}

func testGap(p tab) {
	p.expectLane(summary, 0.95, "running")
	p.expectLane(summary, 1.05, "blank")
	p.hoverTimeline(summary, 1.05)
	p.expectTip("worker-1 (1) In no samples here")
	p.hoverTimeline(summary, 1.15)
	p.expectTip("worker-1 (1) State running In second")
}

func tracePage(t *testing.T) string {
	var m stacktest.Maker
	info := stacktest.Timed
	info.Engine = "trace"
	child := m.Sample(2, stacks.Running, "flush;fsync")
	child.Thread.PID = 2
	return save(t, stacktest.Write(t, NewWriter(), info,
		stacktest.Round(0, m.Sample(1, stacks.Running, "main;open")),
		stacktest.Round(50, child),
		stacktest.Round(100, m.Sample(1, stacks.Running, "main;close"))))
}

func testTrace(p tab) {
	for _, lane := range []int{1, summary} {
		p.hoverTimeline(lane, 0.502)
		p.expectTip("worker-2 (2) State running In fsync from flush")
	}
	p.hoverTimeline(0, 0.5)
	p.expectTip("worker-1 (1) In no hits here")
	p.expectText("state", "hidden")
	p.expectText("show-activity", "hidden")
}

func testChosenLane(p tab) {
	p.eval(`app.change({thread: app.profile.data.threads[30].title})`)
	p.mouse(p.onCanvas("timeline", "[20, LANES_TOP + 30.5 * LANE_HEIGHT - app.timeline.surface.top]"))
	p.expectTip(p.eval("app.view.thread"))
}

// stallPage has a thread that goes through the five activities, a fifth of a second each, and one
// that has only states: it reads a socket, and then waits for a lock whose owner changes.
func stallPage(t *testing.T) string {
	var m stacktest.Maker
	var rounds []stacks.Round
	for n := range 100 {
		activity := stacks.OnCPU + stacks.Activity(n/20)
		keeper := m.Sample(1, activity.State(), "main;audit")
		keeper.Activity = activity
		waiter := m.Sample(2, stacks.Waiting, "main;serve;lock")
		switch {
		case n < 10:
			waiter = m.Sample(2, stacks.Running, "main;serve")
		case n < 50:
			waiter.Stack = m.Parse("main;serve;read")
			waiter.Wait = &stacks.Wait{Kind: stacks.WaitSocket, Call: "read", Object: "127.0.0.1:5432"}
		case n < 90:
			waiter.Wait = &stacks.Wait{Kind: stacks.WaitLock, Object: "ledger", Owner: 1, OwnerName: "keeper"}
		default:
			waiter.Wait = &stacks.Wait{Kind: stacks.WaitLock, Object: "ledger", Owner: 9, OwnerName: "backup"}
		}
		rounds = append(rounds, stacktest.Round(n, keeper, waiter))
	}
	info := stacktest.Timed
	info.Start = info.Start.UTC()
	info.Incidents = []stacks.Incident{
		{Time: info.Start.Add(-time.Minute), Reason: "before the samples"},
		{Time: info.Start.Add(650 * time.Millisecond), Reason: "locked >= 1"},
		{Time: info.Start.Add(1100 * time.Millisecond), Reason: "the process exited"},
	}
	return save(t, stacktest.Write(t, NewWriter(), info, rounds...))
}

func testActivities(p tab) {
	for i, colour := range []string{"running", "runnable", "waiting", "disk", "stopped"} {
		p.expectLane(0, 0.1+0.2*float64(i), colour)
	}
	p.expectLane(1, 0.05, "running")
	p.expectLane(1, 0.3, "waiting")
	p.expectLane(1, 0.7, "lock")
	p.expectText("activities", "running waiting for a CPU in disk sleep waiting for a lock stopped waiting")
	p.hoverTimeline(0, 0.3)
	p.expectTip("worker-1 (1) State waiting for a CPU In audit from main")
	p.hoverTimeline(summary, 0.7)
	p.expectTip("2 threads in disk sleep 1 waiting for a lock 1")
}

func testWaits(p tab) {
	p.hoverTimeline(1, 0.7)
	p.expectTip("worker-2 (2) State waiting for a lock Waits for lock ledger held by keeper (1) In lock from serve from main")
	p.hover("serve")
	p.expectTip("serve Total 50.0% · 100 samples Self 5.0% · 10 samples Waits for lock ledger · 50 samples " +
		"held by keeper (1) · 40 samples held by backup (9) · 10 samples Waits for socket 127.0.0.1:5432 · 40 samples")
	p.eval(`app.change({direction: "inverted", range: "0.895-1"})`)
	p.hover("lock")
	p.expectTip("lock Total 50.0% · 10 samples Self 50.0% · 10 samples Waits for lock ledger · 10 samples held by backup (9) · 10 samples")
	p.hover("audit")
	p.expectTip("audit Total 50.0% · 10 samples Self 50.0% · 10 samples")
}

func testIncidents(p tab) {
	p.expectLane(0, 0.65, "text")
	p.expectLane(0, 0, "running")
	p.hoverTimeline(0, 0.65)
	p.expectTip("worker-1 (1) Incident locked >= 1 State in disk sleep In audit from main")
	p.hoverTimeline(0, 0.998)
	p.expectTip("worker-1 (1) Incident the process exited State stopped In audit from main")
	p.expectText("notes", "Incident at 22:12:20: before the samples")
	p.expectText("flags", "22:13:20 locked >= 1 22:13:21 the process exited")
}
