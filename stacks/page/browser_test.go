package page

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// browserLifetime ends a browser that hangs.
const browserLifetime = 5 * time.Minute

// browser is a tab that is worked as a person would work it. Keys are spelled as in chromedp/kb.
type browser interface {
	navigate(url string) error
	resize(width, height int) error
	// evaluate waits for a script's promise of a string.
	evaluate(script string) (string, error)
	// mouse moves to a point, and there takes the steps.
	mouse(at point, steps ...mouseStep) error
	// swipe puts a finger down at the first point, moves it through the others, and lifts it.
	swipe(path []point) error
	press(key rune, shift bool) error
	screenshot() ([]byte, error)
	takeFaults() []string
}

// point is a place in the window.
type point struct{ x, y float64 }

type mouseStep string

const (
	buttonDown mouseStep = "pointerDown"
	buttonUp   mouseStep = "pointerUp"
)

// faultLog holds console messages, exceptions, and requests for anything but the page.
type faultLog struct {
	mu     sync.Mutex
	faults []string
}

func (l *faultLog) report(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = append(l.faults, text)
}

func (l *faultLog) takeFaults() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	faults := l.faults
	l.faults = nil
	return faults
}

// tab is the browser as one test sees it.
type tab struct {
	browser browser
	t       testing.TB
}

func save(t testing.TB, page []byte) (url string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "page.html")
	if err := os.WriteFile(path, page, 0o600); err != nil {
		t.Fatal(err)
	}
	return "file://" + path
}

func (p tab) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// open returns once the page is drawn.
func (p tab) open(url string) {
	p.t.Helper()
	p.must(p.browser.navigate(url))
	p.eval("app.view.zoom")
}

// reopen loads an address afresh, even if only its fragment is new.
func (p tab) reopen(url string) {
	p.t.Helper()
	p.must(p.browser.navigate("about:blank"))
	p.open(url)
}

func (p tab) resize(width, height int) {
	p.t.Helper()
	p.must(p.browser.resize(width, height))
	p.waitFor(fmt.Sprint("innerWidth === ", width, " && (!app.graph.rows.length || app.graph.width === app.graph.surface.width)"))
}

// assertClean first sends a message of its own, which arrives after any that the page sent.
func (p tab) assertClean() {
	p.t.Helper()
	const marker = "end of the test"
	p.eval(fmt.Sprintf("console.log(%q)", marker))
	var faults []string
	for !slices.Contains(faults, marker) {
		p.eval("0") // This fails once the browser has gone.
		faults = append(faults, p.browser.takeFaults()...)
	}
	if len(faults) > 1 {
		p.t.Errorf("the browser reports %q", faults)
	}
}

