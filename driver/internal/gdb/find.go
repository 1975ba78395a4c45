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

// Find checks the gdb at path; for "", $PMPROF_GDB or else the one on PATH.
func Find(path string) (Program, error) {
	found, err := exec.LookPath(cmp.Or(path, os.Getenv("PMPROF_GDB"), "gdb"))
	if err != nil {
		return Program{}, fmt.Errorf("find gdb: %w; install it (apt-get install gdb, dnf install gdb) or name one with --gdb", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, found, "--version")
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
		return p, fmt.Errorf("check %s: gdb %d.%d is too old, pmprof needs %d or newer; install one and name it with --gdb", found, p.Major, p.Minor, OldestMajor)
	}
	return p, nil
}

// Lacks says whether gdb was built without a library, such as "expat".
func (p Program) Lacks(library string) bool {
	configuration, _ := exec.Command(p.Path, "--configuration").Output()
	return strings.Contains(string(configuration), "--without-"+library+"\n")
}
