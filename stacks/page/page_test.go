package page

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

// serverPage has a thread that parses for half a second and then sorts, and one that waits.
func serverPage(t *testing.T) string {
	var m stacktest.Maker
	parse := func(line int) *stacks.Stack {
		return m.Push(m.Parse("main"), m.Frame(stacks.Frame{Label: "parse", Module: "/bin/app", File: "parse.c", Line: line, Inlined: true}))
	}
	var rounds []stacks.Round
	for n := range 100 {
		busy := m.Sample(2, stacks.Running, "main;sort;sort")
		if n < 50 {
			busy.Stack = parse(10 + min(n, 5)) // mostly line 15
		}
		rounds = append(rounds, stacktest.Round(n, m.Sample(1, stacks.Waiting, "main;poll"), busy))
	}
	return save(t, stacktest.Write(t, NewWriter(), stacktest.Timed, rounds...))
}

const wholeGraph = "all 100 / main 100 / parse 25, poll 50, sort 25 / sort 25"

func TestPageInChromium(t *testing.T) {
	b := startBrowser(t)
	for _, c := range []struct {
		name string
		page func(*testing.T) string
		test func(tab)
	}{
		{"zoom", serverPage, testZoom},
		{"search", serverPage, testSearch},
		{"filters", serverPage, testFilters},
		{"range", serverPage, testRange},
		{"table", serverPage, testTable},
		{"keys", serverPage, testKeys},
		{"address", serverPage, testAddress},
		{"hostile names", hostilePage, testHostileNames},
		{"fractions", randomPage, testFractions},
		{"activities", stallPage, testActivities},
		{"waits", stallPage, testWaits},
		{"incidents", stallPage, testIncidents},
		{"empty", emptyPage, testEmpty},
		{"comparison", comparisonPage, testComparison},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := b.open(t, c.page(t))
			c.test(p)
			p.assertClean()
		})
	}
}

func testZoom(p tab) {
	p.expectGraph(wholeGraph)
	p.expectText("status", "200 samples")
	p.hover("parse")
	p.expectText("tooltip", "parse (inlined) Total 25.0% · 50 samples Self 25.0% · 50 samples Module /bin/app Source parse.c:15")
	p.do(chromedp.MouseClickXY(p.box("sort")))
	p.expectGraph("all 100 / main 100 / sort 100 / sort 100")
	p.eval(`new Promise((done) => { addEventListener("hashchange", done); history.back() })`)
	p.expectGraph(wholeGraph)
	p.click(`#direction [value=inverted]`)
	p.expectGraph("all 100 / poll 50, parse 25, sort 25 / main 50, main 25, sort 25 / main 25")
}

func testSearch(p tab) {
	// A copy is read, since Chromium warns of reading a canvas that is being drawn on.
	const corner = `((pen) => { pen.drawImage(app.graph.surface.canvas, 0, 0); return pen.getImageData(app.graph.width - 9, 50, 1, 1).data })(
		new OffscreenCanvas(2000, 100).getContext("2d", {willReadFrequently: true}))`
	plain := p.eval(corner)
	p.search("so.t|^parse$")
	p.expectText("matched", "50.0% match") // sort is twice on its stack, and counts once
	if painted := p.eval(corner); painted == plain || !strings.HasSuffix(painted, ",255") {
		p.t.Errorf("a match is painted %s, and was %s", painted, plain)
	}
	p.press("(")
	p.expectText("matched", "not a regular expression")
	p.expectGraph(wholeGraph)
}

func testFilters(p tab) {
	p.click(`#state [value=running]`)
	p.expectGraph("all 100 / main 100 / parse 50, sort 50 / sort 50")
	p.do(chromedp.MouseClickXY(p.point("timeline", "[20, LANES_TOP + 1.5 * LANE_HEIGHT]")))
	p.expect(`byId("thread").value`, "worker-1 (1)")
	p.expectText("empty", "No samples here.")
	p.expect(`byId("empty").hidden`, "false")
	p.click(`#state [value=waiting]`)
	p.expectGraph("all 100 / main 100 / poll 100")
	p.click("#reset")
	p.expectGraph(wholeGraph)
}

func testRange(p tab) {
	left, y := p.point("timeline", "[app.timeline.xOf(595000), LANES_TOP + 5]")
	right, _ := p.point("timeline", "[app.timeline.xOf(795000), 0]")
	p.do(chromedp.MouseEvent("mouseMoved", left, y))
	p.expect(`byId("tooltip").querySelector("dd:nth-of-type(3)").textContent`, "sort")
	p.do(chromedp.DragAndDropXY(right, y, left, y))
	p.expectGraph("all 100 / main 100 / poll 50, sort 50 / sort 50")
	p.expectText("status", "40 of 200 samples")
	p.press(strings.Repeat(kb.ArrowLeft, 8))
	p.expectGraph("all 100 / main 100 / parse 50, poll 50")
	p.click("#clear-range")
	p.expectGraph(wholeGraph)
}

