package capture

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pmprof/driver/internal/gdb"
)

// listing numbers instructions that are separated by commas, as gdb does but for their sizes.
func listing(instructions string) string {
	text := "Scope: 0x1289\nReg mask: 02\n"
	for i, instruction := range strings.Split(instructions, ", ") {
		text += fmt.Sprintf("%3d  %s\n", 2*i, instruction)
	}
	return text
}

// page is memory that holds some bytes at 0x1000.
type page string

func (p page) from(address uint64, _ int) []byte {
	if offset := address - 0x1000; offset < uint64(len(p)) {
		return []byte(p[offset : offset+1])
	}
	return nil
}

func TestBytecode(t *testing.T) {
	f := newProbe(0, 1, nil).frame()
	f.memory = page("\xfe\xff\x01")
	f.threadPointer = 0x1000
	type outcome struct {
		value int64
		cause cause
	}
	for instructions, want := range map[string]outcome{
		"const16 4096, ref16, ext 16, end":                                {-2, none},
		"const8 249, ext 8, const8 2, div_signed, end":                    {-3, none},
		"const64 -1, zero_ext 4, const8 1, lsh, end":                      {30, none},
		"const8 1, const8 2, const8 3, rot, sub, sub, end":                {4, none},
		"const8 1, const8 5, swap, pick 1, mul, dup, add, sub, end":       {-5, none},
		"const8 0, log_not, if_goto 10, const8 7, goto 12, const8 8, end": {8, none},
		fmt.Sprintf("const64 %d, ref8, end", uint64(threadPointerMark+2)): {1, none},
		"const16 4096, ref32, end":                                        {0, lacksMemory},
		"const8 1, const8 0, rem_signed, end":                             {0, divisionByZero},
		"goto 0":                                                          {0, badCode},
		"const8 1, goto 3, end":                                           {0, badCode},
		"const8 1, dup, goto 2":                                           {0, badCode},
		"add, end":                                                        {0, badCode},
		"const8 1":                                                        {0, badCode},
		"const64 -9223372036854775808, const64 -1, div_signed, const8 0, mul, end": {0, none},
	} {
		code, err := parseBytecode(listing(instructions))
		value, failed := code.run(f)
		if got := (outcome{int64(value), failed.cause}); err != nil || got != want {
			t.Errorf("%s: got %v (%v), want %v", instructions, got, err, want)
		}
	}
}

func TestBytecodeThatDoesMoreThanReadIsRefused(t *testing.T) {
	for _, instructions := range []string{"setv 1", "printf 0", "trace", "ref_double", "reg 400", "reg -1", "ref64 99", "const8 x"} {
		if _, err := parseBytecode(listing(instructions + ", end")); err == nil {
			t.Errorf("%s was taken", instructions)
		}
	}
}

// counted is memory without end, which counts the bytes that are asked of it.
type counted struct{ bytes int }

func (c *counted) from(_ uint64, wanted int) []byte {
	c.bytes += wanted
	return slices.Repeat([]byte{1}, wanted)
}

// runAnything checks that whatever is taken for bytecode ends, and reads a bounded amount.
func runAnything(t *testing.T, text string, kind, size uint8) {
	code, err := parseBytecode(text)
	if err != nil {
		return
	}
	memory := &counted{}
	f := newProbe(0, 1, nil).frame()
	f.memory = memory
	p := &program{Type: gdb.Type{Kind: gdb.Kind(kind), Size: uint64(size)}, value: code, length: code}
	value, _ := p.fetch(f, make([]byte, gdb.MaxText))
	formatted, _ := p.format(value)
	if len(formatted) > gdb.MaxText || memory.bytes > 2*8*maxSteps+gdb.MaxText {
		t.Errorf("%d bytes were read, for %d of text, by\n%s", memory.bytes, len(formatted), text)
	}
}

func TestRandomBytecodeIsBounded(t *testing.T) {
	names := slices.Sorted(maps.Keys(named))
	for _, o := range operators {
		names = append(names, o.name)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		instructions := "const8 1, const8 2, const8 3"
		for range random.IntN(12) {
			instructions += ", " + names[random.IntN(len(names))]
			if !strings.Contains(instructions[len(instructions)-5:], "ref") {
				instructions += fmt.Sprint(" ", random.IntN(24)-2)
			}
		}
		runAnything(t, listing(instructions+", end"), uint8(random.IntN(10)), uint8(random.IntN(10)))
	}
}

func FuzzBytecode(f *testing.F) {
	f.Add(listing("reg 1, zero_ext 64, const8 8, add, ref64, end"), uint8(gdb.TextPointer), uint8(8))
	f.Add(listing("const8 1, ref64, dup, if_goto 2, end"), uint8(gdb.CountedText), uint8(0))
	f.Fuzz(runAnything)
}
