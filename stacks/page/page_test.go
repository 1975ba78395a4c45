package page

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"pmprof/internal/testproc"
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

// pageTests are what a reader does with a page. Those marked as main also run in Firefox.
var pageTests = []struct {
	name string
	page func(*testing.T) string
	test func(tab)
	main bool
}{
	{"zoom", serverPage, testZoom, true},
	{"filters", serverPage, testFilters, true},
	{"table", serverPage, testTable, false},
	{"keys", serverPage, testKeys, true},
	{"keys after a click", serverPage, testKeysAfterClick, true},
	{"keys after Tab", serverPage, testKeysAfterTab, false},
	{"back", serverPage, testBack, true},
	{"zoom filtered away", serverPage, testZoomFilteredAway, false},
	{"address", serverPage, testAddress, false},
	{"tap", serverPage, testTap, false},
	{"zoom on another page", serverPage, testZoomOnAnotherPage, false},
	{"zoom returns", serverPage, testZoomReturns, false},
	{"row shows its function", branchesPage, testRowShowsItsFunction, false},
	{"sort scrolls to the top", deepPage, testSortScrollsToTop, false},
	{"long names", templatesPage, testLongNames, false},
	{"double click and scroll", deepPage, testDoubleClickAndScroll, false},
	{"hostile names", hostilePage, testHostileNames, false},
	{"fractions", randomPage, testFractions, false},
	{"empty", emptyPage, testEmpty, false},

	{"search", serverPage, testSearch, true},
	{"search for names", namesPage, testSearchForNames, false},
	{"bad pattern", crowdedPage, testBadPattern, false},
	{"slow pattern", namesPage, testSlowPattern, false},
	{"narrow match", namesPage, testNarrowMatch, false},

	{"range", serverPage, testRange, true},
	{"range by keys", serverPage, testRangeByKeys, false},
	{"range figures", unevenPage, testRangeFigures, false},
	{"cancelled drag", serverPage, testCancelledDrag, false},
	{"swipe", crowdedPage, testSwipe, false},
	{"fold", crowdedPage, testFold, false},
	{"pool", poolPage, testPool, false},
	{"flags", poolPage, testFlags, false},
	{"many holders", poolPage, testManyHolders, false},
	{"dumps", dumpsPage, testDumps, false},
	{"marks follow the state", serverPage, testMarksFollowState, false},
	{"activities", stallPage, testActivities, false},
	{"waits", stallPage, testWaits, false},
	{"incidents", stallPage, testIncidents, false},
	{"overlap", overlapPage, testOverlap, false},
	{"gap", gapPage, testGap, false},
	{"trace", tracePage, testTrace, false},
	{"chosen lane", crowdedPage, testChosenLane, false},

	{"story", rowLockPage, testStory, true},
	{"story on the first screen", rowLockPage, testFirstScreen, false},
	{"story without a holder", unendedPage, testStoryWithoutHolder, false},
	{"blamed", rowLockPage, testBlamed, false},
	{"activity", rowLockPage, testActivity, false},

	{"comparison", comparisonPage, testComparison, false},
	{"growth", growthPage, testGrowth, false},

	{"help", serverPage, testHelp, false},
	{"layout", crowdedPage, testLayout, false},
	{"layout of a comparison", growthPage, testLayout, true},
	{"contrast", crowdedPage, testContrast, false},
	{"contrast of a story", rowLockPage, testContrast, false},
	{"contrast of a comparison", comparisonPage, testContrast, false},
}

var everyTestInFirefox = flag.Bool("firefox-all", false, "run every test of the page in Firefox, and not only the main ones")

func TestPageInChromium(t *testing.T) { runPageTests(t, startChromium, true) }

func TestPageInFirefox(t *testing.T) { runPageTests(t, startFirefox, *everyTestInFirefox) }

