package testproc

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

const groupMounts = "/sys/fs/cgroup"

// groupCount numbers the groups, to keep their names apart.
var groupCount atomic.Int32

// Group is a control group that a test has made.
type Group struct {
	Folder string
	t      testing.TB
	// top is the folder of the hierarchy's root.
	top string
}

// NewGroup makes a group in the hierarchy of version 1 that is mounted as /sys/fs/cgroup/NAME, or else in that of
// version 2. It is named like a slice of systemd. When the test is over, it is removed and its processes go to the root.
func NewGroup(t testing.TB, name string) *Group {
	t.Helper()
	SkipIfShort(t, "root")
	tops := []string{filepath.Join(groupMounts, name), filepath.Join(groupMounts, "unified"), groupMounts}
	mounted := slices.IndexFunc(tops, func(top string) bool {
		_, err := os.Stat(filepath.Join(top, "cgroup.procs"))
		return err == nil
	})
	if mounted < 0 {
		t.Fatal("no control groups are mounted")
	}
	root := &Group{Folder: tops[mounted], t: t, top: tops[mounted]}
	return root.Below(fmt.Sprintf("pmprof_test_%d_%d.slice", os.Getpid(), groupCount.Add(1)))
}

// Below makes a group within another.
func (g *Group) Below(name string) *Group {
	g.t.Helper()
	child := &Group{Folder: filepath.Join(g.Folder, name), t: g.t, top: g.top}
	check(g.t, os.Mkdir(child.Folder, 0o755))
	g.t.Cleanup(func() {
		Eventually(g.t, "the group can be removed", func() bool {
			for _, pid := range strings.Fields(child.Read("cgroup.procs")) {
				_ = os.WriteFile(filepath.Join(g.top, "cgroup.procs"), []byte(pid), 0) // It may have ended.
			}
			return os.Remove(child.Folder) == nil
		})
	})
	return child
}

// Name returns what /proc/PID/cgroup calls the group.
func (g *Group) Name() string { return strings.TrimPrefix(g.Folder, g.top) }

// Add moves a process into the group.
func (g *Group) Add(pid int) { g.write("cgroup.procs", strconv.Itoa(pid)) }

// Limit gives the group a quota of so many CPUs.
func (g *Group) Limit(cpus float64) {
	quota := strconv.Itoa(int(cpus * 100_000))
	if g.Read("cpu.cfs_quota_us") != "" {
		g.write("cpu.cfs_quota_us", quota)
	} else {
		g.write("cpu.max", quota)
	}
}

// Read returns one of the group's files, or "".
func (g *Group) Read(file string) string {
	text, _ := os.ReadFile(filepath.Join(g.Folder, file))
	return string(text)
}

func (g *Group) write(file, text string) {
	g.t.Helper()
	check(g.t, os.WriteFile(filepath.Join(g.Folder, file), []byte(text), 0))
}
