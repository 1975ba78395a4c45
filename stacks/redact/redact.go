// Package redact keeps the credentials of --push out of the command lines that pmprof shows and saves. Its own
// is not the only one that has them: so does that of a sudo or a shell that started it, which may be sampled too.
package redact

import (
	"net/url"
	"slices"
	"strings"
)

const flag = "--push"

// Command returns a command line in which the URL of each --push has only its scheme and host.
func Command(command []string) []string {
	command = slices.Clone(command)
	for i, arg := range command {
		address, joined := strings.CutPrefix(arg, flag+"=")
		switch {
		case joined:
			command[i] = flag + "=" + shorten(address)
		case i > 0 && command[i-1] == flag:
			command[i] = shorten(arg)
		case strings.Contains(arg, " "): // It may be a script for a shell.
			command[i] = Line(arg)
		}
	}
	return command
}

// Line is Command for words that are joined by spaces.
func Line(line string) string {
	if !strings.Contains(line, flag) {
		return line
	}
	return strings.Join(Command(strings.Fields(line)), " ")
}

func shorten(address string) string {
	if !strings.Contains(address, "://") && !strings.Contains(address, "@") { // Other programs have a --push too.
		return address
	}
	u, err := url.Parse(address)
	if err != nil || u.User == nil && strings.Contains(address, "@") {
		return "***"
	}
	return u.Scheme + "://" + u.Host
}
