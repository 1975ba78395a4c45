package arm64

import (
	"debug/elf"
	"encoding/binary"
	"slices"
	"testing"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
)

// TestRowsAgreeWithCFI goes through the C library, as if it had no CFI.
func TestRowsAgreeWithCFI(t *testing.T) {
	file, err := elf.Open("/lib/aarch64-linux-gnu/libc.so.6")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	frames, _ := file.Section(".eh_frame").Data()
	table := cfi.NewTable(cfi.Section{Data: frames, Address: file.Section(".eh_frame").Addr, PointerSize: 8})
	text, _ := file.Section(".text").Data()
	start := file.Section(".text").Addr
	read := func(address uint64, into []byte) bool {
		return address-start < uint64(len(text)) && copy(into, text[address-start:]) == len(into)
	}
	total, found, wrong := 0, 0, 0
	for offset := 4; offset < len(text); offset += 4 * 151 {
		const nop = 0xd503201f
		address := start + uint64(offset)
		_, returned, _ := arch.Host.CallBefore(text[offset-4 : offset])
		within := address
		if returned {
			within--
		}
		want := table.Row(within)
		if want == nil || binary.LittleEndian.Uint32(text[offset:]) == nop {
			continue
		}
		total++
		got := Row(read, address, returned)
		if got == nil {
			continue
		}
		found++
		if contradicts(got, want) {
			wrong++
			t.Logf("%#x: got %s, want %s", address, describe(got), describe(want))
		}
	}
	t.Logf("rules for %d of %d places, %d wrong", found, total, wrong)
	if total < 1000 || found < total*85/100 || wrong > total/500 {
		t.Fail()
	}
}

// contradicts allows for the two ways to a frame that has a frame pointer, and for a register that is both
// saved and still in place.
func contradicts(got, want *cfi.Row) bool {
	return got.CFA.Register == want.CFA.Register && got.CFA.Offset != want.CFA.Offset ||
		slices.ContainsFunc(got.Rules, func(rule cfi.Rule) bool {
			return slices.ContainsFunc(want.Rules, func(w cfi.Rule) bool { return w.Column == rule.Column && w.Offset != rule.Offset })
		})
}
