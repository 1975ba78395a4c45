package folded

import (
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

func TestLinesAreInTheOrderOfTheirText(t *testing.T) {
	got := stacktest.Output(t, new(Writer), stacktest.Lines("ab", "a;b", "a:b;c", "a:b", "a", "a;b;c"))
	if want := "a 1\na:b 1\na:b;c 1\na;b 1\na;b;c 1\nab 1\n"; got != want {
		t.Errorf("got %q", got)
	}
}

func TestALabelThatStacksShareIsNotCopied(t *testing.T) {
	var m stacktest.Maker
	var w Writer
	root := m.Parse(strings.Repeat("x", 100_000))
	for i := range 1000 {
		w.Add(stacks.Round{Samples: []stacks.Sample{{Stack: m.Push(root, m.Frame(stacks.Frame{Label: fmt.Sprint(i)})), Count: 1}}})
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := w.Write(io.Discard, stacks.Info{})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || allocated > 10e6 {
		t.Errorf("100 MB of output allocated %d bytes, %v", allocated, err)
	}
}
