package kallsyms

import (
	"strings"
	"testing"
)

const someKernelSymbols = "ffffffffc0000000 t nft_do_chain\t[nf_tables]\nffffffff81000000 T vfs_read\n" +
	"ffffffff810000f0 T __pfx_vfs_write\nffffffff81000100 T vfs_write\nffffffff81000200 D jiffies\n"

func TestKernelSymbols(t *testing.T) {
	table := parseKernelTable(strings.NewReader(someKernelSymbols))
	for address, want := range map[uint64]string{
		0x1000: " [kernel]", 0xffffffff810000ff: "vfs_read [kernel]", 0xffffffff81000210: "vfs_write [kernel]",
		0xffffffff90000000: " [kernel]", 0xffffffffc0000010: "nft_do_chain [nf_tables]",
	} {
		if frame := table.frame(address); frame.Name+" "+frame.Module != want || !frame.Kernel || frame.Address != 0 {
			t.Errorf("%#x is %+v, want %s", address, frame, want)
		}
	}
	if hidden := parseKernelTable(strings.NewReader("0000000000000000 T vfs_read\n")); len(hidden.functions) > 0 {
		t.Errorf("hidden symbols gave %+v", hidden)
	}
}

func FuzzKernelSymbols(f *testing.F) {
	f.Add(someKernelSymbols, uint64(0xffffffff81000001))
	f.Fuzz(func(t *testing.T, text string, address uint64) {
		if frame := parseKernelTable(strings.NewReader(text)).frame(address); !strings.Contains(text, frame.Name) {
			t.Errorf("%q is not in %q", frame.Name, text)
		}
	})
}

func TestAResumedThreadHasTheFramesOfItsSleep(t *testing.T) {
	table := parseKernelTable(strings.NewReader(someKernelSymbols +
		"ffffffff82000000 T __schedule\nffffffff82000000 T __sched_text_start\nffffffff82000100 T __sched_text_end\n"))
	addresses := []uint64{0xffffffff81000110, 0xffffffff82000010, 0xffffffff81000010}
	for resumed, want := range map[bool]string{false: " vfs_write __schedule vfs_read", true: " vfs_read"} {
		got := ""
		for _, frame := range table.frames(addresses, resumed) {
			got += " " + frame.Name
		}
		if got != want {
			t.Errorf("resumed is %v: got%s, want%s", resumed, got, want)
		}
	}
}
