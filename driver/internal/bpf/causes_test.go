package bpf

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestCausesOfARefusal(t *testing.T) {
	const unlimited = unix.RLIM_INFINITY
	for _, c := range []struct {
		restrictions
		eacces bool
		want   string
	}{
		{restrictions{paranoid: 3, memlock: 64 << 10}, true, "perf_event_paranoid is 3"},
		{restrictions{paranoid: 3, memlock: 64 << 10}, false, "RLIMIT_MEMLOCK, which is 64 KiB"},
		{restrictions{paranoid: 4, admin: true, memlock: unlimited}, true, "security module"},
		{restrictions{paranoid: 2, memlock: unlimited}, false, "security module"},
		{restrictions{filtered: true, paranoid: 3, memlock: 64 << 10}, false, "seccomp"},
		{restrictions{userNamespace: true, admin: true, memlock: 64 << 10}, false, "user namespace"},
	} {
		if got := c.cause(c.eacces); !strings.Contains(got, c.want) {
			t.Errorf("%+v gave %s", c, got)
		}
	}
}
