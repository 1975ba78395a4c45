package proc

import (
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestDenialNamesTheCause(t *testing.T) {
	user := func(id int, capabilities uint64) Status {
		return Status{UIDs: [3]int{id, id, id}, GIDs: [3]int{id, id, id}, Capabilities: capabilities, Permitted: capabilities}
	}
	const ptrace = 1 << unix.CAP_SYS_PTRACE
	for want, got := range map[string]string{
		"ptrace_scope is 1":        denial(user(1000, 0), user(1000, 0), "1"),
		"ptrace_scope is 3":        denial(user(0, ptrace), user(1000, 0), "3"),
		"another owner (uid 33":    denial(user(1000, 0), user(33, 0), "1"),
		"--cap-add SYS_PTRACE":     denial(user(0, 0), user(33, 0), "0"),
		"security module":          denial(user(0, ptrace|1<<unix.CAP_DAC_OVERRIDE), user(33, 0), "1"),
		"CAP_DAC_READ_SEARCH":      denial(user(1000, ptrace), user(33, 0), "1"),
		"capability that you lack": denial(user(1000, 0), user(1000, 1<<unix.CAP_NET_RAW), ""),
		"not dumpable":             denial(user(1000, 0), user(1000, 0), "0"),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}

const someMaps = "00400000-00401000 r-xp 00001000 fe:00 77       /opt/my  app\\012s/a (deleted)\n7f00-7f10 rw-p 00000000 00:00 0 \n"

func TestParse(t *testing.T) {
	want := []Mapping{
		{Start: 0x400000, End: 0x401000, Offset: 0x1000, Executable: true, Device: "fe:00", Inode: 77, Path: "/opt/my  app\ns/a"},
		{Start: 0x7f00, End: 0x7f10, Device: "00:00"},
	}
	if got := parseMaps(someMaps); !reflect.DeepEqual(got, want) {
		t.Errorf("maps %+v", got)
	}
	status := parseStatus("Name:\tState:\tZ\nState:\tt (tracing stop)\nTgid:\t7\nNStgid:\t7\t1\nTracerPid:\t9\nSigPnd:\t0000000000040000\n")
	if status.State != 't' || status.InnerPID != 1 || status.Tracer != 9 || !status.StopPending() {
		t.Errorf("status %+v", status)
	}
	if wait, err := parseSyscall("232 0x3 0x4 0x1 0xffffffff 0x0 0x6 0x7ffd08 0x7f4c53\n"); err != nil || *wait != (Syscall{232, [6]uint64{3, 4, 1, 0xffffffff, 0, 6}, 0x7ffd08, 0x7f4c53}) {
		t.Errorf("wait %+v, %v", wait, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(someMaps)
	f.Add("-1 0x7ffd08 0x7f4c53")
	f.Fuzz(func(t *testing.T, text string) {
		parseStatus(text)
		if wait, err := parseSyscall(text); (wait == nil) == (err == nil) || len(parseMaps(text)) > strings.Count(text, "\n")+1 {
			t.Errorf("%q gave %v, %v", text, wait, err)
		}
	})
}
