package proc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ErrNoSuchName is in the chain of Find's error when nothing matches.
var ErrNoSuchName = errors.New("no process has that name")

// renamed maps the former names of programs to their present ones.
var renamed = map[string]string{"mysqld": "mariadbd", "postmaster": "postgres"}

// Find returns the live process whose short name, program or first argument is name. With tree
// set, a match whose parent matches too does not count, so a master stands for its workers.
func Find(name string, tree bool) (int, error) {
	parents := map[int]int{}
	for _, pid := range PIDs() {
		status, err := ReadStatus(pid)
		if err != nil || pid == os.Getpid() || status.Dead() && status.Threads <= 1 {
			continue
		}
		if status.Name == name || runs(pid, name) {
			parents[pid] = status.Parent
		}
	}
	var pids []int
	for pid, parent := range parents {
		if _, child := parents[parent]; !tree || !child {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	switch len(pids) {
	case 0:
		if other := renamed[name]; other != "" && slices.ContainsFunc(PIDs(), func(pid int) bool { return runs(pid, other) }) {
			return 0, fmt.Errorf("find %q: %w, but %s runs; use --name %s", name, ErrNoSuchName, other, other)
		}
		return 0, fmt.Errorf("find %q: %w; check it with ps, or use -p", name, ErrNoSuchName)
	case 1:
		return pids[0], nil
	}
	var list strings.Builder
	for _, pid := range pids[:min(len(pids), 10)] {
		fmt.Fprintf(&list, "\n  %7d  %.100q", pid, strings.Join(Command(pid), " "))
	}
	return 0, fmt.Errorf("find %q: %d processes have that name; pick with -p, or take a master and its workers with --children%s", name, len(pids), &list)
}

func runs(pid int, name string) bool {
	program := Program(pid)
	if program != "" && (program == name || filepath.Base(program) == name) {
		return true
	}
	command := Command(pid)
	return len(command) > 0 && filepath.Base(command[0]) == name
}
