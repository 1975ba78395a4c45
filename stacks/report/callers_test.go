package report

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

func TestCallersOfADeepStackHaveALimit(t *testing.T) {
	labels := make([]string, 2000)
	for i := range labels {
		labels[i] = fmt.Sprint("f", i)
	}
	deep := stacktest.Lines(strings.Join(labels, ";"))
	few := stacktest.Output(t, &Callers{Focus: regexp.MustCompile("^f100[01]$")}, deep)
	if lines := strings.Count(few, "\n"); lines != 2*(1999+3)+1 {
		t.Errorf("two functions took %d lines", lines)
	}
	all := &Callers{Focus: regexp.MustCompile("f")}
	all.Add(deep)
	if err := all.Write(io.Discard, stacks.Info{}); err == nil || !strings.Contains(err.Error(), "narrow --focus") {
		t.Errorf("got %v", err)
	}
}
