package page

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

var screenshots = flag.String("screenshots", "", "a folder in which to save a picture of each layout")

// crowdedPage has much of everything: facts, threads, activities, modules and long names.
func crowdedPage(t *testing.T) string {
	var m stacktest.Maker
	modules := []string{"mariadbd", "libc.so.6", "libjemalloc.so.2", "libstdc++.so.6", "libssl.so.3", "libz.so.1", "liburing.so.2", "[vdso]"}
	var rounds []stacks.Round
	for n := range 100 {
		round := stacktest.Round(n)
		for thread := range 40 {
			activity := stacks.OnCPU + stacks.Activity((n/10+thread)%5)
			sample := m.Sample(412000+thread, activity.State(), "start_thread;ha_innobase::index_read_with_a_rather_long_name")
			sample.Activity = activity
			module := modules[thread%len(modules)]
			leaf := stacks.Frame{Label: fmt.Sprint("step_", thread%20), Module: module, Inlined: thread%3 == 0}
			sample.Stack = m.Push(sample.Stack, m.Frame(leaf))
			round.Samples = append(round.Samples, sample)
		}
		rounds = append(rounds, round)
	}
	info := stacktest.Timed
	info.Host = "db-primary-07.example.com"
	info.Processes = []stacks.Process{{PID: 412000, Name: "mariadbd"}}
	info.Incidents = []stacks.Incident{{Time: info.Start.Add(700 * time.Millisecond), Reason: "locked >= 10"}}
	return save(t, stacktest.Write(t, NewWriter(), info, rounds...))
}

// cutOff lists the parts that reach out of the window, or whose text does not fit them.
const cutOff = `[...document.querySelectorAll("h1, li, nav > *, nav button, #matched, #clear-range, #status, footer, th button")]
	.filter((part) => {
		const {left, right, bottom} = part.getBoundingClientRect();
		const overflows = part.scrollWidth > part.clientWidth + 1 || part.scrollHeight > part.clientHeight + 1;
		return part.checkVisibility() && (left < 0 || right > innerWidth || bottom > innerHeight + 1 || overflows);
	}).map((part) => part.textContent)`

func testLayout(p tab) {
	hasTimeline := p.eval("Boolean(app.timeline)") == "true"
	for _, size := range [][2]int{{375, 667}, {640, 700}, {1280, 800}} {
		p.resize(size[0], size[1])
		p.eval(`app.change({...UNFILTERED, table: ""})`)
		if hasTimeline {
			p.expectSteadyDrag()
		}
		p.eval(`(app.graph.zoom(app.graph.rows[2][0].box), app.adjust({search: "p"}))`)
		p.expect(cutOff, "")
		p.expect(`byId("graph").clientHeight >= 8 * BOX_HEIGHT`, "true")
		p.saveScreenshot(fmt.Sprint(size[0]))

		p.eval(`app.adjust({search: "", table: "on"})`)
		p.expect(cutOff, "")
		if size[0] < 1000 { // A wide window has the whole name in a tooltip.
			p.expect(`[...document.querySelectorAll("td")].some((cell) => cell.scrollWidth > cell.clientWidth)`, "false")
		}
		p.saveScreenshot(fmt.Sprint(size[0], "-table"))
	}
}

// expectSteadyDrag checks that nothing moves while a range is dragged.
func (p tab) expectSteadyDrag() {
	p.t.Helper()
	const places = `JSON.stringify([...document.querySelectorAll("nav > *, #timeline canvas")].map((part) => part.getBoundingClientRect()))`
	before := p.eval(places)
	p.mouse(p.onCanvas("timeline", onTimeline(summary, 0.2)), buttonDown)
	end := p.onCanvas("timeline", onTimeline(summary, 0.9))
	p.mouse(end)
	p.waitFor(`byId("clear-range").checkVisibility()`)
	p.expect(places, before)
	p.mouse(end, buttonUp)
}

func (p tab) saveScreenshot(name string) {
	p.t.Helper()
	if *screenshots == "" {
		return
	}
	picture, err := p.browser.screenshot()
	p.must(err)
	file := strings.ReplaceAll(p.t.Name(), "/", "-") + "-" + name + ".png"
	p.must(os.WriteFile(filepath.Join(*screenshots, file), picture, 0o600))
}

// poorContrast lists the texts, in elements and in the graph, whose contrast by WCAG 2 is under 4.5.
const poorContrast = `(() => {
	const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
	const luminance = (layers) => {
		for (const colour of layers) {
			pen.fillStyle = colour;
			pen.fillRect(0, 0, 1, 1);
		}
		const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
		const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((value) => linear(value / 255));
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	const backgrounds = (part) => (part ? [...backgrounds(part.parentElement), getComputedStyle(part).backgroundColor] : []);
	const {palette} = app.scene;
	const texts = [...document.querySelectorAll("body *:not(option)")]
		.filter((part) => part.checkVisibility() && [...part.childNodes].some((node) => node.data?.trim()))
		.map((part) => [part.textContent, getComputedStyle(part).color, backgrounds(part)]);
	texts.push(["placeholder", getComputedStyle(byId("search"), "::placeholder").color, backgrounds(byId("search"))]);
	const fills = [palette.grey, palette.match, palette.ofChange(1, 1), palette.ofChange(-1, 1)];
	for (let hue = 0; hue < 360; hue += 10) fills.push(palette.tone(hue, app.dark ? 1 : -1, false));
	texts.push(...fills.map((fill) => ["a box of " + fill, palette.named("text"), [fill]]));
	return texts.map(([text, colour, layers]) => [text, Math.abs(Math.log(luminance([...layers, colour]) / luminance(layers)))])
		.filter(([, distance]) => distance < Math.log(4.5))
		.map(([text, distance]) => text + ": " + Math.exp(distance).toFixed(2));
})()`

func testContrast(p tab) {
	p.press("?")
	for _, theme := range []string{"light", "dark"} {
		for _, search := range []string{"e", "("} {
			p.eval(fmt.Sprintf(`app.change({theme: %q, search: %q, range: "0.1-0.5"})`, theme, search))
			p.expect(poorContrast, "")
		}
		p.saveScreenshot(theme)
	}
}

func testHelp(p tab) {
	const offered = `["running or waiting", "Before or after", "the range", "Shift", "only that thread"]
		.filter((text) => byId("help").innerText.includes(text))`
	p.press("?")
	p.expect(offered, "running or waiting,the range,Shift,only that thread")
	p.expectText("side", "hidden")

	p.open(saveComparison(p.t, []string{"a"}, []string{"b"}))
	p.press("?")
	p.expect(offered, "Before or after")
	for _, id := range []string{"state", "thread", "timeline"} {
		p.expectText(id, "hidden")
	}
}
