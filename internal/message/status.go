package message

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

const erase = "\r\x1b[K"

// lineShown says that the cursor stands at the end of the line of ShowLine.
var lineShown atomic.Bool

// eraseLine returns what must be printed to make room for a message.
func eraseLine() string {
	if lineShown.Swap(false) {
		return erase
	}
	return ""
}

// ShowLine keeps a line on stderr up to date, if that is a terminal and we are in its foreground.
func ShowLine(text func() string) (stop func()) {
	const period = 250 * time.Millisecond
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return func() {}
	}
	done, erased := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(erased)
		for {
			select {
			case <-done:
				fmt.Fprint(os.Stderr, eraseLine())
				return
			case <-time.After(period):
			}
			if group, _ := unix.IoctlGetInt(int(os.Stderr.Fd()), unix.TIOCGPGRP); group == unix.Getpgrp() {
				line := "pmprof: " + text()
				if width, _, _ := term.GetSize(int(os.Stderr.Fd())); width > 0 && len(line) >= width {
					line = strings.ToValidUTF8(line[:width-1], "")
				}
				fmt.Fprint(os.Stderr, erase+line)
				lineShown.Store(true)
			}
		}
	}()
	return func() {
		close(done)
		<-erased
	}
}
