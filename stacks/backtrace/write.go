package backtrace

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"pmprof/stacks"
)

// WriteRound writes a round as pt-pmp saves one: gdb's "thread apply all bt", and then the time.
// Rounds hold no addresses and no arguments, so the addresses are zero and the lists empty.
func WriteRound(out io.Writer, round stacks.Round, at time.Time) error {
	w := bufio.NewWriter(out)
	for i, sample := range round.Samples {
		for range int(sample.Count) {
			fmt.Fprintf(w, "\nThread %d (LWP %d \"%s\"):\n", i+1, sample.Thread.TID, stacks.Printable(sample.Thread.Name))
			writeStack(w, sample.Stack.Frames())
		}
	}
	fmt.Fprintf(w, "TS %09d.%d %s\n", at.Nanosecond(), at.Unix(), at.Format(time.DateTime))
	return w.Flush()
}

func writeStack(w io.Writer, frames []*stacks.Frame) {
	inlined := false
	for i, f := range slices.Backward(frames) {
		text := cmp.Or(f.Name, "??") + " ()"
		if !inlined {
			text = "0x0000000000000000 in " + text
		}
		switch {
		case f.Name == stacks.Truncated && i == 0:
			fmt.Fprintln(w, "Backtrace stopped: the stack could not be finished")
			return
		case f.Name == stacks.SignalHandler:
			text = "<signal handler called>"
		case f.File != "":
			text += fmt.Sprintf(" at %s:%d", f.File, f.Line)
		case f.Module != "":
			text += " from " + f.Module
		}
		fmt.Fprintf(w, "#%-2d %s\n", len(frames)-1-i, stacks.Printable(text))
		inlined = f.Inlined
	}
}
