package cfi

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

var columnNames = strings.Fields("rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 ra")

func readSection(t testing.TB, path, name string) Section {
	file, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	data, err := file.Section(name).Data()
	if err != nil {
		t.Fatal(err)
	}
	return Section{data, file.Section(name).Addr, name == ".debug_frame", 8}
}

// cell writes a rule as readelf does, which has "u" for a register that has none.
func cell(row *Row, column string) string {
	if column == "CFA" && row.CFA.Kind == IsExpression {
		return "exp"
	} else if column == "CFA" {
		return fmt.Sprintf("%s%+d", columnNames[row.CFA.Register], row.CFA.Offset)
	}
	for _, rule := range row.Rules {
		if columnNames[rule.Column] == column {
			return map[Kind]string{
				Undefined: "u", AtOffset: fmt.Sprintf("c%+d", rule.Offset), IsOffset: fmt.Sprintf("v%+d", rule.Offset),
				InRegister: fmt.Sprint("r", rule.Register), AtExpression: "exp", IsExpression: "vexp",
			}[rule.Kind]
		}
	}
	return "u"
}

func TestRowsAgreeWithReadelf(t *testing.T) {
	source := testproc.Source("shapes.c")
	for path, name := range map[string]string{
		"/lib/x86_64-linux-gnu/libc.so.6":                                         ".eh_frame",
		testproc.Build(t, testproc.Source("work.cc")):                             ".eh_frame",
		testproc.Build(t, source, "-fno-asynchronous-unwind-tables"):              ".debug_frame",
		testproc.BuildWith(t, "clang", source, "-fno-asynchronous-unwind-tables"): ".debug_frame", // its CIEs are of version 4
	} {
		table := NewTable(readSection(t, path, name))
		out, err := exec.Command("readelf", "--debug-dump=frames-interp", "--debug-dump=no-follow-links", path).Output()
		if err != nil {
			t.Fatal(err)
		}
		_, listing, _ := strings.Cut(string(out), "Contents of the "+name)
		listing, _, _ = strings.Cut(listing, "Contents of")
		var columns []string
		rows := 0
		for line := range strings.Lines(listing) {
			fields := slices.DeleteFunc(strings.Fields(line), func(field string) bool { return field[0] == '(' })
			if len(fields) > 0 && fields[0] == "LOC" {
				columns = fields
			} else if len(fields) == len(columns) && len(fields) > 0 && len(fields[0]) == 16 {
				address, _ := strconv.ParseUint(fields[0], 16, 64)
				row := table.Row(address)
				if row == nil { // a CIE's row, or one just past the end of its function
					continue
				}
				rows++
				for i, column := range columns[1:] {
					if got := cell(row, column); got != fields[i+1] {
						t.Fatalf("%s at %#x: %s is %s, want %s", path, address, column, got, fields[i+1])
					}
				}
			}
		}
		if rows < 50 {
			t.Errorf("%s: only %d rows were compared", path, rows)
		}
	}
}

// handMade is a .debug_frame with one function, from 0x1000 to 0x1100.
func handMade(instructions ...byte) *Table {
	data := []byte{14, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1}
	data = binary.LittleEndian.AppendUint64(data, uint64(20+len(instructions)))
	data = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(data, 0x1000), 0x100)
	return NewTable(Section{Data: append(data, instructions...), Debug: true, PointerSize: 8})
}

func TestInstructionsThatCompilersSeldomWrite(t *testing.T) {
	for want, instructions := range map[string][]byte{
		"rsp+8 v-16 c-8":  {0x14, 3, 2},                   // val_offset is scaled
		"rsp+8 u c-8":     {0x90, 5, 0x83, 2, 0xd0, 0xc3}, // restore goes back to the CIE's rule
		"rbp+16 c+24 c-8": {0x12, 6, 0x7e, 0x2f, 3, 3},
		"rsp+8 u r5":      {0x0a, 0x0e, 64, 0x0b, 0x09, 16, 5},
	} {
		row := handMade(instructions...).Row(0x10ff)
		if got := cell(row, "CFA") + " " + cell(row, "rbx") + " " + cell(row, "ra"); got != want {
			t.Errorf("%x gave %s, want %s", instructions, got, want)
		}
	}
	for _, instructions := range [][]byte{{0x0b}, {0x3f}, {0x0f, 99}, slices.Repeat([]byte{0x0a}, 100)} {
		if row := handMade(instructions...).Row(0x1000); row != nil {
			t.Errorf("%x gave %+v", instructions, row)
		}
	}
	if table := handMade(); table.Row(0xfff) != nil || table.Row(0x1100) != nil {
		t.Error("a row reaches beyond its function")
	}
}

// numbered has 100 times its number in each register, and twice its address in each word.
type numbered struct{}

func (numbered) Register(number uint8) (uint64, bool) { return 100 * uint64(number), number < Columns }
func (numbered) Word(address uint64) (uint64, bool)   { return 2 * address, address != 0 }

func TestEvaluate(t *testing.T) {
	for want, expression := range map[uint64][]byte{
		708:  {0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22}, // a PLT stub, before its push
		716:  {0x77, 8, 0x80, 11, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22},
		1184: {0x76, 0x78, 0x06}, // a realigned frame
		13:   {0x23, 8},          // from the CFA, which is 5
		2:    {0x31, 0x32, 0x33, 0x17},
		9:    {0x39, 0x31, 0x28, 1, 0, 0x30},
	} {
		if got, ok := Evaluate(expression, numbered{}, 5); !ok || got != want {
			t.Errorf("%x gave %d, %v, want %d", expression, got, ok, want)
		}
	}
	for _, expression := range [][]byte{{}, {0x2f, 0xfd, 0xff}, {0x2f, 0, 0x80}, {0x31, 0x30, 0x1b}, {0x30, 0x06}, {0x8f, 0}, {0x22}, {0xff}} {
		if got, ok := Evaluate(expression, numbered{}); ok {
			t.Errorf("%x gave %d", expression, got)
		}
	}
}

// exercise reads all of a section, and fails if a row could lead a walk out of its registers.
func exercise(t *testing.T, section Section) {
	table := NewTable(section)
	for _, f := range table.functions {
		if row := table.Row(f.start + uint64(f.size) - 1); row != nil {
			for _, rule := range append(row.Rules, row.CFA) {
				if Evaluate(rule.Expression, numbered{}, 8); rule.Column >= Columns || rule.Register > Columns {
					t.Fatalf("rule %+v", rule)
				}
			}
		}
	}
}

func TestCorruptSections(t *testing.T) {
	r, whole := rand.New(rand.NewPCG(3, 4)), readSection(t, testproc.Build(t, testproc.Source("shapes.c")), ".eh_frame")
	for range 5000 {
		section := whole
		section.Data = slices.Clone(whole.Data[:1+r.IntN(len(whole.Data))])
		for range r.IntN(20) {
			section.Data[r.IntN(len(section.Data))] = byte(r.Uint32())
		}
		exercise(t, section)
	}
}

func FuzzTable(f *testing.F) {
	f.Add(readSection(f, "/bin/true", ".eh_frame").Data[:400], false)
	f.Add(handMade(0x0f, 3, 0x76, 0x78, 0x06).section.Data, true)
	f.Fuzz(func(t *testing.T, data []byte, debug bool) {
		exercise(t, Section{data, 0x2000, debug, 8})
		Evaluate(data, numbered{})
	})
}
