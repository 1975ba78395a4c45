package page

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// browser is a tab of headless Chromium: $PMPROF_CHROMIUM, or the chromium on PATH.
type browser struct {
	ctx context.Context
	mu  sync.Mutex
	// faults holds console messages, exceptions, and requests for anything but the page.
	faults []string
}

func startBrowser(t testing.TB) *browser {
	t.Helper()
	name := os.Getenv("PMPROF_CHROMIUM")
	if name == "" {
		name = "chromium"
	}
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatal(err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.WindowSize(1280, 900),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.WSURLReadTimeout(time.Minute))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // Chromium refuses to run as root with it
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	b := &browser{ctx: ctx}
	if _, err := chromedp.Call(ctx, network.Enable, network.EnableParams{}); err != nil {
		t.Fatal(err)
	}
	messages, requests := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	go func() {
		for message, err := range messages {
			b.fault(err == nil, message.Text)
		}
	}()
	go func() {
		for request, err := range requests {
			if err == nil {
				url := request.Request.URL
				b.fault(!strings.HasSuffix(url, "/page.html") && !strings.HasPrefix(url, "data:"), "request for "+url)
			}
		}
	}()
	return b
}

func (b *browser) fault(is bool, text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if is {
		b.faults = append(b.faults, text)
	}
}

// tab is the browser as one test sees it.
type tab struct {
	*browser
	t testing.TB
}

func save(t testing.TB, page []byte) (url string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "page.html")
	if err := os.WriteFile(path, page, 0o600); err != nil {
		t.Fatal(err)
	}
	return "file://" + path
}

// open returns once the page is drawn.
func (b *browser) open(t testing.TB, url string) tab {
	t.Helper()
	p := tab{b, t}
	p.do(chromedp.Navigate(url))
	p.eval("app.view.zoom")
	return p
}

// assertClean first sends a message of its own, which arrives after any that the page sent.
func (p tab) assertClean() {
	p.t.Helper()
	const marker = "end of the test"
	p.eval(fmt.Sprintf("console.log(%q)", marker))
	for ; p.ctx.Err() == nil; time.Sleep(time.Millisecond) {
		p.mu.Lock()
		faults := p.faults
		arrived := slices.Contains(faults, marker)
		if arrived {
			p.faults = nil
		}
		p.mu.Unlock()
		if arrived {
			if len(faults) > 1 {
				p.t.Errorf("the browser reports %q", faults)
			}
			return
		}
	}
	p.t.Error(p.ctx.Err())
}

func (p tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, steps...); err != nil {
		p.t.Fatal(err)
	}
}

// eval returns an expression's value as text, after the next frame. It may use app.
func (p tab) eval(expression string) string {
	p.t.Helper()
	script := "started.then(async (app) => { await new Promise(requestAnimationFrame); return String(await (" + expression + ")) })"
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
	if err != nil {
		p.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

func (p tab) expect(expression, want string) {
	p.t.Helper()
	if got := p.eval(expression); got != want {
		p.t.Errorf("%s\n got %q\nwant %q", expression, got, want)
	}
}

func (p tab) expectText(id, want string) {
	p.t.Helper()
	p.expect(fmt.Sprintf(`byId(%q).innerText.trim().replace(/\s+/g, " ")`, id), want)
}

// expectGraph takes the rows as drawn: each box's label and its percentage of the width.
func (p tab) expectGraph(want string) {
	p.t.Helper()
	p.expect(`app.graph.rows.map((row) => row.map(({box, width}) =>
		app.profile.data.labels[box.label] + " " + Math.round(100 * width / app.graph.width)).join(", ")).join(" / ")`, want)
}

// point returns the place in the window of a point on the canvas of app.graph or app.timeline.
func (p tab) point(part, expression string) (x, y float64) {
	p.t.Helper()
	text := p.eval(fmt.Sprintf(`((r, [x, y]) => (r.left + x) + " " + (r.top + y))(app.%s.surface.canvas.getBoundingClientRect(), %s)`, part, expression))
	if _, err := fmt.Sscan(text, &x, &y); err != nil {
		p.t.Fatal(text, err)
	}
	return x, y
}

// box returns the middle of the first box with a label.
func (p tab) box(label string) (x, y float64) {
	p.t.Helper()
	return p.point("graph", fmt.Sprintf(`(({box, x, width}) => [x + width / 2, (box.depth + 0.5) * BOX_HEIGHT])(
		app.graph.rows.flat().find(({box}) => app.profile.data.labels[box?.label] === %q))`, label))
}

func (p tab) hover(label string) {
	p.t.Helper()
	x, y := p.box(label)
	p.do(chromedp.MouseEvent("mouseMoved", x, y))
}

func (p tab) click(selector string) {
	p.t.Helper()
	p.do(chromedp.Click(chromedp.CSS(selector)))
}

func (p tab) press(keys string) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(keys))
}

// search takes back the slash, which chromedp types even though the page has consumed its key.
func (p tab) search(pattern string) {
	p.t.Helper()
	p.press("/" + kb.Backspace + pattern)
}
