package bcc

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"pmprof/stacks"
)

const offCPU = `Tracing off-CPU time (us) of PID 7 by user + kernel stack... Hit Ctrl-C to end.
^C
    ffffffff9a000123 b'io_schedule'
    --
    00007f3a5c0f7a0c fsync+0x1c
    _ZN2db5flushEv
    [unknown]
    -                log writer (8)
        7500

    -                idle (9)
        25

`

func describe(text string) (string, error) {
	var got string
	info, err := Read(strings.NewReader(text), func(round stacks.Round) error {
		new(stacks.Labeler).Apply(&round)
		s := round.Samples[0]
		got += fmt.Sprintln(s.Thread.Name, s.Thread.TID, s.Stack.Labels(), s.Count)
		return nil
	})
	return fmt.Sprint(got, info.Samples), err
}

func TestStacksKeepTheirCounts(t *testing.T) {
	const want = "log writer 8 [[unknown] db::flush fsync io_schedule] 7500\nidle 9 [] 25\n7525"
	for name, text := range map[string]string{
		"plain": offCPU, "CRLF": strings.ReplaceAll(offCPU, "\n", "\r\n"), "doubled": strings.ReplaceAll(offCPU, "\n", "\n\n"),
		"flush left": regexp.MustCompile(`(?m)^ +`).ReplaceAllString(offCPU, ""),
	} {
		if got, err := describe(text); got != want || err != nil || !Matches([]byte(text)) {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
	}
	got, err := describe("Notes of Monday\n" + offCPU + "    main\n    -     cut (3)\n")
	if got != want || !strings.HasPrefix(fmt.Sprint(err), "3 lines were not understood; the first is line 1") {
		t.Errorf("got %s, %v", got, err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(offCPU)
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := describe(text); err == nil && got == "0" {
			t.Error("a file without stacks gave no error")
		}
	})
}
