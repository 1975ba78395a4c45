package stacks_test

import (
	"testing"

	"pmprof/stacks"
	"pmprof/stacks/internal/stacktest"
)

func TestKernelFramesAreShownOnlyWhenAskedFor(t *testing.T) {
	var table stacks.Table
	user := table.Stack(&stacks.Frame{Name: "main"}, &stacks.Frame{Name: "read"})
	kernel := table.Stack(&stacks.Frame{Name: "ksys_read", Kernel: true}, &stacks.Frame{Name: "vfs_read", Kernel: true})
	for shown, want := range map[bool]string{
		false: "main;read | main;read | ",
		true:  "main;read;ksys_read_[k];vfs_read_[k] | main;read | ksys_read_[k];vfs_read_[k]",
	} {
		round := stacks.Round{Samples: []stacks.Sample{{Stack: user, Kernel: kernel}, {Stack: user}, {Kernel: kernel}}}
		(&stacks.Labeler{KernelFrames: shown}).Apply(&round)
		if stacktest.Text(round) != want {
			t.Errorf("got %q, want %q", stacktest.Text(round), want)
		}
	}
}
