package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

// startProxy starts nginx with one process in front of a port, and keeps sending it one request after another.
func startProxy(t *testing.T, upstreamPort string) (pid int) {
	folder := t.TempDir()
	socket, configuration := filepath.Join(folder, "s"), filepath.Join(folder, "nginx.conf")
	text := fmt.Sprintf(`daemon off; master_process off; pid %s/pid; error_log stderr; events {}
		http { access_log off; server { listen unix:%s; location / { proxy_pass http://127.0.0.1:%s; } } }`, folder, socket, upstreamPort)
	if err := os.WriteFile(configuration, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	nginx := testproc.StartCommand(t, exec.Command("/usr/sbin/nginx", "-c", configuration))
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }
	client := http.Client{Transport: &http.Transport{DialContext: dial}}
	get := func() bool {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://proxy/", nil)
		response, err := client.Do(request)
		return err == nil && response.Body.Close() == nil
	}
	testproc.Eventually(t, "nginx answers", get)
	go func() {
		for get() {
		}
	}()
	return nginx.PID
}

func TestNginxLeadsToItsUpstream(t *testing.T) {
	testproc.SkipIfShort(t, "nginx")
	const seconds, rate = 2, 20
	upstream := testproc.StartCommand(t, exec.Command(testproc.Build(t, "testdata/upstream.c"), "700"))
	port := upstream.Line()
	pids := fmt.Sprint(startProxy(t, port), ",", upstream.PID)
	saved := filepath.Join(t.TempDir(), "run.pmprof")
	expectRun(t, run(t, "record", "-p", pids, "-d", strconv.Itoa(seconds), "-F", strconv.Itoa(rate), "--save", saved), 0, ``, ``)

	blamed := 0
	for line := range strings.Lines(run(t, "report", saved, "-s", "blame").stdout) {
		if !strings.Contains(line, ";main;") {
			t.Errorf("the blame goes elsewhere than to the upstream: %s", line)
		}
		if count, _ := strconv.Atoi(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):])); strings.Contains(line, ";query_inventory;") {
			blamed += count
		}
	}
	t.Logf("%d of nginx's %d samples lead to the upstream's slow function", blamed, seconds*rate)
	report := run(t, "report", saved, "-f", "blockers").stdout
	for _, want := range []string{fmt.Sprintf("== upstream (%d)", upstream.PID), "query_inventory", "127.0.0.1:" + port, "ngx_"} {
		if !strings.Contains(report, want) || blamed == 0 {
			t.Fatalf("%d samples are blamed, and the report should have %q:\n%s", blamed, want, report)
		}
	}
}
