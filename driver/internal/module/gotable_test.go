package module

import (
	"os"
	"testing"

	"pmprof/driver/internal/cfi"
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
	m, err := newModule("work", file)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	compared := 0
	for _, function := range m.goTable().functions {
		for address := function.start; address < function.start+function.size; address += 61 {
			want := m.tables()[0].Row(address)
			got := m.Inspect(unwind.PC{Address: address}).Row
			if want == nil || got.Signal || want.CFA.Kind != cfi.InRegister {
				continue
			}
			compared++
			if got.CFA.Offset != want.CFA.Offset {
				t.Fatalf("at %#x in %s the frame is %d bytes, want %d", address, function.name, got.CFA.Offset, want.CFA.Offset)
			}
		}
	}
	if compared < 1000 {
		t.Errorf("only %d addresses were compared", compared)
	}
}

func FuzzGoFrameSizes(f *testing.F) {
	f.Add(append([]byte{0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8}, make([]byte, 100)...), uint16(0), uint64(5))
	f.Fuzz(func(t *testing.T, data []byte, index uint16, address uint64) {
		table := &goTable{step: 1}
		size, known := table.frameSize(&goFunction{frameSizes: goFrameSizes(data, int(index))}, address)
		if known && size < 0 {
			t.Errorf("a frame has %d bytes", size)
		}
	})
}