// runPageTests shares one browser among the tests.
func runPageTests(t *testing.T, start func(testing.TB) browser, all bool) {
	testproc.SkipIfShort(t, "a browser")
	t.Parallel() // Each browser spends much of its time waiting for the next frame.
	b := start(t)
	for _, c := range pageTests {
		if !all && !c.main {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			p := tab{b, t}
			p.must(b.resize(1280, 800))
			p.mouse(point{1, 1})
			p.open(c.page(t))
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
	p.zoom("sort")
	p.expectGraph("all 100 / main 100 / sort 100 / sort 100")
	p.back()
	p.expectGraph(wholeGraph)
	p.click(`#direction [value=inverted]`)
	p.expectGraph("all 100 / poll 50, parse 25, sort 25 / main 50, main 25, sort 25 / main 25")
}

func testFilters(p tab) {
	p.click(`#state [value=running]`)
	p.expectGraph("all 100 / main 100 / parse 50, sort 50 / sort 50")
	p.mouse(p.onCanvas("timeline", "[20, LANES_TOP + 1.5 * LANE_HEIGHT]"), buttonDown, buttonUp)
	p.expect(`byId("thread").value`, "worker-1 (1)")
	p.expectText("empty", "No samples here.")
	p.expectText("no-rows", "No samples pass the filters.")
	p.click(`#state [value=waiting]`)
	p.expectGraph("all 100 / main 100 / poll 100")
	p.click("#reset")
	p.expectGraph(wholeGraph)
}

func testTable(p tab) {
	p.expectText("rows", "50.0% 50.0% poll 25.0% 25.0% parse 25.0% 25.0% sort – 100.0% main")
	p.click("th:nth-child(2) button")
	p.expectFunctions("main,poll,parse,sort")
	p.click("th:nth-child(3) button")
	p.click("th:nth-child(3) button")
	p.expectFunctions("sort,poll,parse,main")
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

func testKeysAfterClick(p tab) {
	useKeys := func() {
		p.t.Helper()
		p.press(kb.ArrowDown + kb.Enter)
		p.expect("app.scene.zoomed.depth", "1")
		p.press(kb.Escape)
		p.expect("app.scene.zoomed.depth", "0")
	}
	for _, control := range []string{"#state [value=running]", "#reset", "#show-table"} {
		p.click(control)
		useKeys()
	}
	p.expectText("functions", "hidden") // Enter did not press the button again.

	// The menu's list is a window of the system's. This leaves the page as a choice in that list does.
	const choose = `(byId("thread").focus(), byId("thread").value = "worker-2 (2)", byId("thread").dispatchEvent(new Event("change")))`
	p.eval(choose)
	useKeys()
	p.expect("app.view.thread", "worker-2 (2)")
	p.eval(choose)
	p.press("/")
	p.expect("document.activeElement.id", "search")
}

func testKeysAfterTab(p tab) {
	p.press("/" + kb.Tab + kb.Tab + kb.Enter)
	p.expect("app.view.direction", "inverted")
	p.press(strings.Repeat(kb.Tab, 4) + kb.ArrowDown)
	p.expect("app.view.thread", "worker-2 (2)")
	p.press("/")
	p.expect("document.activeElement.id", "search")
}

func testBack(p tab) {
	p.zoom("sort")
	p.search("poll")
	p.press(kb.Enter + "t")
	p.back()
	p.expectGraph(wholeGraph)
	p.expect("location.hash", "#search=poll&theme=dark")

	// Back does bring back a search that a step has cleared.
	p.click("#reset")
	p.expectText("matched", "")
	p.back()
	p.expectText("matched", "50.0% match")

	p.eval(`new Promise((done) => { addEventListener("hashchange", done); location.hash = "search=sort" })`)
	p.expectText("matched", "25.0% match")
}

func testZoomFilteredAway(p tab) {
	p.press("i")
	p.search("main")
	p.zoom("parse")
	p.click("#state [value=waiting]")
	p.expect("location.hash", "#search=main&state=waiting&direction=inverted")
	p.press(kb.Escape)
	p.expect("location.hash", "#state=waiting&direction=inverted")
	p.press("r")
	p.expectText("status", "200 samples")

	// What is left of a zoom stays, and is shown.
	p.press("i")
	p.zoom("parse")
	p.click("#state [value=waiting]")
	p.expectText("status", "100 of 200 samples · zoomed to 100.0%, main")
	p.press("r")
	p.expectText("status", "200 samples · zoomed to 100.0%, main")
}

func testAddress(p tab) {
	p.zoom("sort")
	p.press("r")
	p.search("main")
	address := p.eval("location.href")
	p.reopen(address)
	p.expectText("status", "100 of 200 samples · zoomed to 50.0%, sort")
	p.expectText("matched", "100.0% match")

	file, _, _ := strings.Cut(address, "#")
	p.reopen(file + "#zoom=99.x&range=9-1&thread=none&state=x&sort=%&search=[")
	p.expectGraph(wholeGraph)
}

func testTap(p tab) {
	p.tap(p.box("poll"))
	p.waitFor(`!byId("tooltip").hidden`)
	p.expectTip("poll Total 50.0% · 100 samples Self 50.0% · 100 samples")
	p.expectGraph(wholeGraph)
	p.tap(p.box("poll"))
	p.waitFor("app.scene.zoomed.depth === 2")
	p.expectTip("hidden")

	p.tap(p.onCanvas("timeline", onTimeline(0, 0.7)))
	p.waitFor(`!byId("tooltip").hidden`)
	p.expectTip("worker-2 (2) State running In sort from sort from main")
}

// deepPage has one stack of the functions f1 to f100.
func deepPage(t *testing.T) string {
	var names []string
	for i := range 100 {
		names = append(names, fmt.Sprint("f", i+1))
	}
	return linesPage(t, strings.Join(names, ";"))
}

func testDoubleClickAndScroll(p tab) {
	const title = `byId("tooltip").checkVisibility() && byId("tooltip").firstChild.textContent`
	p.hover("f5")
	p.eval(`byId("graph").scrollTop = 3 * BOX_HEIGHT`)
	p.expect(title, "f8")

	lowest := "f" + p.eval("Math.floor((app.graph.surface.top + app.graph.surface.height) / BOX_HEIGHT) - 1")
	p.mouse(p.box(lowest), buttonDown, buttonUp, buttonDown, buttonUp)
	p.expectText("status", "1 sample · zoomed to 100.0%, "+lowest)
	p.expect("app.graph.surface.top > 3 * BOX_HEIGHT", "true")
}

const hostile = `</script><img src=x onerror=console.error(1)><!--{{data}}"'&amp`

func hostilePage(t *testing.T) string {
	var m stacktest.Maker
	sample := m.Sample(1, stacks.Running, "__proto__;caf\xe9")
	sample.Stack = m.Push(sample.Stack, m.Frame(stacks.Frame{Label: hostile, Module: hostile, File: hostile}))
	sample.Thread.Name = hostile
	sample.Wait = &stacks.Wait{Kind: stacks.WaitFile, Object: hostile, Owner: 7, OwnerName: hostile}
	info := stacktest.Timed
	info.Incidents = []stacks.Incident{{Time: info.Start, Reason: hostile, Exec: &stacks.ExecResult{Output: hostile, Failure: hostile}}}
	info.Host, info.Notes, info.Processes = hostile, []string{hostile}, []stacks.Process{{Name: hostile}}
	return save(t, stacktest.Write(t, begun(info), info, stacktest.Round(0, sample), stacktest.Round(1, sample, m.Sample(2, stacks.Waiting, "all"))))
}

func testHostileNames(p tab) {
	p.expectGraph("all 100 / __proto__ 67, all 33 / caf\uFFFD 67 / " + hostile + " 67")
	p.hover(hostile)
	for _, id := range []string{"title", "facts", "notes", "trigger", "outputs", "flags", "thread", "rows", "tooltip"} {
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
		p.expect(fmt.Sprintf(`follow(app.scene.root, %q.split(";").map((name) => app.profile.key(app.profile.data.labels.indexOf(name))).join(".")).self`, stack), fmt.Sprint(count))
	}
	p.expectText("status", fmt.Sprint(total, " samples"))
}

func emptyPage(t *testing.T) string { return save(t, stacktest.Write(t, NewWriter(), stacks.Info{})) }

func testEmpty(p tab) {
	p.press(kb.ArrowDown + kb.Enter + "i")
	p.expectText("status", "0 samples")
	p.expectText("empty", "No samples here.")
	for _, id := range []string{"timeline", "state", "search"} {
		p.expectText(id, "hidden")
	}
}
