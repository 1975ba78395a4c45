package framerules

import (
	"os"
	"testing"

	"pmprof/driver/internal/cfi"
	"pmprof/driver/internal/elffile"
	"pmprof/driver/internal/symtab"
	"pmprof/driver/internal/unwind"
	"pmprof/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// Go's linker writes its CFI from the same table that a stripped program keeps.
func TestGoRowsAgreeWithGosCFI(t *testing.T) {
	file, err := os.Open(testproc.Build(t, testproc.Source("work.go")))
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := elffile.New("work", file)
	if err != nil {
		t.Fatal(err)
	}
	defer parsed.Close()
	code := New(parsed, symtab.NewIndex(parsed))
	compared := 0
	for _, function := range code.GoTable().Functions {
		for address := function.Start; address < function.Start+function.Size; address += 61 {
			want := code.tables()[0].Row(address)
			got := code.Inspect(unwind.PC{Address: address}).Row
			if want == nil || got.Signal || want.CFA.Kind != cfi.InRegister {
				continue
			}
			compared++
			if got.CFA.Offset != want.CFA.Offset {
				t.Fatalf("at %#x in %s the frame is %d bytes, want %d", address, function.Name, got.CFA.Offset, want.CFA.Offset)
			}
		}
	}
	if compared < 1000 {
		t.Errorf("only %d addresses were compared", compared)
	}
}
