package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"pmprof/internal/testproc"
	"pmprof/stacks"
	"pmprof/stacks/recording"
)

// viewsRecording returns a recording of 300 samples, with recursion, inlining, two lines of one
// function, and templates that differ only in their arguments.
func viewsRecording(t *testing.T) string {
	t.Helper()
	var table stacks.Table
	frame := func(name string, line int, inlined bool) *stacks.Frame {
		return table.Frame(stacks.Frame{Name: name, Module: "/bin/app", File: "app.cc", Line: line, Inlined: inlined})
	}
	top, sort := frame("main", 1, false), frame("sort<int>(int*)", 5, false)
	busy := []*stacks.Stack{
		table.Stack(top, sort), table.Stack(top, sort, sort, frame("less", 9, true)),
		table.Stack(frame("main", 2, false), frame("sort<char>(char*)", 5, false)), table.Stack(top),
	}
	idle := table.Stack(top, table.Frame(stacks.Frame{Module: "/lib/libc.so.6", Offset: 64}))
	threads := []*stacks.Thread{{PID: 1, TID: 1, Name: "app"}, {PID: 1, TID: 2, Name: "io"}}
	info := stacks.Info{Engine: "snapshot", Start: time.Unix(1_700_000_000, 0), Duration: 1500 * time.Millisecond, Rate: 100, Rounds: 150, Samples: 300}

	var file bytes.Buffer
	w, err := recording.NewWriter(&file, info)
	for n := 0; n < info.Rounds && err == nil; n++ {
		err = w.Add(stacks.Round{Time: time.Duration(n) * 10 * time.Millisecond, Samples: []stacks.Sample{
			{Thread: threads[0], Stack: busy[n/3%7%4], Activity: stacks.RunningActivity, Count: 1},
			{Thread: threads[1], Stack: idle, Activity: stacks.WaitingActivity, Count: 1},
		}})
	}
	path := filepath.Join(t.TempDir(), "app.rec")
	if err != nil || w.Close(info) != nil || os.WriteFile(path, file.Bytes(), 0o600) != nil {
		t.Fatal("cannot write the recording: ", err)
	}
	return path
}

// viewsReport writes a recording to a file of the given name, and returns its path and contents.
func viewsReport(t *testing.T, input, name string) (string, []byte) {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	got := run(t, "report", input, "-o", path)
	data, err := os.ReadFile(path)
	if got != (result{}) || err != nil {
		t.Fatalf("%s: %+v, %v", name, got, err)
	}
	return path, data
}

// viewsFlamegraph runs flamegraph.pl: the one on PATH, or Debian's from libdevel-nytprof-perl.
func viewsFlamegraph(t *testing.T, folded string) string {
	t.Helper()
	testproc.SkipIfShort(t, "flamegraph.pl")
	path, _ := exec.LookPath("flamegraph.pl")
	cmd := exec.Command("perl", cmp.Or(path, "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"))
	cmd.Stdin = strings.NewReader(folded)
	got := runCommand(t, cmd)
	if got.status != 0 || got.stderr != "" {
		t.Fatalf("flamegraph.pl: %s", got.stderr)
	}
	return got.stdout
}

// viewsCounts finds each function's self and total count in a table.
func viewsCounts(table, line string) map[string][2]string {
	counts := map[string][2]string{}
	for _, match := range regexp.MustCompile(line).FindAllStringSubmatch(table, -1) {
		counts[match[3]] = [2]string{match[1], match[2]}
	}
	return counts
}

func TestPprofAndFlamegraphAgreeWithFlat(t *testing.T) {
	t.Parallel()
	input := viewsRecording(t)
	flat := viewsCounts(run(t, "report", input, "-f", "flat").stdout, `(?m)^ *(\d+) +\S+ +(\d+) +\S+ +(.+)$`)
	if len(flat) != 5 || flat["main"][1] != "300" {
		t.Fatalf("-f flat gives %v", flat)
	}

	path, _ := viewsReport(t, input, "app.pprof")
	top := runCommand(t, exec.Command("go", "tool", "pprof", "-top", path))
	if got := viewsCounts(top.stdout, `(?m)^ *(\d+) +\S+ +\S+ +(\d+) +\S+ +(.+?)(?: \(inline\))?$`); !maps.Equal(got, flat) || top.stderr != "" {
		t.Errorf("-f flat gives %v, and go tool pprof\n%s%s", flat, top.stdout, top.stderr)
	}

	// Older versions of flamegraph.pl turn angle brackets into round ones.
	svg := strings.NewReplacer("&lt;", "<", "&gt;", ">", "(int)", "<int>", "(char)", "<char>").Replace(viewsFlamegraph(t, run(t, "report", input).stdout))
	for name, counts := range flat {
		if !strings.Contains(svg, "<title>"+name+" ("+counts[1]+" samples") {
			t.Errorf("flamegraph.pl has no box of %s samples for %s", counts[1], name)
		}
	}
}

// viewsPageTotal adds up the runs in a page's data.
func viewsPageTotal(t *testing.T, page []byte) (total float64) {
	t.Helper()
	_, packed, _ := bytes.Cut(page, []byte(`type="application/gzip">`))
	packed, _, _ = bytes.Cut(packed, []byte("<"))
	var data struct{ Threads []struct{ Runs []float64 } }
	r, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(packed)))
	if err != nil || json.NewDecoder(r).Decode(&data) != nil {
		t.Fatalf("the page's data is damaged: %v", err)
	}
	for _, thread := range data.Threads {
		for i := 0; i < len(thread.Runs); i += 5 {
			total += thread.Runs[i+3] * thread.Runs[i+4]
		}
	}
	return total
}

func TestEveryViewHasTheFoldedTotal(t *testing.T) {
	t.Parallel()
	input := viewsRecording(t)
	packed, _ := viewsReport(t, input, "app.pb.gz")
	if got, want := run(t, "report", packed, "--threads", "--lines"), run(t, "report", input, "--threads", "--lines"); got != want || got.status != 0 {
		t.Errorf("pprof reads back as %+v, not %+v", got, want)
	}

	_, page := viewsReport(t, input, "app.html")
	totals := map[string]float64{"html": viewsPageTotal(t, page)}
	for _, name := range []string{"app.speedscope.json", "app.trace.json"} {
		var file struct {
			Profiles    []struct{ Weights []float64 }
			TraceEvents []struct{ Args struct{ Samples float64 } }
		}
		if _, data := viewsReport(t, input, name); json.Unmarshal(data, &file) != nil {
			t.Fatalf("%s is not JSON", name)
		}
		for _, profile := range file.Profiles {
			for _, weight := range profile.Weights {
				totals["speedscope"] += weight
			}
		}
		for _, event := range file.TraceEvents {
			totals["trace-event"] += event.Args.Samples
		}
	}
	if want := map[string]float64{"html": 300, "speedscope": 300, "trace-event": 300}; !maps.Equal(totals, want) {
		t.Errorf("got %v, want %v", totals, want)
	}
}
