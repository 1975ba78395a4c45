package waits

import (
	"math"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"pmprof/driver/internal/proc"
	"pmprof/stacks"
)

func TestSocketTables(t *testing.T) {
	const rest = " 00000000:00000000 00:00000000 00000000 0 0 77 1"
	for _, c := range []struct {
		protocol, line, name string
		state                socketState
	}{
		{"tcp", "2: 0100007F:A3D2 0500000A:1538 01" + rest, "10.0.0.5:5432", connected},
		{"tcp", "2: 00000000:0050 00000000:0000 0A" + rest, "0.0.0.0:80", listening},
		{"tcp", "0: 00000000000000000000000001000000:0050 B80D0120000000000000000001000000:0051 02" + rest, "[2001:db8::1]:81", connecting},
		{"udp", "0: 00000000000000000000000000000000:0050 0000000000000000FFFF00000100007F:0035 01" + rest, "127.0.0.1:53", connected},
		{"unix", "0000000000000000: 00000003 00000000 00000000 0001 03 77 /run/my db.sock", "/run/my db.sock", connected},
	} {
		if inode, got := parseSocket(c.protocol, c.line); inode != 77 || got.name != c.name || got.state != c.state {
			t.Errorf("%s: got %d and %+v", c.line, inode, got)
		}
	}
}

func TestWhoSentLast(t *testing.T) {
	for name, c := range map[string]struct {
		info unix.TCPInfo
		want stacks.Awaits
	}{
		"nothing sent yet": {unix.TCPInfo{Bytes_acked: 1, Last_data_sent: 90, Last_data_recv: 90}, stacks.AwaitsInput},
		"a first request":  {unix.TCPInfo{Bytes_acked: 9, Last_data_sent: 90, Last_data_recv: 90, Last_ack_recv: 90}, stacks.AwaitsAnswer},
		"answered":         {unix.TCPInfo{Bytes_acked: 9, Bytes_received: 5, Last_data_sent: 90, Last_data_recv: 80}, stacks.AwaitsInput},
		"a later request":  {unix.TCPInfo{Bytes_acked: 9, Bytes_received: 5, Last_data_sent: 80, Last_data_recv: 90}, stacks.AwaitsAnswer},
		"one tick, acknowledged later": {
			unix.TCPInfo{Bytes_acked: 9, Bytes_received: 5, Last_data_sent: 90, Last_data_recv: 90, Last_ack_recv: 50}, stacks.AwaitsAnswer,
		},
		"one tick": {unix.TCPInfo{Bytes_acked: 9, Bytes_received: 5, Last_data_sent: 90, Last_data_recv: 90, Last_ack_recv: 90}, stacks.AwaitsUnknown},
		"one tick, then a keepalive": {
			unix.TCPInfo{Bytes_acked: 9, Bytes_received: 5, Last_data_sent: 9000, Last_data_recv: 9000, Last_ack_recv: 50}, stacks.AwaitsUnknown,
		},
	} {
		if got := tcpAwaits(&c.info); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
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
		parseEpollInfo(text)
		parsePollArray([]byte(text))
		parseSelectSets(int(expected%maxWatches), []byte(text), nil)
		parseThreadStatus([]byte(text))
		var w window
		copy(w[:], text)
		call := proc.Syscall{Args: [6]uint64{uint64(len(text)), uint64(operation), uint64(expected)}}
		if found := recognise(&call, &w, caller{function: text, isLibc: true}); found.owner != nil {
			found.owner(&w)
		}
	})
}
