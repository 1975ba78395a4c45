package page

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"pmprof/internal/testproc"
)

// chromium is a tab of headless Chromium: $PMPROF_CHROMIUM, or the chromium on PATH.
type chromium struct {
	faultLog
	ctx context.Context
	// held is the mouse button that is down.
	held input.MouseButton
}

func startChromium(t testing.TB) browser {
	t.Helper()
	testproc.SkipIfShort(t, "chromium")
	path, err := exec.LookPath(cmp.Or(os.Getenv("PMPROF_CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatal(err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path),
		chromedp.DisableGPU,
		chromedp.WSURLReadTimeout(time.Minute),
		// With these and the defaults, the browser makes no connections of its own.
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ^NOTFOUND"),
	)
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // Chromium refuses to run as root with its sandbox.
	}
	ctx, cancel := context.WithTimeout(context.Background(), browserLifetime)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	c := &chromium{ctx: ctx, held: input.MouseButtonNone}
	if _, err := chromedp.Call(ctx, network.Enable, network.EnableParams{}); err != nil {
		t.Fatal(err)
	}
	messages := chromedp.Console(ctx)
	go func() {
		for message, err := range messages {
			if err == nil {
				c.report(message.Text)
			}
		}
	}()
	requests := chromedp.Events(ctx, network.RequestWillBeSent)
	go func() {
		for request, err := range requests {
			if err == nil && !isOwnURL(request.Request.URL) {
				c.report("request for " + request.Request.URL)
			}
		}
	}()
	return c
}

func isOwnURL(url string) bool {
	return strings.HasSuffix(url, "/page.html") || strings.HasPrefix(url, "data:") || strings.HasPrefix(url, "blob:")
}

func (c *chromium) navigate(url string) error { return chromedp.Do(c.ctx, chromedp.Navigate(url)) }

func (c *chromium) resize(width, height int) error {
	return chromedp.Do(c.ctx, chromedp.EmulateViewport(int64(width), int64(height)))
}

func (c *chromium) evaluate(script string) (string, error) {
	return chromedp.Run(c.ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
}

func (c *chromium) mouse(at point, steps ...mouseStep) error {
	events := []chromedp.Action[chromedp.Void]{chromedp.MouseEvent(chromedp.MouseMoved, at.x, at.y, chromedp.ButtonType(c.held))}
	presses := 0
	for _, step := range steps {
		kind := chromedp.MouseReleased
		c.held = input.MouseButtonNone
		if step == buttonDown {
			kind = chromedp.MousePressed
			c.held = input.MouseButtonLeft
			presses++
		}
		events = append(events, chromedp.MouseEvent(kind, at.x, at.y, chromedp.ButtonLeft, chromedp.ClickCount(max(1, presses))))
	}
	return chromedp.Do(c.ctx, events...)
}

func (c *chromium) swipe(path []point) error {
	event := input.DispatchTouchEventParams{Type: input.DispatchTouchEventTypeTouchStart}
	for _, at := range path {
		event.TouchPoints = []*input.TouchPoint{{X: at.x, Y: at.y}}
		if _, err := chromedp.Call(c.ctx, input.DispatchTouchEvent, event); err != nil {
			return err
		}
		event.Type = input.DispatchTouchEventTypeTouchMove
	}
	event.Type, event.TouchPoints = input.DispatchTouchEventTypeTouchEnd, []*input.TouchPoint{}
	_, err := chromedp.Call(c.ctx, input.DispatchTouchEvent, event)
	return err
}

// press sends a key's text along with its going down, as a keyboard does. chromedp.KeyEvent would
// type the text even if the page has consumed the key.
func (c *chromium) press(key rune, shift bool) error {
	events := kb.Encode(key)
	down, up := events[0], events[len(events)-1]
	down.Text = events[1].Text
	if shift {
		down.Modifiers |= int64(chromedp.ModifierShift)
	}
	for _, event := range []*input.DispatchKeyEventParams{down, up} {
		if _, err := chromedp.Call(c.ctx, input.DispatchKeyEvent, *event); err != nil {
			return err
		}
	}
	return nil
}

func (c *chromium) screenshot() ([]byte, error) {
	return chromedp.Run(c.ctx, chromedp.CaptureScreenshot())
}
