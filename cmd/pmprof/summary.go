package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"pmprof/driver"
	"pmprof/stacks"
)

// summarize prints how a live run went, on stderr.
func summarize(info stacks.Info) {
	rounds := counted(info.Rounds, "round")
	if info.Rounds > 1 {
		rounds += fmt.Sprintf(" in %s (%.4g Hz)", brief(info.Duration), achievedRate(info))
	}
	lines := []string{fmt.Sprintf("%s, %s, %d incomplete; %s engine; ended because %s",
		rounds, counted(info.Samples, "sample"), info.Truncated, info.Engine, strings.Replace(info.Ended, "an error", "of an error", 1))}
	if pause := info.Pause; pause.Stops == 0 {
		lines = append(lines, "no thread was stopped for a sample")
	} else {
		line := fmt.Sprintf("%s: median %s, max %s", counted(pause.Stops, "stop"), brief(pause.Median), brief(pause.Max))
		if info.Rounds > 1 {
			line += fmt.Sprintf("; the most paused thread lost %.2f%% of its time", pause.Share*100)
		}
		lines = append(lines, line+"; "+counted(pause.Interrupted, "system call")+" interrupted")
	}
	for _, line := range append(lines, info.Notes...) {
		warnf("%s", line)
	}
}

func achievedRate(info stacks.Info) float64 {
	return float64(info.Rounds) / max(info.Duration.Seconds(), 1e-9)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// brief rounds a time to three digits or so.
func brief(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit)
}

func showProgress(sampler *driver.Sampler) (stop func()) {
	return showLine(func() string { return progress(sampler.Info()) })
}

// showLine keeps a line on stderr up to date, if that is a terminal and we are in its foreground.
func showLine(text func() string) (stop func()) {
	const period, erase = 250 * time.Millisecond, "\r\x1b[K"
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return func() {}
	}
	done, erased := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(erased)
		for shown := false; ; {
			select {
			case <-done:
				if shown {
					fmt.Fprint(os.Stderr, erase)
				}
				return
			case <-time.After(period):
			}
			if group, _ := unix.IoctlGetInt(int(os.Stderr.Fd()), unix.TIOCGPGRP); group == unix.Getpgrp() {
				line := "pmprof: " + text()
				if width, _, _ := term.GetSize(int(os.Stderr.Fd())); width > 0 && len(line) >= width {
					line = strings.ToValidUTF8(line[:width-1], "")
				}
				fmt.Fprint(os.Stderr, erase+line)
				shown = true
			}
		}
	}()
	return func() {
		close(done)
		<-erased
	}
}

func progress(info stacks.Info) string {
	elapsed := info.Duration.Round(time.Second)
	switch {
	case info.Start.IsZero():
		return "gdb is loading symbols; Ctrl-C gives up"
	case info.Ended != "":
		return fmt.Sprintf("gdb is naming frames, %s done; Ctrl-C leaves the rest unnamed", counted(info.Rounds, "round"))
	case info.Rounds == 0:
		return fmt.Sprintf("%s, sampling while gdb loads symbols; Ctrl-C ends", elapsed)
	}
	return fmt.Sprintf("%s, %s at %.0f Hz, median pause %s; Ctrl-C ends", elapsed, counted(info.Samples, "sample"), achievedRate(info), brief(info.Pause.Median))
}
