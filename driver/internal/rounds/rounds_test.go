package rounds

import (
	"os/exec"
	"strings"
	"testing"

	"pmprof/driver/internal/gdb"
	"pmprof/driver/internal/meter"
	"pmprof/driver/internal/symbols"
	"pmprof/stacks"
)

func stackOf(function string) Result { return Result{Named: []stacks.Frame{{Name: function}}} }

func shows(key int, reading *Reading) Change {
	return Change{Key: key, Thread: &stacks.Thread{TID: key}, Reading: reading}
}

func TestRoundsAreAssembledFromTheirChanges(t *testing.T) {
	counts := &meter.Meter{}
	assembler := NewAssembler(symbols.New(gdb.Options{Lacking: exec.ErrNotFound}, counts.Note), counts)
	slow := Pending()
	queue := NewQueue()
	for _, changes := range [][]Change{
		{shows(1, Finished(stackOf("a"))), shows(2, Finished(stackOf(stacks.Truncated))), shows(3, slow)},
		nil,
		{shows(2, nil), shows(1, Finished(stackOf("c")))},
		{shows(4, Finished(Result{})), shows(2, Finished(stackOf("d")))},
	} {
		queue.Push(Taken{Changes: changes})
	}
	slow.Finish(stackOf("b"))
	queue.Close()
	var got []string
	for taken := range queue.All() {
		assembler.Name(taken)
		text := ""
		round := assembler.Assemble(taken)
		for i, s := range round.Samples {
			text += s.Stack.Leaf().Name
			round.Samples[i].Stack = nil // A consumer may change its round.
		}
		got = append(got, text)
	}
	var info stacks.Info
	counts.Fill(&info)
	if want := "a[truncated]b a[truncated]b cb cbd"; strings.Join(got, " ") != want || info.Samples != 11 || info.Truncated != 2 {
		t.Errorf("got %q, with %d samples and %d truncated; want %q", got, info.Samples, info.Truncated, want)
	}
}

func TestTheQueueIsFullOnlyUntilItsRoundsAreDelivered(t *testing.T) {
	queue := NewQueue()
	changes := make([]Change, 1000)
	for !queue.Full() {
		queue.Push(Taken{Changes: changes})
	}
	queue.Close()
	delivered := 0
	for range queue.All() {
		delivered++
	}
	if queue.Full() || delivered < 100 {
		t.Errorf("after %d rounds, %d bytes are left", delivered, queue.backlog)
	}
}
