package main

import (
	"bytes"
	"compress/gzip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"pmprof/internal/testproc"
)

const reportDump = `Thread 2 (Thread 0x7f70 (LWP 8) "worker"):
#0  0x00007f703e4f2532 in read () from /lib/libc.so.6
#1  0x000056060f171211 in avoid_lock (why=0x1 "read from disk (sda") at /src/a.c:9
#2  0x000056060f171311 in main () at a.c:20

Thread 1 (Thread 0x7f71 (LWP 7) "app"):
#0  0x000056060f171312 in main () at a.c:21
`

const reportDumpFolded = "main 1\nmain;avoid_lock;read 1\n"

func reportFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func reportContent(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func reportGzip(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

// reportExpect checks all of stdout, and that stderr holds a text or, for "", is empty.
func reportExpect(t *testing.T, got result, status int, stdout, stderr string) {
	t.Helper()
	if got.status != status || got.stdout != stdout || !strings.Contains(got.stderr, stderr) || stderr == "" && got.stderr != "" {
		t.Errorf("got %+v\nwant status %d, stdout %q, stderr with %q", got, status, stdout, stderr)
	}
}

func TestReportKnowsFilesByContent(t *testing.T) {
	t.Parallel()
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(reportDump)
	for name, content := range map[string]string{
		"gdb": reportDump, "folded": reportDumpFolded, "gzip": reportGzip(reportDump), "UTF-16": wide,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(reportDumpFolded, "\n", "\r\n"),
		"a long start": strings.Repeat("[New LWP 12345]\n", 10000) + reportDump,
	} {
		t.Run(name, func(t *testing.T) {
			reportExpect(t, run(t, "report", reportFile(t, "in", content)), 0, reportDumpFolded, "")
			cmd := exec.Command(testproc.Pmprof(t), "report", "-")
			cmd.Stdin = strings.NewReader(content)
			reportExpect(t, runCommand(t, cmd), 0, reportDumpFolded, "")
		})
	}
}

func TestReportFlags(t *testing.T) {
	t.Parallel()
	dump := reportFile(t, "dump", reportDump)
	for _, c := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{reportFile(t, "more", "main 0.5\nnoise\n"), 0, "main 1.5\nmain;avoid_lock;read 1\n", `more: 1 line was not understood, line 2: "noise"`},
		{"--threads --lines --depth 1", 0, "app (7);main (a.c:21) 1\nworker (8);main (a.c:20) 1\n", ""},
		{"--from avoid --reverse", 0, "read;avoid_lock 1\n", ""},
		{"--tid 8 --upto avoid --hide main", 0, "avoid_lock 1\n", ""},
		{"--thread-name ^app$ -f flat --sort total", 0, " self   self%  total  total%  function\n    1  100.0%      1  100.0%  main\n", ""},
		{"--ignore typo", 0, reportDumpFolded, "--ignore 'typo' matched no frame"},

		{"--focus typo", 0, "", "the profile is empty: the filters dropped all 2 samples"},
		{"--tid 99", 0, "", "the profile is empty: no thread was selected"},
		{"--on-cpu", 0, "", "the profile is empty: --on-cpu and --off-cpu need a recording"},
		{"-s " + reportFile(t, "none.lua", "function stack() end"), 0, "", "the profile is empty: the rules dropped all 2 samples"},

		{"--focus f(", 2, "", `write 'f\('`},
		{"--depth -1", 2, "", "--depth -1"},
		{"--on-cpu --off-cpu", 2, "", "exclude each other"},
		{"-f svg", 2, "", "choose from folded, text"},
		{"-o /nowhere/a.svg", 2, "", "flamegraph.pl"},
		{"-o /nowhere/a.pmprof", 2, "", "--save"},
		{"-o /nowhere/a.folded.gz", 2, "", "would not be compressed"},
		{"-f callers", 2, "", "--focus"},
		{"-f flat --reverse", 2, "", "-f tree --reverse"},
		{"-f html --reverse", 2, "", "choose Inverted on the page"},
		{"--sort name", 2, "", "self or total"},
		{"--arg a=b", 2, "", "no rule"},
		{"--arg a -s tidy", 2, "", "KEY=VALUE"},
		{"--capture a=f", 2, "", "NAME=FUNCTION:EXPRESSION"},
		{"--capture a=f:x --capture a=g:x", 2, "", "two captures are called a"},
		{"--since soon", 2, "", `--since "soon"`},
		{"-", 1, "", "read stdin: it is empty"},
		{"- -", 2, "", "only once"},
		{"-f callers --focus read --depth 1", 1, "", "left no frame that matches 'read'"},
		{"--since 5s", 1, "", "need times in every file"},
		{"--capture a=f:x", 1, "", "dump: the capture 'a=f:x' was not recorded"},
	} {
		t.Run(filepath.Base(c.args), func(t *testing.T) {
			reportExpect(t, run(t, append([]string{"report", dump}, strings.Fields(c.args)...)...), c.status, c.stdout, c.stderr)
		})
	}
	reportExpect(t, run(t, "report"), 2, "", "name a file")
}

func TestReportRefusesABadFileAndKeepsTheOutput(t *testing.T) {
	t.Parallel()
	good, packed := reportFile(t, "good", reportDump), reportGzip(strings.Repeat(reportDump, 2000))
	for path, want := range map[string]string{
		"/nowhere":                     "read /nowhere: no such file",
		t.TempDir():                    "is a directory",
		reportFile(t, "a", "\n"):       "it is empty",
		reportFile(t, "a", "Dear all"): "it holds no stacks",
		"/bin/sh":                      "no stacks",
		reportFile(t, "a", packed[:len(packed)-20]):                       "cut short",
		reportFile(t, "a", packed[:len(packed)-8]+"12345678"):             "damaged",
		reportFile(t, "a", reportGzip(strings.Repeat("\x00", 16<<20+10))): "its first 16 MiB hold no stacks",
	} {
		old, fresh := reportFile(t, "old", "precious"), filepath.Join(t.TempDir(), "new")
		reportExpect(t, run(t, "report", good, path, "-o", old), 1, "", want)
		reportExpect(t, run(t, "report", path, "-o", fresh), 1, "", want)
		if _, err := os.Stat(fresh); err == nil || reportContent(t, old) != "precious" {
			t.Errorf("%s: an output was touched", want)
		}
	}
	reportExpect(t, run(t, "report", good, "-o", good), 2, "", "both an input and the output")
}

func TestAReportThatFailsLosesNoSamples(t *testing.T) {
	t.Parallel()
	dump := reportFile(t, "dump", reportDump)
	good := reportFile(t, "good.lua", "function report(rows) print(#rows) end")
	reportExpect(t, run(t, "report", dump, "-s", good), 0, "2\n", "")
	reportExpect(t, run(t, "report", dump, "-s", good, "-f", "folded"), 0, reportDumpFolded, "")
	counting := reportFile(t, "counting.lua", "n = 0 function stack() n = n + 1 end function report() print(n) end")
	reportExpect(t, run(t, "report", dump, "-s", counting), 0, "2\n", "")
	bad := reportFile(t, "bad.lua", "function report() print(1) error('oops') end")
	reportExpect(t, run(t, "report", dump, "-s", bad), 1, reportDumpFolded, "oops")
}

func TestReportReadsOtherProfilersText(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		" 7\nmain (a.py:1) 3\n": "[no frames] 7\nmain (a.py:1) 3\n",
		" 7\n":                  "[no frames] 7\n",
		"    ffffffff81000010 schedule\n    ffffffff81000020 vfs_read\n    -                cat (5)\n        900\n": "vfs_read;schedule 900\n",
		"app 5 1.000000: 1 cpu-clock:\n\t            1282 _$LT$a..B$u20$as$u20$c..D$GT$::run+0x32 (/app)\n":         "<a::B as c::D>::run 1\n",
	} {
		reportExpect(t, run(t, "report", reportFile(t, "stacks", text)), 0, want, "")
	}
}
