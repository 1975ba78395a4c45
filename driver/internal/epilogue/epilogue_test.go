package epilogue

import (
	"debug/elf"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/arch/x86/x86asm"

	"pmprof/driver/internal/cfi"
	"pmprof/internal/testproc"
)

func codeAt(start uint64, text []byte) Code {
	return func(address uint64, into []byte) bool {
		return copy(into, text[min(address-start, uint64(len(text))):]) == len(into)
	}
}

// describe gives "7+16 3@-16" for a CFA of rsp+16 with rbx saved 16 below it.
func describe(row *cfi.Row) string {
	if row == nil {
		return "none"
	}
	text := fmt.Sprintf("%d%+d", row.CFA.Register, row.CFA.Offset)
	for _, rule := range row.Rules[:len(row.Rules)-1] {
		text += fmt.Sprintf(" %d@%d", rule.Column, rule.Offset)
	}
	return text
}

func TestRow(t *testing.T) {
	for _, c := range []struct {
		assembly, bytes string
		returned        bool
		want            string
	}{
		{"endbr64; ret", "f30f1efa c3", false, "7+8"},
		{"add $0x100,%rsp; pop %rbx; pop %rbp; ret", "4881c400010000 5b 5d c3", true, "7+280 3@-24 6@-16"},
		{"push %rbx; mov %eax,%ebx; call; pop %rbx; ret", "53 89c3 e800000000 5b c3", false, "7+8"},
		{"mov %rsp,%rbp; sub %rax,%rsp; leave; ret", "4889e5 4829c4 c9 c3", false, "7+16 6@-16"},
		{"lea -8(%rbp),%rsp; pop %rbx; pop %rbp; ret", "488d65f8 5b 5d c3", true, "6+16 3@-24 6@-16"},
		{"mov -0x100(%rbp),%rbx; leave; ret", "488b9d00ffffff c9 c3", true, "6+16 3@-272 6@-16"},
		{"xor %ebx,%ebx; mov %rbp,%rsp; pop %rbp; ret $16", "31db 4889ec 5d c21000", true, "6+16 3@0 6@-16"},
		{"je 1f; hlt; 1: pop %rbx; jmp *%rax", "7401 f4 5b ffe0", true, "7+16 3@-16"},
		{"pop %rcx; jmp *0(%rip)", "59 ff2500000000", true, "7+16"},
		{"jmp *%rax, a switch", "ffe0", false, "none"},
		{"push %rbx; pop %rbx; ret, the next function", "53 5b c3", true, "none"},
		{"call abort; ret, the next function", "e800000000 c3", false, "none"},
		{"je 1f; call abort; pop %rax; pop %rax; ret; 1: pop %rax; ret", "7408 e800000000 58 58 c3 58 c3", true, "7+16"},
		{"xor %ebx,%ebx; ret", "31db c3", false, "none"},
		{"push %rdx; ret, as in vfork", "52 c3", false, "none"},
		{"mov %rdi,%rsp; ret, as in longjmp", "4889fc c3", false, "none"},
		{"1: sub $0x1000,%rsp; cmp %r11,%rsp; jne 1b; add $0x8000,%rsp; ret", "4881ec00100000 4c39dc 75f4 4881c400800000 c3", false, "none"},
		{"1: push %rax; jmp 1b", "50 ebfd", false, "none"},
	} {
		text, err := hex.DecodeString(strings.ReplaceAll(c.bytes, " ", ""))
		if got := describe(Row(codeAt(0, text), 0, c.returned)); err != nil || got != c.want {
			t.Errorf("%s: %s, not %s (%v)", c.assembly, got, c.want, err)
		}
	}
}

// TestRowsAgreeWithCFI goes through code that has CFI, as if it had none.
func TestRowsAgreeWithCFI(t *testing.T) {
	testproc.SkipIfShort(t, "redis-server")
	for _, path := range []string{"/lib/x86_64-linux-gnu/libc.so.6", "/usr/bin/redis-server"} {
		table, start, text := readModule(t, path)
		total, found, wrong := 0, 0, 0
		for at, i, returned := 0, 0, false; at < len(text); i++ {
			inst, _ := x86asm.Decode(text[at:], 64)
			address, within := start+uint64(at), start+uint64(at)
			if returned {
				within--
			}
			if returned && i%10 == 0 || i%100 == 0 && inst.Op != x86asm.NOP {
				if want := table.Row(within); want != nil {
					total++
					if got := Row(codeAt(start, text), address, returned); got != nil {
						if found++; contradicts(got, want) {
							wrong++
						}
					}
				}
			}
			at, returned = at+max(inst.Len, 1), inst.Op == x86asm.CALL
		}
		if t.Logf("%s: rules for %d of %d places, %d wrong", path, found, total, wrong); found < total*85/100 || wrong > total/500 {
			t.Fail()
		}
	}
}

// contradicts allows for the two ways to a frame that has a frame pointer, and for a register that is both
// saved and still in place.
func contradicts(got, want *cfi.Row) bool {
	if want.CFA.Kind != cfi.InRegister || got.CFA.Register != want.CFA.Register {
		return false
	}
	return got.CFA.Offset != want.CFA.Offset || slices.ContainsFunc(got.Rules, func(rule cfi.Rule) bool {
		return rule.Kind == cfi.AtOffset && slices.ContainsFunc(want.Rules, func(w cfi.Rule) bool {
			return w.Column == rule.Column && w.Kind == cfi.AtOffset && w.Offset != rule.Offset
		})
	})
}

func readModule(t *testing.T, path string) (table *cfi.Table, start uint64, text []byte) {
	file, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	frames, err := file.Section(".eh_frame").Data()
	if err == nil {
		text, err = file.Section(".text").Data()
	}
	if err != nil {
		t.Fatal(err)
	}
	return cfi.NewTable(cfi.Section{Data: frames, Address: file.Section(".eh_frame").Addr, PointerSize: 8}), file.Section(".text").Addr, text
}

// anyCode checks that whatever the bytes, a row leads up the stack.
func anyCode(t *testing.T, text []byte) {
	if row := Row(codeAt(0, text), 0, len(text)%2 == 0); row != nil && (row.CFA.Offset < 8 || row.CFA.Register != rsp && row.CFA.Register != rbp) {
		t.Fatalf("%x gave %s", text, describe(row))
	}
}

func TestRandomCode(t *testing.T) {
	random := rand.NewChaCha8([32]byte{9})
	for size := range 20000 {
		text := make([]byte, size%40)
		_, _ = random.Read(text)
		anyCode(t, text)
	}
}

func FuzzRow(f *testing.F) {
	f.Add([]byte{0x48, 0x8d, 0x65, 0xf8, 0x74, 0x01, 0x5b, 0x5d, 0xc3})
	f.Fuzz(anyCode)
}
