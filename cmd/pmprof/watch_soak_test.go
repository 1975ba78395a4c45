package main

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

var watchSoak = flag.Duration("watch-soak", 0, "run the long tests of watch, the soak for this long")

// footprint is what a pmprof takes, together with its helpers.
type footprint struct {
	residentMB float64
	files      int
	cpu        time.Duration
}

func footprintOf(pid int) footprint {
	var f footprint
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // a helper may have just ended
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 22 {
		return f
	}
	for _, field := range fields[11:15] { // user and system time, its own and that of children which have ended
		ticks, _ := strconv.Atoi(field)
		f.cpu += time.Duration(ticks) * 10 * time.Millisecond
	}
	pages, _ := strconv.Atoi(fields[21])
	f.residentMB = float64(pages*os.Getpagesize()) / 1e6
	files, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	f.files = len(files)
	for _, child := range childrenOf(pid) {
		helper := footprintOf(child)
		f = footprint{f.residentMB + helper.residentMB, f.files + helper.files, f.cpu + helper.cpu}
	}
	return f
}

func startPushingWatch(t *testing.T, server *upgradedServer, dir string) *loggedRun {
	if *watchSoak == 0 {
		t.Skip("make soak runs this")
	}
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	t.Cleanup(receiver.Close)
	server.upgrade()
	return startWatch(t, "--name", server.name(), "--dir", dir, "--keep", "5", "--when", "locked >= 10", "--push", receiver.URL)
}

func TestWatchStaysFlatThroughRestarts(t *testing.T) {
	const turn = 20 * time.Second
	server, dir := newUpgradedServer(t), t.TempDir()
	server.churn = true
	w := startPushingWatch(t, server, dir)
	// The first quarter is for warming up. The last is held against the second, each by its least
	// figures: a leak raises those, and a moment of work does not.
	least := slices.Repeat([]footprint{{residentMB: math.MaxInt, files: math.MaxInt}}, 4)
	turns := int(*watchSoak / turn)
	for i := range turns {
		time.Sleep(turn)
		now, quarter := footprintOf(w.cmd.Process.Pid), &least[4*i/turns]
		t.Logf("%v: %.0f MB, %d files, %v of CPU time", time.Duration(i+1)*turn, now.residentMB, now.files, now.cpu)
		quarter.residentMB = min(quarter.residentMB, now.residentMB)
		quarter.files = min(quarter.files, now.files)
		server.upgrade()
	}
	w.awaitLines(turns, "incident saved")
	log := w.terminate()
	t.Logf("the least in each quarter: %+v\n%s", least, log[strings.LastIndex(log, "pmprof: push to"):])
	if least[3].residentMB > 1.07*least[1].residentMB || least[3].files > least[1].files+5 {
		t.Error("memory or open files grew")
	}
	if len(incidentsIn(dir)) != 5 || strings.Contains(log, "dropped") || strings.Contains(log, "incident lost") {
		t.Fatalf("something was lost; the incidents are %v", incidentsIn(dir))
	}
	expectInReport(t, incidentsIn(dir)[4], "folded", fmt.Sprint("await_work_v", turns), fmt.Sprint("transform_v", turns))
}

func TestWatchCostsLittleBesideAnIdleProcess(t *testing.T) {
	const warmUp, measured = 10 * time.Second, 70 * time.Second
	w := startPushingWatch(t, newUpgradedServer(t), t.TempDir())
	time.Sleep(warmUp)
	before := footprintOf(w.cmd.Process.Pid)
	time.Sleep(measured)
	after := footprintOf(w.cmd.Process.Pid)
	share := float64(after.cpu-before.cpu) / float64(measured)
	t.Logf("%.1f%% of a core and %.0f MB\n%s", 100*share, after.residentMB, w.terminate())
	if share > 0.03 || after.residentMB > 150 {
		t.Error("that is more than 3% of a core, or 150 MB")
	}
}
