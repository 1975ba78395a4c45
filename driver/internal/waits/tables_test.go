package waits

import (
	"math"
	"slices"
	"testing"

	"pmprof/driver/internal/proc"
)

func TestSocketTables(t *testing.T) {
	const rest = " 00000000:00000000 00:00000000 00000000 0 0 77 1"
	for _, c := range []struct {
		table, line string
		want        peer
	}{
		{"tcp", "2: 0100007F:A3D2 0500000A:1538 01" + rest, peer{"10.0.0.5:5432", true}},
		{"tcp", "2: 00000000:0050 00000000:0000 0A" + rest, peer{"0.0.0.0:80", true}},
		{"tcp6", "0: 00000000000000000000000001000000:0050 B80D0120000000000000000001000000:0051 02" + rest, peer{"[2001:db8::1]:81", false}},
		{"udp6", "0: 00000000000000000000000000000000:0050 0000000000000000FFFF00000100007F:0035 01" + rest, peer{"127.0.0.1:53", false}},
		{"unix", "0000000000000000: 00000003 00000000 00000000 0001 03 77 /run/my db.sock", peer{"/run/my db.sock", true}},
	} {
		if inode, got := parseSocket(c.table, c.line); inode != 77 || got != c.want {
			t.Errorf("%s: got %d and %v, want %v", c.line, inode, got, c.want)
		}
	}
}

func TestFileLockTable(t *testing.T) {
	got := parseFileLocks("1: POSIX  ADVISORY  READ 41 fe:00:18 0 EOF\n1: -> OFDLCK ADVISORY  WRITE -1 fe:00:18 100 199\n" +
		"2: LEASE  ACTIVE    READ 9 fe:00:19 0 EOF\npos:\t0\n")
	want := []fileLock{{"POSIX", false, false, 41, "fe:00:18", 0, math.MaxInt64}, {"OFDLCK", true, true, -1, "fe:00:18", 100, 199}}
	if !slices.Equal(got, want) || !got[0].blocks(got[1]) || got[0].blocks(fileLock{family: "POSIX", pid: 42, last: 9}) {
		t.Errorf("got %v", got)
	}
}

// Whatever a process holds in its memory or its paths, nothing panics and no owner is read from beyond the window.
func FuzzTargetsData(f *testing.F) {
	f.Add("1: FLOCK ADVISORY WRITE 4 fe:00:1 0 EOF", uint32(128), uint32(2))
	f.Add("2: 01:A3D2 050:15 01 a b c d e 5", uint32(9), uint32(3))
	f.Fuzz(func(_ *testing.T, text string, operation, expected uint32) {
		parseFileLocks(text)
		parseSocket("tcp", text)
		parseSocket("unix", text)
		parseThreadStatus([]byte(text))
		var w window
		copy(w[:], text)
		call := proc.Syscall{Args: [6]uint64{uint64(len(text)), uint64(operation), uint64(expected)}}
		if found := recognise(&call, &w, caller{function: text, isLibc: true}); found.owner != nil {
			found.owner(&w)
		}
	})
}
