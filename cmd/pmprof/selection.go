package main

import (
	"github.com/spf13/cobra"

	"pmprof/internal/message"
	"pmprof/internal/pipeline"
	"pmprof/stacks"
)

// selectionFlags choose the threads to sample or to report.
type selectionFlags struct {
	tids          []int
	threadName    string
	onCPU, offCPU bool
}

func (f *selectionFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.IntSliceVar(&f.tids, "tid", nil, "only the threads with these `IDS`, separated by commas")
	flags.StringVar(&f.threadName, "thread-name", "", "only the threads whose name matches `REGEX`")
	flags.BoolVar(&f.onCPU, "on-cpu", false, "only threads that are running or ready to run")
	flags.BoolVar(&f.offCPU, "off-cpu", false, "only threads that are waiting")
}

func (f *selectionFlags) selection() (stacks.Selection, error) {
	s := stacks.Selection{TIDs: f.tids}
	for _, tid := range f.tids {
		if tid <= 0 {
			return s, message.Misuse("--tid %d: a thread id is a positive number", tid)
		}
	}
	switch {
	case f.onCPU && f.offCPU:
		return s, message.Misuse("--on-cpu and --off-cpu exclude each other; give neither to see both")
	case f.onCPU:
		s.State = stacks.Running
	case f.offCPU:
		s.State = stacks.Waiting
	}
	var err error
	s.Name, err = pipeline.Pattern("--thread-name", f.threadName)
	return s, err
}
