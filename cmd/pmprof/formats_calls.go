package main

import (
	"time"

	"github.com/spf13/cobra"

	"pmprof/stacks"
	"pmprof/stacks/calls"
)

// minTime is --min-time, which only the calls format has.
var minTime durationFlag

func init() {
	formats = append(formats, format{name: "calls", extensions: []string{".calls"}, open: func(o formatOptions) (stacks.Writer, error) {
		return &calls.Writer{MinTime: time.Duration(minTime), Reverse: o.reverse}, nil
	}})
}

func registerMinTime(cmd *cobra.Command) {
	cmd.Flags().Var(&minTime, "min-time", "with -f calls, hide the calls that took less than `TIME`, such as 5ms")
}
