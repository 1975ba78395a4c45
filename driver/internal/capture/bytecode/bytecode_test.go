package bytecode

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pmprof/driver/internal/unwind"
)

// listing numbers instructions that are separated by commas, as gdb does but for their sizes.
func listing(instructions string) string {
	text := "Scope: 0x1289\nReg mask: 02\n"
	for i, instruction := range strings.Split(instructions, ", ") {
		text += fmt.Sprintf("%3d  %s\n", 2*i, instruction)
	}
	return text
}

func TestRun(t *testing.T) {
	memory := unwind.Memory{{Address: 0x1000, Data: []byte{0xfe}}, {Address: 0x1001, Data: []byte{0xff, 0x01}}}
	f := &Frame{ThreadPointer: 0x1000, Memory: memory}
	for instructions, want := range map[string]struct {
		value int64
		err   error
	}{
		"const16 4096, ref16, ext 16, end":                                {-2, nil},
		"const8 249, ext 8, const8 2, div_signed, end":                    {-3, nil},
		"const64 -1, zero_ext 4, const8 1, lsh, end":                      {30, nil},
		"const8 1, const8 2, const8 3, rot, sub, sub, end":                {4, nil},
		"const8 1, const8 5, swap, pick 1, mul, dup, add, sub, end":       {-5, nil},
		"const8 0, log_not, if_goto 10, const8 7, goto 12, const8 8, end": {8, nil},
		fmt.Sprintf("const64 %d, ref8, end", uint64(ThreadPointerMark+2)): {1, nil},
		"const16 4096, ref32, end":                                        {0, MemoryError(0x1003)},
		"reg 1, end":                                                      {0, ErrRegister},
		"const8 1, const8 0, rem_signed, end":                             {0, ErrDivisionByZero},
		"goto 0":                                                          {0, ErrFaulty},
		"const8 1, goto 3, end":                                           {0, ErrFaulty},
		"const8 1, dup, goto 2":                                           {0, ErrFaulty},
		"add, end":                                                        {0, ErrFaulty},
		"end":                                                             {0, ErrFaulty},
		"const64 -9223372036854775808, const64 -1, div_signed, const8 0, mul, end": {0, nil},
	} {
		code, err := Parse(listing(instructions))
		if err != nil {
			t.Fatal(err)
		}
		if value, err := code.Run(f); int64(value) != want.value || !errors.Is(err, want.err) {
			t.Errorf("%s: got %d (%v), want %v", instructions, int64(value), err, want)
		}
	}
}

func TestCodeThatDoesMoreThanReadIsRefused(t *testing.T) {
	for _, instructions := range []string{"setv 1", "printf 0", "trace", "ref_double", "reg 400", "reg -1", "ref64 99", "const8 x"} {
		if _, err := Parse(listing(instructions + ", end")); err == nil {
			t.Errorf("%s was taken", instructions)
		}
	}
}

// endless is memory without end, which counts its reads.
type endless struct{ reads int }

func (e *endless) From(uint64) []byte {
	e.reads++
	return []byte{1, 1, 1, 1, 1, 1, 1, 1}
}

// runAnything checks that whatever is taken for code ends, and reads a bounded amount.
func runAnything(t *testing.T, text string) {
	code, err := Parse(text)
	if err != nil {
		return
	}
	memory := &endless{}
	f := &Frame{Memory: memory}
	f.Registers.Set(1, 0x1000)
	_, _ = code.Run(f)
	tracer := Tracer{Frame: f}
	tracer.Trace(code, 64)
	if chains := tracer.Chains(); memory.reads > 5*MaxSteps || len(chains) > 4*MaxSteps {
		t.Errorf("%d reads and %d chains come of\n%s", memory.reads, len(chains), text)
	}
}

func TestRandomCodeIsBounded(t *testing.T) {
	names := slices.Sorted(maps.Keys(named))
	for _, o := range operators {
		names = append(names, o.name)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		instructions := "const8 1, const8 2, const8 3"
		for range random.IntN(12) {
			name := names[random.IntN(len(names))]
			instructions += ", " + name
			if !strings.HasPrefix(name, "ref") {
				instructions += fmt.Sprint(" ", random.IntN(24)-2)
			}
		}
		runAnything(t, listing(instructions+", end"))
	}
}

func FuzzCode(f *testing.F) {
	f.Add(listing("reg 1, zero_ext 64, const8 8, add, ref64, end"))
	f.Add(listing("const8 1, ref64, dup, if_goto 2, end"))
	f.Fuzz(runAnything)
}
