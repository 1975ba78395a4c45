package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

// expectComplete checks that at least 99% of a run's stacks are complete.
func expectComplete(t *testing.T, got result) {
	t.Helper()
	var samples, incomplete int
	_, _ = fmt.Sscanf(regexp.MustCompile(`\d+ samples, \d+ incomplete`).FindString(got.stderr), "%d samples, %d incomplete", &samples, &incomplete)
	if t.Log(got.stderr); samples == 0 || incomplete*100 > samples {
		t.Errorf("%d of %d stacks are incomplete", incomplete, samples)
	}
}

// expectQuietDump dumps an idle server under the snapshot engine. Debian builds some with frame pointers.
func expectQuietDump(t *testing.T, pid int) {
	t.Helper()
	var got result
	testproc.Eventually(t, "a dump finds every process asleep", func() bool {
		got = run(t, "dump", "-p", strconv.Itoa(pid), "--children", "--engine", "snapshot", "-f", "folded", "--off-cpu")
		return strings.Contains(got.stderr, fmt.Sprintf(" %d samples", 1+len(childrenOf(pid))))
	})
	expectRun(t, got, 0, `epoll_wait`, ` 0 incomplete(?s:.*)no thread was stopped`)
}

// openFolder is a folder that any user may write to.
func openFolder(t *testing.T) string {
	folder, err := os.MkdirTemp("", "pmprof-test-")
	if err != nil || os.Chmod(folder, 0o777) != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	return folder
}

func TestRedisThroughARuleIntoFlamegraph(t *testing.T) {
	t.Parallel()
	pid := strconv.Itoa(testproc.StartRedis(t).PID)
	for _, engine := range engines() {
		got := run(t, "record", "-p", pid, "-n", "100", "--max-pause", "100%", "--engine", engine, "-s", "pools")
		expectRun(t, got, 0, `(?m)^redis-server.*;main;aeMain;`, ``)
		expectComplete(t, got)
		if picture := viewsFlamegraph(t, got.stdout); !strings.Contains(picture, "aeMain (100 samples") {
			t.Errorf("the picture lacks aeMain:\n%s", got.stdout)
		}
	}
}

func TestNginxWithItsWorkers(t *testing.T) {
	testproc.SkipIfShort(t, "nginx")
	folder, port := openFolder(t), testproc.FreePort(t)
	configuration := reportFile(t, "nginx.conf", fmt.Sprintf(`daemon off; worker_processes 3; pid %s/pid; error_log stderr; events {}
		http { access_log off; server { listen 127.0.0.1:%s; location / { return 200 "hello"; } } }`, folder, port))
	master := testproc.StartCommand(t, exec.Command("/usr/sbin/nginx", "-c", configuration))
	get := func() bool {
		response, err := http.Get("http://127.0.0.1:" + port)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return string(body) == "hello"
	}
	testproc.Eventually(t, "nginx answers", func() bool { return get() && len(childrenOf(master.PID)) == 3 })
	expectQuietDump(t, master.PID)
	for _, engine := range engines() {
		done := make(chan result)
		go func() {
			done <- run(t, "record", "-p", strconv.Itoa(master.PID), "--children", "--processes", "-d", "2", "--engine", engine)
		}()
		var got result
		for requests := 1; got.stderr == ""; requests++ {
			if !get() {
				t.Errorf("request %d failed", requests)
			}
			select {
			case got = <-done:
				t.Logf("%d requests", requests)
			default:
			}
		}
		expectRun(t, got, 0, `;ngx_master_process_cycle;.*;ngx_process_events_and_timers;`, ``)
		expectComplete(t, got)
		for _, worker := range childrenOf(master.PID) {
			if err := testproc.Harm(worker); err != nil || !strings.Contains(got.stdout, strconv.Itoa(worker)) {
				t.Errorf("worker %d is harmed (%v), or missing from\n%s", worker, err, got.stdout)
			}
		}
	}
}

func TestPostgreSQLUnderPgbench(t *testing.T) {
	server := testproc.StartPostgres(t, "fsync=off")
	expectQuietDump(t, server.PID)
	expectRun(t, runCommand(t, server.Command("pgbench", "-i")), 0, ``, ``)

	b := startSampling(t, "-p", strconv.Itoa(server.PID), "--children")
	expectRun(t, runCommand(t, server.Command("pgbench", "-c", "4", "-T", "2")), 0, `number of failed transactions: 0 `, ``)
	_ = b.Process.Signal(os.Interrupt)
	got := b.result()
	expectRun(t, got, 0, `;PostmasterMain;.*;PostgresMain;.*;PortalRun;`, ``)
	expectComplete(t, got)
}
