package message

import (
	"fmt"
	"strings"
	"time"

	"pmprof/stacks"
)

// Summarize prints how a live run went, on stderr.
func Summarize(info stacks.Info) {
	rounds := stacks.CountOf(info.Rounds, "round")
	if info.Rounds > 1 {
		rounds += fmt.Sprintf(" in %s (%.4g Hz)", Brief(info.Duration), achievedRate(info))
	}
	lines := []string{fmt.Sprintf("%s, %s, %d incomplete; %s engine; ended because %s",
		rounds, stacks.CountOf(info.Samples, "sample"), info.Truncated, info.Engine, strings.Replace(info.Ended, "an error", "of an error", 1))}
	if pause := info.Pause; pause.Stops == 0 {
		lines = append(lines, "no thread was stopped for a sample")
	} else {
		line := fmt.Sprintf("%s: median %s, max %s", stacks.CountOf(pause.Stops, "stop"), Brief(pause.Median), Brief(pause.Max))
		if info.Rounds > 1 {
			line += fmt.Sprintf("; the most paused thread lost %.2f%% of its time", pause.Share*100)
		}
		lines = append(lines, line+"; "+stacks.CountOf(pause.Interrupted, "system call")+" interrupted")
	}
	for _, line := range append(lines, info.Notes...) {
		Warnf("%s", line)
	}
}

func achievedRate(info stacks.Info) float64 {
	return float64(info.Rounds) / max(info.Duration.Seconds(), 1e-9)
}

// Progress is the status line of a sampling run.
func Progress(info stacks.Info) string {
	elapsed := info.Duration.Round(time.Second)
	switch {
	case info.Start.IsZero():
		return "gdb is loading symbols; Ctrl-C gives up"
	case info.Ended != "":
		return fmt.Sprintf("gdb is naming frames, %s done; Ctrl-C leaves the rest unnamed", stacks.CountOf(info.Rounds, "round"))
	case info.Rounds == 0:
		return fmt.Sprintf("%s, sampling while gdb loads symbols; Ctrl-C ends", elapsed)
	}
	return fmt.Sprintf("%s, %s at %.0f Hz, median pause %s; Ctrl-C ends", elapsed, stacks.CountOf(info.Samples, "sample"), achievedRate(info), Brief(info.Pause.Median))
}

// HitProgress is the status line of trace or cover.
func HitProgress(info stacks.Info) string {
	switch {
	case info.Ended != "":
		return stacks.CountOf(info.Samples, "hit") + "; removing the probes"
	case len(info.Processes) == 0:
		return "loading symbols"
	}
	return fmt.Sprintf("%s, %s in %s; Ctrl-C ends", info.Duration.Round(time.Second), stacks.CountOf(info.Samples, "hit"), countedProcesses(info))
}

// SummarizeHits prints what came of trace or cover, and its notes.
func SummarizeHits(info stacks.Info, outcome, engine string) {
	Warnf("%s in %s and %s; %s engine; ended because %s", outcome, countedProcesses(info), Brief(info.Duration), engine, info.Ended)
	for _, note := range info.Notes {
		Warnf("%s", note)
	}
}

func countedProcesses(info stacks.Info) string {
	if len(info.Processes) == 1 {
		return "1 process"
	}
	return fmt.Sprintf("%d processes", len(info.Processes))
}
