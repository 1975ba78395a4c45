package proc

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const cgroupMount = "/sys/fs/cgroup"

// CPUQuota returns the control group with the tightest CPU quota over this process, or "".
func CPUQuota() (group string, cpus float64) {
	groups, _ := os.ReadFile("/proc/self/cgroup")
	return cpuQuota(cgroupMount, string(groups))
}

func cpuQuota(mount, groups string) (tightest string, cpus float64) {
	for _, folder := range groupFolders(mount, groups, "cpu") {
		limit := readAll(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") // version 2, or 1
		var quota, period float64
		if _, err := fmt.Sscan(limit, &quota, &period); err != nil || quota <= 0 {
			continue
		}
		if tightest == "" || quota/period < cpus {
			tightest = folder
			cpus = quota / period
		}
	}
	return tightest, cpus
}

// FrozenBy returns the control group that keeps a process frozen, as docker pause does, or "".
func FrozenBy(pid int) string {
	groups, _ := os.ReadFile(Path(pid, "cgroup"))
	return frozenBy(cgroupMount, string(groups))
}

func frozenBy(mount, groups string) string {
	for _, folder := range groupFolders(mount, groups, "freezer") {
		if readAll(folder, "cgroup.freeze", "freezer.self_freezing") == "1" { // version 2, or 1
			return folder
		}
	}
	return ""
}

// groupFolders returns the groups in which a controller may limit a process, each followed by its
// ancestors. groups has lines such as "0::/system.slice/app" and "3:cpu,cpuacct:/app".
func groupFolders(mount, groups, controller string) (folders []string) {
	for line := range strings.Lines(groups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && !slices.Contains(strings.Split(fields[1], ","), controller) {
			continue
		}
		hierarchy := fields[1]
		if hierarchy == "" && unix.Access(path.Join(mount, "unified", "cgroup.controllers"), unix.F_OK) == nil {
			hierarchy = "unified" // Version 2 lies here on a host that also has version 1.
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			folders = append(folders, path.Join(mount, hierarchy, group))
			if group == "/" {
				break
			}
		}
	}
	return folders
}

// readAll joins what those of the files hold that exist.
func readAll(folder string, files ...string) string {
	var words []string
	for _, file := range files {
		text, _ := os.ReadFile(path.Join(folder, file))
		words = append(words, strings.Fields(string(text))...)
	}
	return strings.Join(words, " ")
}
