package page

import (
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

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
	x, y := p.point("timeline", onTimeline(lane, seconds))
	p.do(chromedp.MouseEvent("mouseMoved", x, y))
}

// expectTip takes the tooltip's text without its time, which depends on the pixel.
func (p tab) expectTip(want string) {
	p.t.Helper()
	p.expect(`byId("tooltip").checkVisibility() ? byId("tooltip").innerText.trim().replace(/\s+/g, " ").replace(/ At \S+ s/, "") : "hidden"`, want)
}

// pixel returns an expression for the colour at a point on the canvas of app.graph or app.timeline,
// as #rrggbb or "blank". A copy is read, since Chromium warns of reading a canvas that is being drawn on.
func pixel(part, point string) string {
	return fmt.Sprintf(`((pen, [x, y]) => {
		pen.drawImage(app.%s.surface.canvas, -Math.floor(x), -Math.floor(y));
		const [r, g, b, alpha] = pen.getImageData(0, 0, 1, 1).data;
		return alpha ? "#" + [r, g, b].map((part) => part.toString(16).padStart(2, "0")).join("") : "blank";
	})(new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true}), %s)`, part, point)
}

// expectLane takes the name of a colour in the style sheet, or "blank".
func (p tab) expectLane(lane int, seconds float64, colour string) {
	p.t.Helper()
	want := p.eval(fmt.Sprintf(`app.scene.palette.named(%q) || "blank"`, colour))
	if got := p.eval(pixel("timeline", onTimeline(lane, seconds))); got != want {
		p.t.Errorf("lane %d at %v s is %s, want %s (%s)", lane, seconds, got, want, colour)
	}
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
	p.expectText("activities", "running on a CPU waiting for a CPU in disk sleep waiting for a lock stopped asleep waiting")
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
	p.expectText("notes", "Incident at 22:12:20: before the samples Incident at 22:13:20: locked >= 1 Incident at 22:13:21: the process exited")
}
