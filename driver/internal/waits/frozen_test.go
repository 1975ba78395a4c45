package waits_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pmprof/driver"
	"pmprof/driver/internal/proc"
	"pmprof/internal/testproc"
	"pmprof/stacks"
)

// freezer is a version of control groups: where it may be mounted, and how one of its groups is frozen.
type freezer struct {
	mounts                 []string
	control, freeze, thaw  string
	status, statusIfFrozen string
}

var freezers = map[string]freezer{
	"version 1": {[]string{"/sys/fs/cgroup/freezer"}, "freezer.state", "FROZEN", "THAWED", "freezer.state", "FROZEN"},
	"version 2": {[]string{"/sys/fs/cgroup/unified", "/sys/fs/cgroup"}, "cgroup.freeze", "1", "0", "cgroup.events", "frozen 1"},
}

// freezeNewGroup moves a process into a new group, and freezes that.
func (f freezer) freezeNewGroup(t *testing.T, pid int) (group string, thaw func()) {
	mounted := slices.IndexFunc(f.mounts, func(mount string) bool {
		_, err := os.Stat(filepath.Join(mount, "cgroup.procs"))
		return err == nil
	})
	if mounted < 0 {
		t.Skip("this host does not mount that version")
	}
	group, err := os.MkdirTemp(f.mounts[mounted], "pmprof-test-")
	if err != nil {
		t.Fatal(err)
	}
	write := func(path, text string) {
		if err := os.WriteFile(path, []byte(text), 0); err != nil {
			t.Error(err)
		}
	}
	thaw = func() { write(filepath.Join(group, f.control), f.thaw) }
	t.Cleanup(func() {
		thaw()
		write(filepath.Join(f.mounts[mounted], "cgroup.procs"), strconv.Itoa(pid))
		_ = os.Remove(group)
	})
	write(filepath.Join(group, "cgroup.procs"), strconv.Itoa(pid))
	write(filepath.Join(group, f.control), f.freeze)
	testproc.Eventually(t, "the group is frozen", func() bool {
		status, _ := os.ReadFile(filepath.Join(group, f.status))
		return strings.Contains(string(status), f.statusIfFrozen)
	})
	return group, thaw
}

func TestAFrozenControlGroup(t *testing.T) {
	testproc.SkipIfShort(t, "root")
	for version, f := range freezers {
		for _, engine := range []driver.Engine{driver.Auto, driver.Snapshot} {
			t.Run(version+"/"+string(engine), func(t *testing.T) {
				pid := testproc.Start(t, testproc.Build(t, "testdata/frozen.c")).PID
				testproc.Eventually(t, "the threads have their names", func() bool {
					return !slices.ContainsFunc(proc.ThreadIDs(pid), func(tid int) bool {
						status, _ := proc.ReadStatus(tid)
						return tid != pid && status.Name == "frozen"
					})
				})
				group, thaw := f.freezeNewGroup(t, pid)
				expectFrozenUntilThaw(t, driver.Options{PIDs: []int{pid}, Engine: engine, Duration: 20 * time.Second}, group, thaw)
			})
		}
	}
}

func expectFrozenUntilThaw(t *testing.T, o driver.Options, group string, thaw func()) {
	sampler, err := driver.Open(o)
	if err != nil {
		t.Fatal(err)
	}
	defer sampler.Close()
	thawed := errors.New("the waiter waits for its mutex again")
	first := true
	err = sampler.Run(context.Background(), func(round stacks.Round) error {
		for _, s := range round.Samples {
			frozen := s.Activity == stacks.Stopped && s.Wait != nil && s.Wait.Kind == stacks.WaitFrozen && s.Wait.Object == group
			if first && (!frozen || len(round.Samples) != 3) {
				t.Errorf("%s, of %d threads, is %v with %+v", s.Thread.Name, len(round.Samples), s.Activity, s.Wait)
			}
			if s.Activity == stacks.Sleeping && describe(s.Wait) == "lock futex held by frozen" {
				return thawed
			}
		}
		if first {
			first = false
			thaw()
		}
		return nil
	})
	if !errors.Is(err, thawed) {
		t.Errorf("after the thaw, the waiter was never seen at its mutex: %v", err)
	}
}