// eval returns an expression's value as text, once any search has ended and a frame is drawn. It may use app.
func (p tab) eval(expression string) string {
	p.t.Helper()
	value, err := p.browser.evaluate(`started.then(async (app) => {
		do await new Promise(requestAnimationFrame); while (app.searcher.text !== app.searcher.wanted);
		return String(await (` + expression + `));
	})`)
	if err != nil {
		p.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

// waitFor is for what a browser does in its own time.
func (p tab) waitFor(condition string) {
	p.t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for p.eval(condition) != "true" {
		if time.Now().After(deadline) {
			p.t.Fatal("never true: ", condition)
		}
	}
}

func (p tab) expect(expression, want string) {
	p.t.Helper()
	if got := p.eval(expression); got != want {
		p.t.Errorf("%s\n got %q\nwant %q", expression, got, want)
	}
}

// textOf returns an expression for an element's text as it is shown, or "hidden".
func textOf(id string) string {
	return fmt.Sprintf(`(byId(%q).checkVisibility() ? byId(%[1]q).innerText.trim().replace(/\s+/g, " ") : "hidden")`, id)
}

func (p tab) expectText(id, want string) {
	p.t.Helper()
	p.expect(textOf(id), want)
}

// expectTip takes the tooltip's text without its time, which depends on the pixel.
func (p tab) expectTip(want string) {
	p.t.Helper()
	p.expect(textOf("tooltip")+`.replace(/ At [\d:.]+/, "")`, want)
}

// expectGraph takes the rows as drawn: each box's label and its percentage of the width.
func (p tab) expectGraph(want string) {
	p.t.Helper()
	p.expect(`app.graph.rows.map((row) => row.map(({box, width}) =>
		app.profile.data.labels[box.label] + " " + Math.round(100 * width / app.graph.width)).join(", ")).join(" / ")`, want)
}

// expectFunctions takes the names in the table, joined by commas.
func (p tab) expectFunctions(want string) {
	p.t.Helper()
	p.expect(`[...document.querySelectorAll("td:last-child")].map((cell) => cell.textContent)`, want)
}

// pixel returns an expression for the colour at a point on the canvas of app.graph or app.timeline,
// as #rrggbb or "blank". A copy is read, since Chromium warns of reading a canvas that is being drawn on.
func pixel(part, place string) string {
	return fmt.Sprintf(`((pen, [x, y]) => {
		pen.drawImage(app.%s.surface.canvas, -Math.floor(x), -Math.floor(y));
		const [r, g, b, alpha] = pen.getImageData(0, 0, 1, 1).data;
		return alpha ? "#" + [r, g, b].map((part) => part.toString(16).padStart(2, "0")).join("") : "blank";
	})(new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true}), %s)`, part, place)
}

// expectPixel takes the name of a colour in the style sheet, or "blank".
func (p tab) expectPixel(part, place, colour string) {
	p.t.Helper()
	both := p.eval(fmt.Sprintf(`[%s, app.scene.palette.named(%q) || "blank"]`, pixel(part, place), colour))
	if got, want, _ := strings.Cut(both, ","); got != want {
		p.t.Errorf("the %s at %s is %s, want %s (%s)", part, place, got, want, colour)
	}
}

// pointOf takes an expression for [x, y] in the window.
func (p tab) pointOf(expression string) point {
	p.t.Helper()
	var at point
	_, err := fmt.Sscanf(p.eval(expression+".map(Math.round)"), "%g,%g", &at.x, &at.y)
	p.must(err)
	return at
}

// onCanvas takes an expression for [x, y] on the canvas of app.graph or app.timeline.
func (p tab) onCanvas(part, place string) point {
	p.t.Helper()
	return p.pointOf(fmt.Sprintf(`((r, [x, y]) => [r.left + x, r.top + y])(app.%s.surface.canvas.getBoundingClientRect(), %s)`, part, place))
}

// box returns the middle of the first box with a label.
func (p tab) box(label string) point {
	p.t.Helper()
	return p.onCanvas("graph", fmt.Sprintf(`(({box, x, width}) => [x + width / 2, (box.depth + 0.5) * BOX_HEIGHT - app.graph.surface.top])(
		app.graph.rows.flat().find(({box}) => app.profile.data.labels[box?.label] === %q))`, label))
}

func (p tab) mouse(at point, steps ...mouseStep) {
	p.t.Helper()
	p.must(p.browser.mouse(at, steps...))
}

func (p tab) tap(at point) {
	p.t.Helper()
	p.must(p.browser.swipe([]point{at}))
}

// swipe moves a finger by dx and dy, in ten steps.
func (p tab) swipe(from point, dx, dy float64) {
	p.t.Helper()
	var path []point
	for step := range 11 {
		path = append(path, point{from.x + math.Round(dx*float64(step)/10), from.y + math.Round(dy*float64(step)/10)})
	}
	p.must(p.browser.swipe(path))
}

func (p tab) hover(label string) {
	p.t.Helper()
	p.mouse(p.box(label))
}

func (p tab) zoom(label string) {
	p.t.Helper()
	p.mouse(p.box(label), buttonDown, buttonUp)
}

func (p tab) click(selector string) {
	p.t.Helper()
	middle := fmt.Sprintf(`((r) => [r.left + r.width / 2, r.top + r.height / 2])(document.querySelector(%q).getBoundingClientRect())`, selector)
	p.mouse(p.pointOf(middle), buttonDown, buttonUp)
}

func (p tab) press(keys string) {
	p.t.Helper()
	for _, key := range keys {
		p.must(p.browser.press(key, false))
	}
}

func (p tab) pressWithShift(key string) {
	p.t.Helper()
	p.must(p.browser.press([]rune(key)[0], true))
}

// search goes to the search box by its key, and replaces what is there. Only the last character is
// typed, since every key takes a frame or two.
func (p tab) search(text string) {
	p.t.Helper()
	p.press("/")
	last := len(text) - 1
	p.eval(fmt.Sprintf(`document.activeElement.value = %q`, text[:last]))
	p.press(text[last:])
}

func (p tab) back() {
	p.t.Helper()
	p.eval(`new Promise((done) => { addEventListener("popstate", done); history.back() })`)
}