func testTable(p tab) {
	p.expectText("rows", "50.0% 50.0% poll 25.0% 25.0% parse 25.0% 25.0% sort – 100.0% main")
	p.click("th:nth-child(2) button")
	p.expect(`[...document.querySelectorAll("td:last-child")].map((cell) => cell.textContent)`, "main,poll,parse,sort")
	p.click("th:nth-child(3) button")
	p.click("th:nth-child(3) button")
	p.expect(`[...document.querySelectorAll("td:last-child")].map((cell) => cell.textContent)`, "sort,poll,parse,main")
	p.click("#rows tr")
	p.expectText("matched", "25.0% match")
}

func testKeys(p tab) {
	p.press(kb.ArrowDown + kb.ArrowDown + kb.ArrowLeft + kb.Enter)
	p.expectGraph("all 100 / main 100 / parse 100")
	p.press(kb.Backspace)
	p.expectText("status", "200 samples · zoomed to 100.0%, main")
	p.press(kb.Escape + "rrit")
	p.expectGraph("all 100 / poll 100 / main 100")
	p.expect("location.hash", "#state=waiting&direction=inverted&theme=dark")
	p.expect("getComputedStyle(document.body).backgroundColor", "rgb(21, 23, 27)")
}

func testAddress(p tab) {
	p.do(chromedp.MouseClickXY(p.box("sort")))
	p.press("r")
	p.search("main")
	address := p.eval("location.href")
	p.do(chromedp.Navigate("about:blank"))
	p = p.open(p.t, address)
	p.expectText("status", "100 of 200 samples · zoomed to 50.0%, sort")
	p.expectText("matched", "100.0% match")

	p.do(chromedp.Navigate("about:blank"))
	file, _, _ := strings.Cut(address, "#")
	p.open(p.t, file+"#zoom=99.x&range=9-1&thread=none&state=x&sort=%&search=[").expectGraph(wholeGraph)
}

const hostile = `</script><img src=x onerror=console.error(1)><!--{{data}}"'&amp`

func hostilePage(t *testing.T) string {
	var m stacktest.Maker
	sample := m.Sample(1, stacks.Running, "__proto__;caf\xe9")
	sample.Stack = m.Push(sample.Stack, m.Frame(stacks.Frame{Label: hostile, Module: hostile, File: hostile}))
	sample.Thread.Name = hostile
	sample.Wait = &stacks.Wait{Kind: stacks.WaitFile, Object: hostile, Owner: 7, OwnerName: hostile}
	info := stacktest.Timed
	info.Incidents = []stacks.Incident{{Time: info.Start, Reason: hostile}}
	info.Host, info.Notes, info.Processes = hostile, []string{hostile}, []stacks.Process{{Name: hostile}}
	return save(t, stacktest.Write(t, NewWriter(), info, stacktest.Round(0, sample), stacktest.Round(1, sample, m.Sample(2, stacks.Waiting, "all"))))
}

func testHostileNames(p tab) {
	p.expectGraph("all 100 / __proto__ 67, all 33 / caf\uFFFD 67 / " + hostile + " 67")
	p.hover(hostile)
	for _, id := range []string{"title", "facts", "notes", "thread", "rows", "tooltip"} {
		p.expect(fmt.Sprintf("byId(%q).textContent.includes(%q)", id, hostile), "true")
	}
	p.hoverTimeline(0, 0)
	p.expect(fmt.Sprintf(`byId("tooltip").textContent.split(%q).length - 1`, hostile), "5") // thread, incident, wait, owner, function
	p.click("#rows tr")
	p.expectText("matched", "66.7% match")
	p.expect("document.images.length", "0")
}

func randomPage(t *testing.T) string {
	rounds, _ := stacktest.Random(6)
	return save(t, stacktest.Write(t, NewWriter(), stacktest.Timed, rounds...))
}

func testFractions(p tab) {
	_, counts := stacktest.Random(6)
	total := 0.0
	for stack, count := range counts {
		total += count
		p.expect(fmt.Sprintf(`follow(app.scene.root, %q.split(";").map((name) => app.profile.data.labels.indexOf(name))).self`, stack), fmt.Sprint(count))
	}
	p.expectText("status", fmt.Sprint(total, " samples"))
}

