package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"pmprof/driver/internal/proc"
)

// ErrNoSuchGroup is in the chain of an error when the group or the unit's group does not exist at present.
var ErrNoSuchGroup = errors.New("there is no such control group")

// Group is a control group with all groups below it. It goes by its name, so it may be removed and made again.
type Group struct {
	// Folder is where it is mounted.
	Folder string
	// name is what /proc/PID/cgroup calls it.
	name  string
	mount mount
}

// hierarchies are those in which a name is looked for, in this order. Where version 1 is in use, a host's
// hierarchy of version 2 may be mounted and empty.
var hierarchies = []string{"", "name=systemd", "cpu", "pids", "memory", "cpuacct", "cpuset", "blkio", "freezer", "devices"}

// Find returns the group that has a folder, such as /sys/fs/cgroup/cpu/app, or a name as in /proc/PID/cgroup.
func Find(name string) (*Group, error) { return readMounts().find(name) }

func (all mounts) find(name string) (*Group, error) {
	folder, _ := filepath.Abs(name)
	if folder, err := filepath.EvalSymlinks(folder); err == nil {
		for _, m := range slices.Backward(all) {
			if below, inside := relative(m.folder, folder); inside && isGroup(folder) {
				return &Group{folder, path.Join(m.root, below), m}, nil
			}
		}
	}
	group := all.first(func(m mount) (string, bool) { return m.folderOf(path.Join("/", name)) })
	if group == nil {
		return nil, fmt.Errorf("find %s: %w; give a folder below /sys/fs/cgroup, or a path from /proc/PID/cgroup", name, ErrNoSuchGroup)
	}
	return group, nil
}

// first looks for a group in each hierarchy, and prefers one that has processes.
func (all mounts) first(folderIn func(mount) (string, bool)) (found *Group) {
	for _, controller := range hierarchies {
		for _, m := range all {
			if !m.has(controller) {
				continue
			}
			folder, ok := folderIn(m)
			if !ok || !isGroup(folder) {
				continue
			}
			below, _ := relative(m.folder, folder)
			group := &Group{folder, path.Join(m.root, below), m}
			if len(group.PIDs()) > 0 {
				return group
			}
			if found == nil {
				found = group
			}
		}
	}
	return found
}

func isGroup(folder string) bool {
	_, err := os.Stat(path.Join(folder, "cgroup.procs"))
	return err == nil
}

// FindUnit returns the group of a systemd unit that is active. Like systemctl, it takes a name without a type for
// a service's, and follows an alias.
func FindUnit(name string) (*Group, error) { return readMounts().findUnit(name) }

func (all mounts) findUnit(name string) (*Group, error) {
	if !slices.Contains([]string{".service", ".scope", ".slice", ".socket", ".mount", ".swap"}, path.Ext(name)) {
		name += ".service"
	}
	names := []string{name}
	for _, folder := range []string{"/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"} {
		if target, err := os.Readlink(path.Join(folder, name)); err == nil {
			names = append(names, path.Base(target))
		}
	}
	group := all.first(func(m mount) (string, bool) { return searchSlices(m.folder, names) })
	if group == nil {
		return nil, fmt.Errorf("find the unit %s: %w; systemd-cgls lists the units that run", name, ErrNoSuchGroup)
	}
	return group, nil
}

// searchSlices looks only below slices, since a container or a user's manager may have a unit of the same name.
func searchSlices(folder string, names []string) (string, bool) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		below := path.Join(folder, entry.Name())
		// systemd puts an underscore before a name that could be taken for a controller's file.
		if entry.IsDir() && slices.Contains(names, strings.TrimPrefix(entry.Name(), "_")) {
			return below, true
		}
		if path.Ext(below) == ".slice" {
			if found, ok := searchSlices(below, names); ok {
				return found, true
			}
		}
	}
	return "", false
}

// eachFolder visits the folders of the group and of those below it.
func (g *Group) eachFolder(visit func(folder string, entry fs.DirEntry)) {
	_ = filepath.WalkDir(g.Folder, func(folder string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() { // A group can be removed at any time.
			visit(folder, entry)
		}
		return nil
	})
}

// PIDs lists the processes in the group that pmprof's pid namespace shows, in order.
func (g *Group) PIDs() (pids []int) {
	g.eachFolder(func(folder string, _ fs.DirEntry) {
		for _, word := range readWords(folder, "cgroup.procs") {
			if pid, _ := strconv.Atoi(word); pid > 0 {
				pids = append(pids, pid)
			}
		}
	})
	slices.Sort(pids)
	return slices.Compact(pids)
}

// HasID says whether the group, or one below it, has the kernel's id. That is the inode of its folder.
func (g *Group) HasID(id uint64) (has bool) {
	g.eachFolder(func(_ string, entry fs.DirEntry) {
		if info, err := entry.Info(); err == nil && info.Sys().(*syscall.Stat_t).Ino == id {
			has = true
		}
	})
	return has
}

// Hierarchy returns the kernel's number for the group's hierarchy, which is 0 for version 2.
func (g *Group) Hierarchy() int {
	number, _, _ := g.lineOf(os.Getpid())
	return number
}

// Lacks says that a process is outside the group. It is false for one that is exiting, which version 1 shows in
// the root group.
func (g *Group) Lacks(pid int) bool {
	_, name, found := g.lineOf(pid)
	_, inside := relative(g.name, name)
	return found && !inside && !proc.IsExiting(pid)
}

// lineOf returns the line of /proc/PID/cgroup for the group's hierarchy, such as "3:cpu,cpuacct:/app".
func (g *Group) lineOf(pid int) (hierarchy int, name string, found bool) {
	groups, _ := os.ReadFile(proc.Path(pid, "cgroup"))
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if controller, _, _ := strings.Cut(fields[1], ","); g.mount.has(controller) {
			hierarchy, _ = strconv.Atoi(fields[0])
			return hierarchy, fields[2], true
		}
	}
	return 0, "", false
}
