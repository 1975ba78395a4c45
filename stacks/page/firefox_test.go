package page

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
)

// firefox is a tab of headless Firefox, driven through WebDriver BiDi: $PMPROF_FIREFOX, or the
// firefox-esr on PATH.
type firefox struct {
	faultLog
	ctx    context.Context
	socket *websocket.Conn
	tab    string
	lastID int
}

type object = map[string]any

// firefoxPreferences keep the browser from making connections of its own.
const firefoxPreferences = `
user_pref("network.dns.disabled", true);
user_pref("network.trr.mode", 5);
user_pref("network.proxy.type", 0);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
`

func startFirefox(t testing.TB) browser {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), browserLifetime)
	t.Cleanup(cancel)
	socket, _, err := websocket.Dial(ctx, launchFirefox(ctx, t), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.CloseNow() })
	socket.SetReadLimit(-1)

	f := &firefox{ctx: ctx, socket: socket}
	var created struct{ Context string }
	if err := errors.Join(
		f.call("session.new", object{"capabilities": object{}}, nil),
		f.call("session.subscribe", object{"events": []string{"log.entryAdded"}}, nil),
		f.call("browsingContext.create", object{"type": "tab"}, &created),
	); err != nil {
		t.Fatal(err)
	}
	f.tab = created.Context
	return f
}

// launchFirefox returns the address at which the browser listens.
func launchFirefox(ctx context.Context, t testing.TB) string {
	t.Helper()
	profile := t.TempDir()
	if err := os.WriteFile(filepath.Join(profile, "user.js"), []byte(firefoxPreferences), 0o600); err != nil {
		t.Fatal(err)
	}
	program := cmp.Or(os.Getenv("PMPROF_FIREFOX"), "firefox-esr")
	cmd := exec.Command(program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0", "about:blank")
	// Firefox refuses to run as root in another user's session, as it would under sudo.
	cmd.Env = []string{"HOME=" + profile, "PATH=" + os.Getenv("PATH"), "MOZ_CRASHREPORTER_DISABLE=1"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	running, exited := context.WithCancelCause(ctx)
	go func() { exited(cmd.Wait()) }()
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		<-running.Done()
	})
	for running.Err() == nil {
		var server struct {
			Host string `json:"ws_host"`
			Port int    `json:"ws_port"`
		}
		text, err := os.ReadFile(filepath.Join(profile, "WebDriverBiDiServer.json"))
		if err == nil && json.Unmarshal(text, &server) == nil {
			return fmt.Sprintf("ws://%s:%d/session", server.Host, server.Port)
		}
		time.Sleep(20 * time.Millisecond)
	}
	t.Fatal("Firefox did not start to listen: ", context.Cause(running))
	return ""
}

// call sends a command and waits for its result. Messages of the console that come first are faults.
func (f *firefox) call(method string, params object, result any) error {
	f.lastID++
	if err := wsjson.Write(f.ctx, f.socket, object{"id": f.lastID, "method": method, "params": params}); err != nil {
		return err
	}
	for {
		var reply struct {
			Type, Message string
			Params        struct{ Text string }
			Result        json.RawMessage
		}
		if err := wsjson.Read(f.ctx, f.socket, &reply); err != nil {
			return err
		}
		switch {
		case reply.Type == "event":
			f.report(reply.Params.Text)
		case reply.Type == "error":
			return fmt.Errorf("%s: %s", method, reply.Message)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(reply.Result, result)
		}
	}
}

func (f *firefox) navigate(url string) error {
	return f.call("browsingContext.navigate", object{"context": f.tab, "url": url, "wait": "complete"}, nil)
}

func (f *firefox) resize(width, height int) error {
	return f.call("browsingContext.setViewport", object{"context": f.tab, "viewport": object{"width": width, "height": height}}, nil)
}

func (f *firefox) evaluate(script string) (string, error) {
	var reply struct {
		Result           struct{ Value string }
		ExceptionDetails *struct{ Text string }
	}
	err := f.call("script.evaluate", object{"target": object{"context": f.tab}, "expression": script, "awaitPromise": true}, &reply)
	if reply.ExceptionDetails != nil {
		return "", errors.New(reply.ExceptionDetails.Text)
	}
	return reply.Result.Value, err
}

func (f *firefox) perform(source object) error {
	return f.call("input.performActions", object{"context": f.tab, "actions": []object{source}}, nil)
}

func (f *firefox) pointer(kind string, actions []object) error {
	return f.perform(object{"type": "pointer", "id": kind, "parameters": object{"pointerType": kind}, "actions": actions})
}

func moveTo(at point) object { return object{"type": "pointerMove", "x": at.x, "y": at.y} }

func (step mouseStep) action() object { return object{"type": step, "button": 0} }

func (f *firefox) mouse(at point, steps ...mouseStep) error {
	actions := []object{moveTo(at)}
	for _, step := range steps {
		actions = append(actions, step.action())
	}
	return f.pointer("mouse", actions)
}

func (f *firefox) swipe(path []point) error {
	actions := []object{moveTo(path[0]), buttonDown.action()}
	for _, at := range path[1:] {
		actions = append(actions, moveTo(at))
	}
	return f.pointer("touch", append(actions, buttonUp.action()))
}

// webDriverKeys holds the keys that WebDriver spells in its own way.
var webDriverKeys = map[string]string{
	kb.Backspace: "\ue003", kb.Tab: "\ue004", kb.Enter: "\ue006", kb.Shift: "\ue008", kb.Escape: "\ue00c",
	kb.ArrowLeft: "\ue012", kb.ArrowUp: "\ue013", kb.ArrowRight: "\ue014", kb.ArrowDown: "\ue015",
}

func (f *firefox) press(key rune, shift bool) error {
	action := func(kind, key string) object { return object{"type": kind, "value": cmp.Or(webDriverKeys[key], key)} }
	actions := []object{action("keyDown", string(key)), action("keyUp", string(key))}
	if shift {
		actions = []object{action("keyDown", kb.Shift), actions[0], actions[1], action("keyUp", kb.Shift)}
	}
	return f.perform(object{"type": "key", "id": "keyboard", "actions": actions})
}

func (f *firefox) screenshot() ([]byte, error) {
	var reply struct{ Data []byte }
	err := f.call("browsingContext.captureScreenshot", object{"context": f.tab}, &reply)
	return reply.Data, err
}
