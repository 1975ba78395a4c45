package page

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"pmprof/stacks"
	"pmprof/stacks/backtrace"
	"pmprof/stacks/internal/stacktest"
)

// unevenStart is in another zone than the browser, and neither it nor the rounds fall on round times.
var unevenStart = time.Date(2026, 1, 31, 3, 12, 5, 123_456_789, time.FixedZone("IST", 19800))

func unevenTime(n int) time.Duration { return time.Duration(n) * 1_000_370_411 }

// unevenPage has 20 rounds, each in a function that has its number for a name.
func unevenPage(t *testing.T) string {
	var m stacktest.Maker
	var rounds []stacks.Round
	for n := range 20 {
		rounds = append(rounds, stacks.Round{Time: unevenTime(n), Samples: []stacks.Sample{m.Sample(1, stacks.Running, fmt.Sprintf("%02d", n))}})
	}
	return save(t, stacktest.Write(t, NewWriter(), stacks.Info{Start: unevenStart}, rounds...))
}

// expectFiguresChooseTheSameRounds reads the range's figures as --since and --until do.
func (p tab) expectFiguresChooseTheSameRounds() {
	p.t.Helper()
	words := strings.Fields(p.eval(textOf("clear-range")))
	moment := func(figure string) time.Duration {
		at, err := time.ParseInLocation(time.DateTime, "2026-01-31 "+figure, unevenStart.Location())
		p.must(err)
		return at.Sub(unevenStart)
	}
	var chosen []string
	for n := range 20 {
		if moment(words[0]) <= unevenTime(n) && unevenTime(n) < moment(words[2]) {
			chosen = append(chosen, fmt.Sprintf("%02d", n))
		}
	}
	if len(chosen) == 0 {
		p.t.Errorf("%q has no round", words)
	}
	p.expectFunctions(strings.Join(chosen, ","))
}

func testRangeFigures(p tab) {
	start := p.onCanvas("timeline", onTimeline(summary, 4.4))
	p.mouse(start, buttonDown)
	p.mouse(point{start.x + 3, start.y}, buttonUp)
	p.expectFunctions("04")
	p.expectFiguresChooseTheSameRounds()
	p.press(kb.ArrowRight)
	p.expectFunctions("05")
	p.press(kb.ArrowLeft)
	p.expectFunctions("04")

	p.mouse(p.onCanvas("timeline", onTimeline(summary, 2.02)), buttonDown)
	p.mouse(p.onCanvas("timeline", onTimeline(summary, 14.98)), buttonUp)
	p.expectFiguresChooseTheSameRounds()
	p.expectText("clear-range", "03:12:07.2 to 03:12:20.1 · 13 s ✕")
	p.hoverTimeline(summary, 10.42)
	p.expect(textOf("tooltip")+`.includes("At 03:12:15.5")`, "true")
}

func testCancelledDrag(p tab) {
	p.dragRange(0.595, 0.795)
	address := p.eval("location.hash")
	p.mouse(p.onCanvas("timeline", onTimeline(0, 0.1)), buttonDown)
	p.hoverTimeline(0, 0.4)
	p.press(kb.Escape)
	p.mouse(p.onCanvas("timeline", onTimeline(0, 0.45)), buttonUp)
	p.expectText("status", "40 of 200 samples")
	p.expect("location.hash", address)
}

func testSwipe(p tab) {
	p.resize(375, 667)
	p.swipe(p.onCanvas("timeline", onTimeline(summary, 0.2)), 80, 6)
	p.waitFor(`location.hash.startsWith("#range=")`)
	chosen := p.eval("app.view.range")

	p.swipe(p.onCanvas("timeline", onTimeline(3, 0.5)), 25, -70)
	p.waitFor("app.timeline.surface.top > 0")
	p.expect("[app.view.range, location.hash]", chosen+",#range="+chosen)
}

