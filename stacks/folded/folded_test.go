package folded

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"pmprof/internal/testproc"
	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
	"pmprof/stacks/lines"
)

// flamegraph is where Debian's libdevel-nytprof-perl has it.
const flamegraph = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"

func refold(text string) (string, error) {
	var w Writer
	_, err := Read(strings.NewReader(text), func(round stacks.Round) error { w.Add(round); return nil })
	var out strings.Builder
	_ = w.Write(&out, stacks.Info{})
	return out.String(), err
}

func roundOfLabels(labels ...string) stacks.Round {
	var round stacks.Round
	for _, label := range labels {
		f := &stacks.Frame{Label: label}
		round.Samples = append(round.Samples, stacks.Sample{Stack: new(stacks.Table).Stack(f, f), Count: 1})
	}
	return round
}

func TestOutputIsSortedAndMerged(t *testing.T) {
	got := stacktest.Output(t, new(Writer), stacktest.Lines("m;b 2", "m 0.1", "m;a 9", "m 0.2"), roundOfLabels("x;y", "x:y"))
	if want := "m 0.3\nm;a 9\nm;b 2\nx:y;x:y 2\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLabel(t *testing.T) {
	for label, want := range map[string]string{
		"f<[u8; 32]>": "f<[u8: 32]>", "worker 3": "worker_3", "worker\t1.5 ": "worker_1.5", "a\r\nb": "a  b",
		"\xff\x1b": "\ufffd?", " ": "[blank]", "# rate": "#_rate", "worker (3)": "worker (3)", "café": "café",
	} {
		if got := safeLabel(label); got != want {
			t.Errorf("%q: got %q, want %q", label, got, want)
		}
	}
}

func TestFlamegraphTakesAnyName(t *testing.T) {
	testproc.SkipIfShort(t, "flamegraph.pl")
	pieces := []string{";", " ", "3", ".", "٣", "\n", "\r", "\t", "\x00", "\x1b", "\xff", "\u00a0", "\uffff", "#", "<", "&", "\"", "a", "é"}
	random := rand.New(rand.NewPCG(1, 2))
	labels := make([]string, 900)
	for i := range labels {
		for range random.IntN(5) {
			labels[i] += pieces[random.IntN(len(pieces))]
		}
	}
	text := stacktest.Output(t, new(Writer), roundOfLabels(labels...))
	if again, err := refold(text); again != text || err != nil {
		t.Errorf("the output does not read back as it is: %v", err)
	}

	var stderr bytes.Buffer
	cmd := exec.Command("perl", flamegraph)
	cmd.Stdin, cmd.Stderr = strings.NewReader(text), &stderr
	svg, err := cmd.Output()
	if err != nil || stderr.Len() > 0 || !bytes.Contains(svg, fmt.Appendf(nil, "all (%d samples, 100%%)", len(labels))) {
		t.Fatalf("flamegraph.pl lost samples, or saw a differential: %v %s", err, &stderr)
	}
	for decoder := xml.NewDecoder(bytes.NewReader(svg)); err == nil; {
		_, err = decoder.Token()
	}
	if !errors.Is(err, io.EOF) {
		t.Errorf("the SVG is malformed: %v", err)
	}
}

func TestReadTakesFilesAsPeopleSaveThem(t *testing.T) {
	const want = "m 3\nm;f(int) const 1.5\n"
	for _, text := range []string{
		want,
		"m;f(int) const 1.5\r\n\r\nm 3",
		"m;f(int) const 1.5\rm 3\r",
		"# rate 99\n  m 1  \n\ufeffm\t2\nm;f(int)\u00a0const   15e-1\nm;never 0\n",
	} {
		if got, err := refold(text); got != want || err != nil || !Matches([]byte(text)) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestReadSaysWhatItLeftOut(t *testing.T) {
	for _, c := range []struct{ text, want, warning string }{
		{"My profile\r\n\r\nm;a 1\r\n", "m;a 1\n", `1 line was not understood, line 1: "My profile"`},
		{"m;a 1\r\nm -1\r\nm NaN\nm 1,5\nm 1e99\nm 0x10\n", "m;a 1\n", `5 lines were not understood; the first is line 2: "m -1"`},
		{"m;a 1 2\n", "m;a_1 2\n", "differential"},
		{"My profile\nm;a 1 2\n", "m;a_1 2\n", "differential"},
		{"Profile of May 14\n\nm;a 1\n", "Profile of May 14\nm;a 1\n", `line 1, "Profile of May 14", was counted as a stack`},
	} {
		got, err := refold(c.text)
		if warning, _ := errors.AsType[stacks.ReadWarning](err); got != c.want || !strings.Contains(string(warning), c.warning) {
			t.Errorf("%q: got %q, %v", c.text, got, err)
		}
	}
}

func TestReadRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"m 0\n": "no stacks",
		"m 1\n" + strings.Repeat("x", lines.MaxLength): "line 2 is longer than the limit of 16 MiB",
		strings.Repeat("x;", lines.MaxDepth) + "x 1":   "line 1: the stack is deeper than the limit of 1000000 frames",
	} {
		_, err := refold(text)
		if _, warned := errors.AsType[stacks.ReadWarning](err); err == nil || warned || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if Matches([]byte("Dear all,\nthe build failed\non step 3\n")) {
		t.Error("prose was taken for folded stacks")
	}
}

func FuzzRead(f *testing.F) {
	f.Add("m;a b 1\r\n# c\nm 0.5\n;; 2")
	f.Fuzz(func(t *testing.T, text string) {
		once, _ := refold(text)
		if twice, _ := refold(once); twice != once && !strings.Contains(once, "000000") { // a sum may pass the limit
			t.Errorf("%q became %q", once, twice)
		}
	})
}
