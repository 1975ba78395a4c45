// Package cgroup reads control groups, of version 1 and 2: which processes are in a group, and how a group
// limits a process.
package cgroup

import (
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"pmprof/driver/internal/proc"
)

// mount is a hierarchy of groups, or a part of one, as it is mounted here.
type mount struct {
	// root is the group that folder shows.
	root, folder string
	// options name the controllers of version 1, or "name=systemd". Version 2 has none.
	options []string
}

// mounts lists those of pmprof's mount namespace.
type mounts []mount

// readMounts reads them only once, since a host with many containers has thousands of other mounts.
var readMounts = sync.OnceValue(func() mounts {
	text, _ := os.ReadFile("/proc/self/mountinfo")
	return parseMounts(string(text))
})

// unescape undoes what mountinfo does to paths.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// parseMounts reads lines such as "37 36 0:33 / /sys/fs/cgroup/cpu rw,relatime - cgroup cgroup rw,cpu,cpuacct".
func parseMounts(text string) (all mounts) {
	for line := range strings.Lines(text) {
		before, after, _ := strings.Cut(line, " - ")
		place, system := strings.Fields(before), strings.Fields(after)
		if len(place) < 5 || len(system) < 3 || system[0] != "cgroup" && system[0] != "cgroup2" {
			continue
		}
		m := mount{root: unescape(place[3]), folder: unescape(place[4])}
		if system[0] == "cgroup" {
			m.options = strings.Split(system[2], ",")
		}
		all = append(all, m)
	}
	return all
}

// has takes "" for version 2.
func (m mount) has(controller string) bool {
	return controller == "" && m.options == nil || slices.Contains(m.options, controller)
}

// folderOf returns false for a group that the mount does not show.
func (m mount) folderOf(group string) (string, bool) {
	below, shown := relative(m.root, group)
	return path.Join(m.folder, below), shown
}

// relative returns what follows an ancestor in a path, and says whether it is one, or the path itself.
func relative(ancestor, name string) (string, bool) {
	rest, found := strings.CutPrefix(name+"/", strings.TrimSuffix(ancestor, "/")+"/")
	return rest, found && !strings.HasPrefix(rest, "../")
}

// folders returns the folders of the groups in which a controller may limit a process, each followed by its
// ancestors. groups has lines such as "0::/system.slice/app" and "3:cpu,cpuacct:/app".
func (all mounts) folders(groups, controller string) (folders []string) {
	for line := range strings.Lines(groups) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 {
			continue
		}
		wanted := controller
		if fields[1] == "" {
			wanted = ""
		} else if !slices.Contains(strings.Split(fields[1], ","), controller) {
			continue
		}
		for _, m := range all {
			folder, shown := m.folderOf(fields[2])
			for ; shown && m.has(wanted); folder = path.Dir(folder) {
				folders = append(folders, folder)
				shown = folder != m.folder
			}
		}
	}
	return folders
}

func foldersOf(pid int, controller string) []string {
	groups, _ := os.ReadFile(proc.Path(pid, "cgroup"))
	return readMounts().folders(string(groups), controller)
}

// readWords returns the words of those of the files that exist.
func readWords(folder string, files ...string) (words []string) {
	for _, file := range files {
		text, _ := os.ReadFile(path.Join(folder, file))
		words = append(words, strings.Fields(string(text))...)
	}
	return words
}