func emptyPage(t *testing.T) string { return save(t, stacktest.Write(t, NewWriter(), stacks.Info{})) }

func testEmpty(p tab) {
	p.press(kb.ArrowDown + kb.Enter + "i")
	p.expectText("status", "0 samples")
	p.expect(`[byId("empty").hidden, byId("timeline").hidden, byId("state").hidden]`, "false,true,true")
}

func comparisonPage(t *testing.T) string {
	var m stacktest.Maker
	sum := func(stack string, count float64) stacks.Sample {
		return stacks.Sample{Stack: m.Parse(stack), Count: count}
	}
	var out bytes.Buffer
	if err := WriteComparison(&out,
		Side{"old", []stacks.Sample{sum("gone", 100), sum("grew", 200), sum("same", 300), sum("shrank", 400)}},
		Side{"new", []stacks.Sample{sum("grew", 1000), sum("same", 620), sum("shrank", 380)}}, 3); err != nil {
		t.Fatal(err)
	}
	return save(t, out.Bytes())
}

func testComparison(p tab) {
	p.expectGraph("all 100 / grew 50, same 31, shrank 19")
	p.expect(`app.graph.rows[1].map(({box}) => app.graph.colour(box).split(" ")[0])`, "hsl(4,hsl(220,hsl(214") // red, grey, blue
	p.expectText("rows", "+30.0 +30.0 grew −21.0 −21.0 shrank −10.0 −10.0 gone ~ +1.0 ~ +1.0 same")
	p.press("bi")
	p.search("gone")
	p.expectGraph("all 100 / shrank 40, same 30, grew 20, gone 10")
	p.expectText("matched", "10.0% → 0.0% match")
}

// largeProfile has 100,000 distinct stacks of 10 to 30 frames from 20,000 functions, in 50 threads.
func largeProfile() []stacks.Round {
	var m stacktest.Maker
	random := rand.New(rand.NewPCG(1, 0))
	frames := make([]*stacks.Frame, 20_000)
	for i := range frames {
		frames[i] = m.Frame(stacks.Frame{Label: fmt.Sprint("engine::Stage::step_", i), Module: fmt.Sprintf("lib%d.so", i%5), File: "stage.cc", Line: i})
	}
	seen := map[*stacks.Stack]bool{}
	rounds := make([]stacks.Round, 2000)
	for n := range rounds {
		rounds[n] = stacktest.Round(n)
		for len(rounds[n].Samples) < 50 {
			sample := m.Sample(1+len(rounds[n].Samples), stacks.Running, "main")
			for at, depth := 0, 10+random.IntN(21); sample.Stack.Depth() < depth; {
				at = (at*7 + 1 + int(random.ExpFloat64()*0.8)) % len(frames)
				sample.Stack = m.Push(sample.Stack, frames[at])
			}
			if !seen[sample.Stack] {
				seen[sample.Stack] = true
				rounds[n].Samples = append(rounds[n].Samples, sample)
			}
		}
	}
	return rounds
}

// BenchmarkLargePage reports how long each action takes until its frame is drawn.
func BenchmarkLargePage(b *testing.B) {
	rounds := largeProfile()
	start := time.Now()
	page := stacktest.Write(b, NewWriter(), stacktest.Timed, rounds...)
	written := time.Since(start)
	chromium, url := startBrowser(b), save(b, page)
	chromium.open(b, url) // the browser's own start is not the page's
	spent := map[string]time.Duration{}
	for b.Loop() {
		tab{chromium, b}.do(chromedp.Navigate("about:blank"))
		start := time.Now()
		p := chromium.open(b, url)
		spent["open"] += time.Since(start)
		p.expectText("status", "100,000 samples")
		for _, action := range [][2]string{
			{"zoom", `app.graph.zoom(app.graph.rows[3][0].box)`},
			{"search", `app.change({search: "step_1.*7"})`},
			{"range", `app.change({zoom: "", search: "", range: "2-18"})`},
			{"invert", `app.change({direction: "inverted"})`},
		} {
			took, err := time.ParseDuration(p.eval(`(async (start) => { ` + action[1] +
				`; await new Promise((drawn) => setTimeout(drawn)); return performance.now() - start + "ms" })(performance.now())`))
			if err != nil {
				b.Fatal(err)
			}
			spent[action[0]] += took
		}
	}
	for name, total := range spent {
		b.ReportMetric(total.Seconds()*1000/float64(b.N), name+"-ms")
	}
	b.ReportMetric(written.Seconds()*1000, "write-ms")
	b.ReportMetric(float64(len(page))/1e6, "MB")
}
