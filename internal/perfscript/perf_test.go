package perfscript

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

func run(t *testing.T, program string, args ...string) (stdout, stderr string) {
	t.Helper()
	var messages bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stderr = &messages
	cmd.Env = append(os.Environ(), "DEBUGINFOD_URLS=")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &messages)
	}
	return string(out), messages.String()
}

// record has perf start busy.cc and sample it alone. The result prints the samples as perf script does.
func record(t *testing.T, options string) (script func(options string) string) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs perf, and root")
	}
	t.Parallel()
	program, data := testproc.Build(t, "testdata/busy.cc", "-fno-omit-frame-pointer"), filepath.Join(t.TempDir(), "perf.data")
	run(t, "perf", append(strings.Fields("record -q --no-buildid --no-bpf-event "+options), "-o", data, program)...)
	return func(options string) string {
		text, _ := run(t, "perf", append(strings.Fields("script "+options), "-i", data)...)
		return text
	}
}

// leaves counts the samples by their innermost function.
func leaves(t *testing.T, text string) map[string]float64 {
	t.Helper()
	all, _, err := readRounds(text)
	if err != nil || !Matches([]byte(text)) {
		t.Fatalf("%v in\n%.2000s", err, text)
	}
	counts := map[string]float64{}
	for _, round := range all {
		for _, s := range round.Samples {
			if s.Kernel != nil {
				counts[s.Kernel.Leaf().ShortName()] += s.Count
			} else {
				counts[s.Stack.Leaf().ShortName()] += s.Count
			}
		}
	}
	return counts
}

func TestRealPerfWithItsUsualFields(t *testing.T) {
	script := record(t, "-e cpu-clock -F 199 -g --sample-cpu -k monotonic")
	text := script("")
	want, total := leaves(t, text), 0.0
	for _, count := range want {
		total += count
	}
	if int(total) != strings.Count(text, "cpu-clock") || want["Map<int, int>::compute"] == 0 {
		t.Fatalf("got %v from\n%s", want, text)
	}
	for _, options := range []string{
		"--header --ns -F +pid,+misc,+tod", "--show-task-events --show-mmap-events --reltime", "--no-demangle", "-F +srcline",
		"-F comm,pid,tid,cpu,time,event,ip,sym,dso,trace", "-F comm,tid,ip,sym", "-F comm,period,event,ip,sym,dso", "-F ip,sym",
	} {
		if got := leaves(t, script(options)); !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", options, got, want)
		}
	}
}

func TestRealPerfWithoutCallChains(t *testing.T) {
	got, err := summary(record(t, "-e cpu-clock -F 199")(""))
	if err != nil || !regexp.MustCompile(`(?m)^a b: 12/0/\d+: Map<int, int>::compute@busy$`).MatchString(got) {
		t.Errorf("%v\n%s", err, got)
	}
}

func TestRealPerfWithMixedEvents(t *testing.T) {
	text := record(t, "-e cpu-clock -e page-faults -F 199 -g -d")("")
	_, err := summary(text)
	for _, event := range []string{"cpu-clock", "page-faults"} {
		if want := fmt.Sprintf("%s (%d)", event, strings.Count(text, " "+event+":")); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("no %q in %v", want, err)
		}
	}
	if strings.Contains(fmt.Sprint(err), "not understood") {
		t.Error(err)
	}
}

func TestRealPerfThroughTheCommands(t *testing.T) {
	text := record(t, "-e cpu-clock -F 199 --call-graph dwarf")("-F +pid")
	path := filepath.Join(t.TempDir(), "perf.txt")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ args, want string }{
		{"report FILE --processes --threads", `(?m)^busy \(\d+\);a b: 12 \(\d+\);.*;work;Map<int, int>::compute;step \d+$`},
		{"report FILE --on-cpu", `(?m);main;.*read;.*_\[k\] \d+$`},
		{`report FILE --from ^main$ --hide _\[k\]$`, `(?m)^main;[^\[]*read \d+$`},
		{"report FILE -f text", `step .*\(inlined\)`},
		{"report FILE -f info", `samples: +` + strconv.Itoa(strings.Count(text, "cpu-clock"))},
		{"report FILE -f trace-event --since 10ms", `"name":"step"`},
		{"report FILE -s tidy", `Map::compute;step \d+`},
		{"diff FILE FILE -f folded", `_\[k\] (\d+) \d+`},
	} {
		got, messages := run(t, testproc.Pmprof(t), strings.Fields(strings.ReplaceAll(c.args, "FILE", path))...)
		if !regexp.MustCompile(c.want).MatchString(got) || messages != "" {
			t.Errorf("%s: no %s in\n%.3000s\n%s", c.args, c.want, got, messages)
		}
	}
}
