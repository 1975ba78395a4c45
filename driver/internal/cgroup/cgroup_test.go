package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// newHost lays out a host with both versions, whose hierarchy "pids" is mounted in part, as in a container.
func newHost(t *testing.T) (top string, all mounts) {
	top = t.TempDir()
	for file, text := range map[string]string{
		"v2/a/cpu.max": "50000 100000\n", "v2/a/b/cpu.max": "max 100000\n", "v2/a/b/c/cpu.max": "200000 100000\n",
		"v2/a/cpu.stat":           "usage_usec 9\nnr_periods 40\nnr_throttled 30\n",
		"v1 cpu/cpu.cfs_quota_us": "-1\n", "v1 cpu/cpu.cfs_period_us": "100000\n",
		"v1 cpu/d/cpu.cfs_quota_us": "25000\n", "v1 cpu/d/cpu.cfs_period_us": "100000\n",

		"v2/a/cgroup.procs": "7\n0\n", "v2/a/b/cgroup.procs": "", "v2/a/b/c/cgroup.procs": "5\n7\n", "v2/ab/cgroup.procs": "9\n",
		"v2/d/cgroup.procs": "", "v1 cpu/d/cgroup.procs": "11\n", "pids/e/cgroup.procs": "13\n",
		"v2/machine.slice/box.scope/system.slice/db.service/cgroup.procs": "21\n",
		"v2/system.slice/db.service/cgroup.procs":                         "22\n",
		"v2/system.slice/system-pg.slice/pg@15.service/cgroup.procs":      "23\n",
	} {
		path := filepath.Join(top, file)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return top, parseMounts(strings.ReplaceAll(`36 27 0:32 / TOP rw - tmpfs tmpfs rw
37 36 0:33 / TOP/v1\040cpu rw shared:5 - cgroup cgroup rw,cpu,cpuacct
38 36 0:34 /docker/x TOP/pids rw - cgroup cgroup rw,pids
46 36 0:42 / TOP/v2 rw - cgroup2 cgroup2 rw,nsdelegate
`, "TOP", top))
}

func TestTightestQuota(t *testing.T) {
	top, all := newHost(t)
	for groups, want := range map[string]Quota{
		"0::/a/b/c\n":                     {top + "/v2/a", 0.5, 40, 30},
		"4:memory:/a\n3:cpu,cpuacct:/d\n": {top + "/v1 cpu/d", 0.25, 0, 0},
		"3:cpu,cpuacct:/\n0::/\n":         {},
		"0::/../a\n":                      {},
	} {
		if got := tightestQuota(all.folders(groups, "cpu")); got != want {
			t.Errorf("%q gave %+v", groups, got)
		}
	}
}

func TestProcessesOfAGroup(t *testing.T) {
	top, all := newHost(t)
	for name, want := range map[string][]int{
		"/a": {5, 7}, "a/b/": {5, 7}, top + "/v2/ab": {9}, "/d": {11}, top + "/v2/d": nil, "/docker/x/e": {13}, top + "/pids/e": {13},
	} {
		if group, err := all.find(name); err != nil || !slices.Equal(group.PIDs(), want) {
			t.Errorf("%s gave %+v, %v", name, group, err)
		}
	}
	for _, name := range []string{"/e", top, "/a/cpu.max"} {
		if _, err := all.find(name); !errors.Is(err, ErrNoSuchGroup) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestProcessesOfAUnit(t *testing.T) {
	_, all := newHost(t)
	for name, want := range map[string][]int{"db": {22}, "db.service": {22}, "pg@15": {23}} {
		if group, err := all.findUnit(name); err != nil || !slices.Equal(group.PIDs(), want) {
			t.Errorf("%s gave %+v, %v", name, group, err)
		}
	}
	if _, err := all.findUnit("pg"); !errors.Is(err, ErrNoSuchGroup) {
		t.Errorf("pg gave %v", err)
	}
}
