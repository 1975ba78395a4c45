package cgroup

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Quota is a group's limit on CPU time. The zero value is none.
type Quota struct {
	Folder string
	CPUs   float64
	// Periods counts the periods in which the group has run so far, and Throttled those in which it ran out.
	Periods, Throttled int
}

// QuotaOf returns the tightest quota over a process.
func QuotaOf(pid int) Quota { return tightestQuota(foldersOf(pid, "cpu")) }

func tightestQuota(folders []string) (tightest Quota) {
	for _, folder := range folders {
		limit := readWords(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") // version 2, or 1
		var quota, period float64
		if _, err := fmt.Sscan(strings.Join(limit, " "), &quota, &period); err != nil || quota <= 0 {
			continue
		}
		if tightest.Folder == "" || quota/period < tightest.CPUs {
			stat := readWords(folder, "cpu.stat")
			tightest = Quota{folder, quota / period, numberAfter(stat, "nr_periods"), numberAfter(stat, "nr_throttled")}
		}
	}
	return tightest
}

func numberAfter(words []string, key string) (number int) {
	if i := slices.Index(words, key); i >= 0 && i+1 < len(words) {
		number, _ = strconv.Atoi(words[i+1])
	}
	return number
}

// FrozenBy returns the folder of the group that keeps a process frozen, as docker pause does, or "".
func FrozenBy(pid int) string {
	for _, folder := range foldersOf(pid, "freezer") {
		if slices.Contains(readWords(folder, "cgroup.freeze", "freezer.self_freezing"), "1") { // version 2, or 1
			return folder
		}
	}
	return ""
}
