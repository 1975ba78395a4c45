package driver

import (
	"golang.org/x/sys/unix"

	"pmprof/driver/internal/cgroup"
	"pmprof/driver/internal/threads"
)

// hasGroup says that the options name no process, but a set of them that changes.
func (o *Options) hasGroup() bool { return o.Cgroup != "" || o.Unit != "" || o.All }

// group returns nil for options without one.
func (o *Options) group() (*threads.Group, error) {
	switch {
	case o.Cgroup != "":
		return threads.ControlGroup(func() (*cgroup.Group, error) { return cgroup.Find(o.Cgroup) }, o.AwaitGroup)
	case o.Unit != "":
		return threads.ControlGroup(func() (*cgroup.Group, error) { return cgroup.FindUnit(o.Unit) }, o.AwaitGroup)
	case o.All:
		return threads.Host(), nil
	}
	return nil, nil
}

// allowManyFiles raises the limit on descriptors if that is permitted, since each process takes a few.
func allowManyFiles() {
	const wanted = 1 << 18
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && limit.Max < wanted {
		_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: wanted, Max: wanted})
	}
}
