package arm64

import (
	"encoding/binary"
	"fmt"
	"testing"

	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
)

const (
	pushRecord = 0xa9be7bfd // stp x29, x30, [sp, #-32]!
	setFP      = 0x910003fd // mov x29, sp
	growBy48   = 0xd100c3ff // sub sp, sp, #48
	shrinkBy48 = 0x9100c3ff // add sp, sp, #48
	growByX0   = 0xcb2063ff // sub sp, sp, x0
	resetSP    = 0x910003bf // mov sp, x29
	popRecord  = 0xa8c27bfd // ldp x29, x30, [sp], #32
	popLink    = 0xf84107fe // ldr x30, [sp], #16
	call       = 0x94000100 // bl
	skipTwo    = 0xb4000060 // cbz x0, .+12
	forever    = 0x14000000 // b .
	loadX17    = 0xf9400211 // ldr x17, [x16]
	jumpToX17  = 0xd61f0220
	jumpToX1   = 0xd61f0020
	ret        = 0xd65f03c0
)

func describe(row *cfi.Row) string {
	if row == nil {
		return "none"
	}
	names := map[uint8]string{arch.Host.SP: "sp", arch.Host.FP: "fp", arch.PC: "pc"}
	text := fmt.Sprintf("%s%+d", names[row.CFA.Register], row.CFA.Offset)
	for _, rule := range row.Rules {
		text += fmt.Sprintf(" %s%+d", names[rule.Column], rule.Offset)
	}
	return text
}

func TestRow(t *testing.T) {
	function := []uint32{pushRecord, setFP, growBy48, call, shrinkBy48, popRecord, ret}
	for name, c := range map[string]struct {
		code     []uint32
		returned bool
		want     string
	}{
		"entry":                  {function, false, "sp+0"},
		"record pushed":          {function[1:], false, "sp+32 fp-32 pc-24"},
		"after a call":           {function[4:], true, "sp+80 fp-32 pc-24"},
		"at the return":          {function[6:], false, "sp+0"},
		"alloca":                 {[]uint32{growByX0, call, resetSP, popRecord, ret}, false, "fp+32 fp-32 pc-24"},
		"alloca, never undone":   {[]uint32{growByX0, ret}, false, "none"},
		"no frame pointer":       {[]uint32{popLink, ret}, true, "sp+16 pc-16"},
		"a tail call":            {append([]uint32{popLink}, function...), true, "sp+16 pc-16"},
		"PLT stub":               {[]uint32{loadX17, jumpToX17}, false, "sp+0"},
		"switch":                 {[]uint32{jumpToX1}, false, "none"},
		"endless loop":           {[]uint32{forever}, false, "none"},
		"abort, then a function": {function, true, "none"},
		"abort, then a leaf":     {[]uint32{call, ret}, false, "none"},
		"a way around the abort": {[]uint32{skipTwo, call, ret, popLink, ret}, false, "sp+16 pc-16"},
	} {
		read := func(address uint64, into []byte) bool {
			if address/4 >= uint64(len(c.code)) {
				return false
			}
			binary.LittleEndian.PutUint32(into, c.code[address/4])
			return true
		}
		if got := describe(Row(read, 0, c.returned)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
