package proc

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
)

// CPUQuota returns the control group with the tightest CPU quota over this process, or "".
func CPUQuota() (group string, cpus float64) {
	groups, _ := os.ReadFile("/proc/self/cgroup")
	return cpuQuota("/sys/fs/cgroup", string(groups))
}

// cpuQuota follows lines such as "0::/system.slice/app" and "3:cpu,cpuacct:/app" up to the root.
func cpuQuota(mount, groups string) (tightest string, cpus float64) {
	for line := range strings.Lines(groups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && !slices.Contains(strings.Split(fields[1], ","), "cpu") {
			continue
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			folder := path.Join(mount, fields[1], group)
			var limit string
			for _, file := range []string{"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"} { // version 2, or 1
				text, _ := os.ReadFile(path.Join(folder, file))
				limit += " " + strings.TrimSpace(string(text))
			}
			var quota, period float64
			if _, err := fmt.Sscan(limit, &quota, &period); err == nil && quota > 0 && (tightest == "" || quota/period < cpus) {
				tightest, cpus = folder, quota/period
			}
			if group == "/" {
				break
			}
		}
	}
	return tightest, cpus
}
