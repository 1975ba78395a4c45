package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"pmprof/driver"
	"pmprof/internal/message"
)

func showProgress(sampler *driver.Sampler) (stop func()) {
	return showLine(func() string { return message.Progress(sampler.Info()) })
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
