// Package gdb finds gdb, starts it with settings under which it cannot harm a process, and turns
// its answers into pmprof's terms.
package gdb

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// OldestMajor is the oldest major version of gdb that works. gdb 10 ends stacks at signal frames, and
// cannot unwind a copy.
const OldestMajor = 12

// Program is a gdb that pmprof can work with.
type Program struct {
	Path         string
	Major, Minor int
}

// versionLine matches "GNU gdb (Debian 13.1-3) 13.1" and "GNU gdb (GDB) Red Hat Enterprise Linux 8.2-19.el8".
var versionLine = regexp.MustCompile(`(?m)^GNU gdb (?:\(.*\) )?\D*(\d+)\.(\d+)`)

// None is the path that asks for no gdb.
const None = "none"

// LackError says that there is no gdb that serves, though the user has made no mistake. What needs only names
// can go on without one.
type LackError struct {
	// Chosen says that the user wants none.
	Chosen bool
	text   string
}

func (e *LackError) Error() string { return e.text }

// Find checks the gdb at path; for "", $PMPROF_GDB or else the one on PATH.
func Find(path string) (Program, error) {
	path = cmp.Or(path, os.Getenv("PMPROF_GDB"))
	if path == None {
		return Program{}, &LackError{Chosen: true, text: "gdb is turned off by --gdb none"}
	}
	found, err := exec.LookPath(cmp.Or(path, "gdb"))
	if err != nil && path == "" {
		return Program{}, &LackError{text: "there is no gdb on PATH; install it (apt-get install gdb, dnf install gdb) or name one with --gdb"}
	} else if err != nil {
		return Program{}, fmt.Errorf("find gdb: %w; install it (apt-get install gdb, dnf install gdb) or name another with --gdb", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, found, "--version", "--data-directory=/nonexistent") // Its Python modules take half the time.
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	match := versionLine.FindSubmatch(out)
	if match == nil {
		line, _, _ := strings.Cut(string(out), "\n")
		return Program{}, fmt.Errorf("check %s: it is not a working gdb (--version gave %.200q, %v); name one with --gdb", found, line, cmp.Or[any](err, "exit status 0"))
	}
	p := Program{Path: found}
	p.Major, _ = strconv.Atoi(string(match[1]))
	p.Minor, _ = strconv.Atoi(string(match[2]))
	if p.Major < OldestMajor {
		return p, &LackError{text: fmt.Sprintf("gdb %d.%d is too old, pmprof needs %d or newer (%s); "+
			"install one, such as gcc-toolset-13-gdb on RHEL 8 or conda-forge's gdb anywhere, and name it with --gdb", p.Major, p.Minor, OldestMajor, found)}
	}
	return p, nil
}

// Lacks says whether gdb was built without a library, such as "expat".
func (p Program) Lacks(library string) bool {
	configuration, _ := exec.Command(p.Path, "--configuration").Output()
	return strings.Contains(string(configuration), "--without-"+library+"\n")
}