func testFold(p tab) {
	p.resize(375, 667)
	height := p.eval(`byId("graph").clientHeight`)
	p.click("#fold-timeline")
	p.expectText("lanes", "hidden")
	p.expect(`byId("graph").clientHeight > 100 + `+height, "true")
	p.click("#fold-timeline")
	p.expectLane(0, 0.05, "running")
}

// poolPage has two triggers close together, three busy threads, and a pool of 20 that wait for five other processes.
func poolPage(t *testing.T) string {
	var m stacktest.Maker
	var rounds []stacks.Round
	for n := range 100 {
		round := stacktest.Round(n)
		for tid := 1; tid <= 23; tid++ {
			sample := m.Sample(tid, stacks.Waiting, "serve")
			sample.Wait = &stacks.Wait{Kind: stacks.WaitLock, Object: "ledger", Owner: 100 + []int{0, 0, 0, 0, 1, 1, 1, 2, 2, 3 + n/50}[n%10]}
			if tid <= 3 {
				sample = m.Sample(tid, stacks.Running, "flush")
				sample.Thread.Name = "flusher"
			}
			round.Samples = append(round.Samples, sample)
		}
		rounds = append(rounds, round)
	}
	info := stacktest.Timed
	info.Incidents = []stacks.Incident{
		{Time: info.Start.Add(500 * time.Millisecond), Reason: "locked >= 10"},
		{Time: info.Start.Add(520 * time.Millisecond), Reason: "the health check failed three times in a row"},
	}
	return save(t, stacktest.Write(t, NewWriter(), info, rounds...))
}

func testPool(p tab) {
	p.eval(`app.change({thread: "worker-# ×20"})`)
	name := p.onCanvas("timeline", "[20, app.timeline.surface.height - 3]") // This lane is only partly in sight.
	p.mouse(name, buttonDown, buttonUp)
	p.expect("app.view.thread", "worker-12 (12)")
	p.mouse(name, buttonDown, buttonUp)
	p.expect("[app.view.thread, app.timeline.surface.top]", "worker-# ×20,0")
}

func testFlags(p tab) {
	for _, width := range []int{375, 1280} {
		p.resize(width, 800)
		p.expect(`(([canvas, first, second]) => first.top >= canvas.bottom && second.top >= first.bottom)(
			[...document.querySelectorAll("#timeline canvas, #flags li")].map((part) => part.getBoundingClientRect()))`, "true")
		p.expect(cutOff, "")
		p.hoverTimeline(summary, 0.52)
		p.expect(textOf("tooltip")+`.includes("three times in a row")`, "true")
	}
}

func testManyHolders(p tab) {
	p.hover("serve")
	p.expect(textOf("tooltip")+`.endsWith("held by thread (102) · 400 samples Other holders 2")`, "true")
}

// dumpsPage merges two files with the same 42 threads: gdb's, which names no process, and eu-stack's.
func dumpsPage(t *testing.T) string {
	var rounds []stacks.Round
	for source, format := range []string{"Thread %[1]d (LWP %[1]d \"db\"):\n#0  0x01 in poll ()\n", "PID 1 - process\nTID %d:\n#0  0x01 poll\n"} {
		var text strings.Builder
		for second := range 2 {
			fmt.Fprintf(&text, "TS 000000000.%d 2026-01-31 12:00:00\n", 1769860800+second)
			for tid := range 42 {
				fmt.Fprintf(&text, format, tid+1)
			}
		}
		_, err := backtrace.Read(strings.NewReader(text.String()), func(round stacks.Round) error {
			samples := append([]stacks.Sample{}, round.Samples...)
			rounds = append(rounds, stacks.Round{Time: round.Time + time.Duration(2*source)*time.Second, Source: source, Samples: samples})
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return save(t, stacktest.Write(t, NewWriter("/tmp/night/gdb.txt", "eu.txt"), stacks.Info{Start: unevenStart}, rounds...))
}

func testDumps(p tab) {
	p.expectText("title", "gdb.txt and 1 more")
	p.expectLane(0, 0.5, "unknown")
	p.hoverTimeline(summary, 2.5)
	p.expectTip("42 threads state unknown 42")
}
